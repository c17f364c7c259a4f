"""Chats in rows, and a task's context: the system message and the turns that come before its question."""

import json
import re
from collections.abc import Mapping
from itertools import groupby
from typing import Any

from reasonray.core.records import Message
from reasonray.models.tool_calls import RESULT, write_calls
from reasonray.tasks.cells import as_text, decoded, plain
from reasonray.tasks.tool_rows import OFFERED, TOOL_COLUMNS, calls_in

SYSTEM_COLUMNS = ("system", "system_prompt", "system_message")
CHAT_COLUMNS = ("messages", "conversations", "conversation")  # these hold nothing but a chat

# OpenAI's roles, by the names that ShareGPT and others have for them.
_ROLES = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "gpt": "assistant",
    "model": "assistant",
    "function_call": "assistant",
    "tool": RESULT,
    "function": RESULT,
    "observation": RESULT,
    "ipython": RESULT,
}
# Columns of media, each with the mark that stands for it in a question.
_MEDIA_MARKS = {
    "images": "<image",
    "videos": "<video",
    "audios": "<audio",
    "image": "<image",
    "image_1": "<image",
    "video": "<video",
    "audio": "<audio",
}
_NO_TOOLS = "tools need `env: tools`"
_OPENS_LIKE_A_CHAT = re.compile(r"""\s*\[[\s\[]*\{\s*["'](role|content|from)["']\s*:""")  # as `[{"role":` does
# Text that has been through the chat template of Qwen, Llama, Zephyr, Gemma or Mistral.
_RENDERED = re.compile(
    # The start of the text,
    r"\s*(<s>|<bos>|<\|begin_of_text\|>)?\s*"
    # the start of a turn,
    r"(<\|im_start\|>|<\|start_header_id\|>|<\|system\|>|<\|user\|>|<start_of_turn>|\[INST\])"
    # and later the start of the model's turn.
    r".*(<\|im_start\|>assistant|>assistant<\|end_header_id\|>|<\|assistant\|>|<start_of_turn>model|\[/INST\])",
    re.DOTALL,
)
_VALID_ROLE_ORDER = re.compile("(system )*((user|assistant|tool) )*user( assistant)?")


def context(row: Mapping[str, Any]) -> list[Message]:
    """What the model reads before a row's question: its `system` message, then its `history`."""
    system = paragraphs(*(row.get(column) for column in SYSTEM_COLUMNS))
    messages = [Message(role="system", content=system)] if system else []
    history = decoded(row.get("history"))
    if is_chat(history):
        return messages + read_chat("history", history)
    if isinstance(history, list) and all(map(_is_exchange, history)):  # Alpaca's layout
        for asked, replied in history:
            messages += [Message(role="user", content=asked), Message(role="assistant", content=replied)]
    return messages


def paragraphs(*texts: Any) -> str:
    """The texts one below another, without any that is there already."""
    whole = ""
    for text in texts:
        if not isinstance(text, str):
            continue
        is_repeated = f"\n\n{text.strip()}\n\n" in f"\n\n{whole}\n\n"
        if not is_repeated:
            whole = f"{whole}\n\n{text.strip()}".strip()
    return whole


def is_chat(value: Any) -> bool:
    """Whether it is meant as messages. `read_chat` may still refuse it."""
    value = decoded(value)
    if isinstance(value, str):
        return bool(_OPENS_LIKE_A_CHAT.match(value))  # a broken one
    items = _items(value)
    if not (items and isinstance(items[0], dict) and _is_message(items[0])):
        return False
    return _role(items[0]) in _ROLES


def read_chat(column: str, value: Any) -> list[Message]:
    """A reply's tool calls are in its content, in the standard form."""
    return [read_message(column, item) for item in chat_items(column, value)]


def chat_items(column: str, value: Any) -> list[dict[str, Any]]:
    """A chat's messages as the row has them, with each reply's results in the order of its calls."""
    items = _items(decoded(value))
    if not items or not all(isinstance(item, dict) and _is_message(item) for item in items):
        raise ValueError(f"'{column}' should be a JSON list of messages, each with a `role` and text `content`")
    return _in_order_of_calls(items)


def read_message(column: str, item: dict[str, Any]) -> Message:
    role = _role(item)
    if any(decoded(item.get(key)) for key in TOOL_COLUMNS):
        raise ValueError(f"a message of '{column}' offers tools; list them in a column `tools`, with `env: tools`")
    if role not in _ROLES:
        raise ValueError(f"'{column}' has a message from '{role[:40]}'; the roles are system, user, assistant and tool")
    content = item.get("content", item.get("value"))
    if role == "function_call":  # ShareGPT's: the content is the call
        content = None
    elif _ROLES[role] == RESULT and not _is_text(content):
        content = json.dumps(plain(content), ensure_ascii=False)
    parts = content if isinstance(content, list) else [content]
    text = "\n".join(_part_text(column, part) for part in parts)
    if calls := _calls_of(item):
        text = "\n".join(filter(None, (text, write_calls(calls_in(column, calls)))))
    as_text(column, text)  # refuses what is not Unicode
    return Message(role=_ROLES[role], content=text)


def speakers(value: Any) -> set[str | None]:
    """The roles that a chat has, even if `read_chat` would refuse it."""
    return {_ROLES.get(_role(item)) for item in _items(decoded(value)) if isinstance(item, dict)}


def reply_text(column: str, value: Any) -> Any:
    """The text of a reply that is written as a chat of one message. Any other value is returned as it is."""
    if isinstance(decoded(value), str) or not is_chat(value):
        return value
    chat = read_chat(column, value)
    if [message["role"] for message in chat] != ["assistant"]:
        raise ValueError(f"'{column}' should be one assistant message, and has {_listed_roles(chat)}")
    return chat[0]["content"]


def split_chat(column: str, chat: list[Message]) -> tuple[list[Message], str, str | None]:
    """The messages before the last question, that question, and its reply if it has one."""
    roles = " ".join(message["role"] for message in chat)
    if not _VALID_ROLE_ORDER.fullmatch(roles):
        raise ValueError(
            "a chat begins with any system message, and ends with a user message and at most one reply; "
            f"'{column}' has {_listed_roles(chat)}"
        )
    if chat[-1]["role"] == "user":
        return chat[:-1], chat[-1]["content"], None
    return chat[:-2], chat[-2]["content"], chat[-1]["content"]


def with_context(row: dict[str, Any], messages: list[Message]) -> dict[str, Any]:
    """The row with these messages in the columns where `context` finds them."""
    systems = [message["content"] for message in messages if message["role"] == "system"]
    history = [message for message in messages if message["role"] != "system"]
    row = dict(row)
    if len(systems) == 1 and not row.get("system"):
        row["system"] = systems[0]
    elif systems:
        row["system"] = paragraphs(row.get("system"), *systems)
    if history:
        if row.get("history") and context({"history": row["history"]}) != history:
            raise ValueError("the chat has earlier turns, and the column 'history' holds something else; rename it")
        row["history"] = history
    return row


def refuse_unsupported(row: Mapping[str, Any], question: str, in_chat: bool) -> None:
    """Raise ValueError if the row asks for a prompt that cannot be given."""
    for column in TOOL_COLUMNS:
        offered = decoded(row.get(column))
        if offered and (_is_tool(offered) or (in_chat and column == "tools")):
            raise ValueError(f"{_NO_TOOLS}, and '{column}' offers some; remove or rename it to go on without them")
    for column, mark in _MEDIA_MARKS.items():
        if column not in row:
            continue
        # Without a mark in the question, `image` may be an id that the environment looks up.
        belongs_to_prompt = mark in question or (in_chat and column.endswith("s"))
        if belongs_to_prompt and decoded(row[column]):
            raise ValueError(f"a prompt is text, so the model would not get '{column}'; remove or rename it")
    if _RENDERED.match(question):
        raise ValueError("the question is already in a model's chat template; give its messages, or its plain text")


def refuse_tool_turns(row: Mapping[str, Any], question_column: str) -> None:
    """Raise ValueError if a chat of the row holds calls or their results, and its environment has not taken them."""
    if OFFERED in row:
        return
    for column in row.keys() & {question_column, *CHAT_COLUMNS, "prompt", "history", "completion", "response"}:
        items = [item for item in _items(decoded(row.get(column))) if isinstance(item, dict) and _is_message(item)]
        if any(_ROLES.get(_role(item)) == RESULT or _calls_of(item) for item in items):
            raise ValueError(f"{_NO_TOOLS}, and '{column}' holds a call of one, or its result")


def _items(value: Any) -> list[Any]:
    """A chat's messages, out of what some layouts wrap them in."""
    if isinstance(value, dict):
        value = value.get("messages", [value])
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], list):
        value = value[0]
    return value if isinstance(value, list) else []


def _is_message(item: dict[str, Any]) -> bool:
    in_openai_form = "role" in item and not item.keys().isdisjoint(("content", "tool_calls", "function_call"))
    in_sharegpt_form = "from" in item and "value" in item
    return in_openai_form or in_sharegpt_form


def _role(item: dict[str, Any]) -> str:
    return str(item.get("role") or item.get("from")).strip().lower()


def _calls_of(item: dict[str, Any]) -> Any:
    if _role(item) == "function_call":
        return decoded(item.get("content", item.get("value")))
    return decoded(item.get("tool_calls") or item.get("function_call"))


def _is_text(content: Any) -> bool:
    """Whether it is text, or OpenAI's parts of text. A tool may also have returned an object or a list."""
    if isinstance(content, list):
        return bool(content) and all(isinstance(part, dict) and part.get("type") == "text" for part in content)
    return not isinstance(content, dict)


def _in_order_of_calls(items: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Results are linked to calls by their order, and a log may have them in the order in which they came."""
    ordered: list[dict[str, Any]] = []
    for are_results, run in groupby(items, key=lambda item: _ROLES.get(_role(item)) == RESULT):
        neighbours = list(run)
        calls = _calls_of(ordered[-1]) if are_results and ordered else None
        if isinstance(calls, list):
            places = {str(call.get("id")): place for place, call in enumerate(calls) if isinstance(call, dict)}
            neighbours.sort(key=lambda result: places.get(str(result.get("tool_call_id")), len(places)))
        ordered += neighbours
    return ordered


def _part_text(column: str, part: Any) -> str:
    if not isinstance(part, dict):
        return "" if part is None else str(part)
    is_text = str(part.get("type") or "text").endswith("text")  # such as `input_text`
    if not (is_text and isinstance(part.get("text"), str)):
        raise ValueError(f"a prompt is text, and '{column}' has a part of the type '{str(part.get('type'))[:40]}'")
    return part["text"]


def _is_exchange(pair: Any) -> bool:
    return isinstance(pair, list | tuple) and len(pair) == 2 and all(isinstance(text, str) for text in pair)


def _is_tool(value: Any) -> bool:
    """Whether it is a tool's schema, or a list of them."""
    first = decoded(value[0]) if isinstance(value, list) else value
    return isinstance(first, dict) and not first.keys().isdisjoint(("name", "function", "type"))


def _listed_roles(chat: list[Message]) -> str:
    return ", ".join(message["role"] for message in chat)[:100]
