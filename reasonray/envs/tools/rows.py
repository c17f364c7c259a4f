"""A row's tools, and where its chat divides into what the model reads and what it should do."""

import json
from typing import Any

from reasonray.core.errors import Unusable
from reasonray.core.records import Message
from reasonray.envs.tools.bfcl import expects_no_call
from reasonray.models.tool_calls import RESULT, split_calls
from reasonray.tasks.messages import CHAT_COLUMNS, is_chat, read_chat
from reasonray.tasks.tool_rows import OFFERED, TOOL_COLUMNS, tools_in

Row = dict[str, Any]

TOOL_TURNS = "tool_turns"  # the column of the calls and results between the question and the reply that is graded
_LABEL_COLUMNS = ("answer", "ground_truth", "answers", "tool_calls", "calls")


def with_labelled_calls(row: Row) -> Row:
    """The row with its tools under `OFFERED`, its chat ending at the question, and its right calls as `answer`."""
    column = next((name for name in TOOL_COLUMNS if name in row), None)
    if column is None:
        raise Unusable("no column `tools`; list each row's tools there, or name a file of them as env.functions")
    label_column = next((name for name in _LABEL_COLUMNS if name in row), None)
    label = row[label_column] if label_column else None
    if label is None and expects_no_call(row):
        label = []

    row, after = _cut_at_question(row) if _chat_column(row) else (dict(row), [])
    after += read_chat("completion", row.pop("completion")) if is_chat(row.get("completion")) else []
    if label in (None, "") and after:
        after, row["solution"] = _split_at_label(after)
        label = [vars(call) for call in split_calls(row["solution"])[1]]
    elif after and after[-1]["role"] != RESULT:
        row.setdefault("response", after.pop()["content"])
    offered = json.dumps(tools_in(column, row[column]), ensure_ascii=False)
    others = {name: value for name, value in row.items() if name not in TOOL_COLUMNS}
    return others | {OFFERED: offered, TOOL_TURNS: after, "answer": label}


def for_live_tools(row: Row) -> Row:
    """The job's functions replace the row's tools, and a logged chat's replies are what a warm start plays."""
    if column := _chat_column(row):
        row, after = _cut_at_question(row)
        if len(after) > 1:
            row.setdefault("actions", [message["content"] for message in after if message["role"] == "assistant"])
        row[column] += [message for message in after[-1:] if _is_final_answer(message)]
    return {name: value for name, value in row.items() if name not in TOOL_COLUMNS} | {OFFERED: ""}


def _chat_column(row: Row) -> str:
    return next((name for name in (*CHAT_COLUMNS, "question", "prompt") if is_chat(row.get(name))), "")


def _cut_at_question(row: Row) -> tuple[Row, list[Message]]:
    """The row with its chat up to the last user message, and the messages after that."""
    column = _chat_column(row)
    chat = read_chat(column, row[column])
    end = max((place + 1 for place, message in enumerate(chat) if message["role"] == "user"), default=len(chat))
    return row | {column: chat[:end]}, chat[end:]


def _split_at_label(after: list[Message]) -> tuple[list[Message], str]:
    """What comes before the reply to learn, and that reply. It is the last with calls, or else the last of all."""
    replies = [place for place, message in enumerate(after) if message["role"] == "assistant"]
    if not replies:
        raise ValueError("a tool's result follows the question, and no call")
    with_calls = [place for place in replies if split_calls(after[place]["content"])[1]]
    place = (with_calls or replies)[-1]
    return after[:place], after[place]["content"]


def _is_final_answer(message: Message) -> bool:
    return message["role"] == "assistant" and not split_calls(message["content"])[1]
