"""From a warm start's rows to chats and preference pairs, in the layouts of OpenAI, ShareGPT and TRL."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from reasonray.config.schema import Source
from reasonray.core.errors import Unusable, UserError
from reasonray.core.records import Message
from reasonray.models.tool_calls import offer_tools
from reasonray.tasks.answers import ground_truth
from reasonray.tasks.cells import decoded, plain, size
from reasonray.tasks.chat_turns import (
    Turns,
    divide,
    exchanges,
    in_text,
    is_transcript,
    part_sides,
    part_texts,
    turns_in,
)
from reasonray.tasks.chats import Chat, Exchange
from reasonray.tasks.columns import COLUMNS
from reasonray.tasks.layout import Layout
from reasonray.tasks.limits import MAX_ROW, MAX_ROWS, TOO_LONG, TOO_MANY
from reasonray.tasks.messages import CHAT_COLUMNS, context, is_chat, paragraphs, refuse_unsupported, speakers
from reasonray.tasks.read import account_for_unusable
from reasonray.tasks.rows import read_rows
from reasonray.tasks.tables import Rows
from reasonray.tasks.tool_rows import TOOL_COLUMNS, tools_in

Row = dict[str, Any]

EXPORTED = "train.jsonl"  # the data in a folder that `export` wrote
_PLAYED = ("solution", "rationale", "response", "actions")  # what an environment is given as the replies
_RATED = (*COLUMNS["answer"], "kto_tag")
_SIDES = (("chosen", "rejected"), ("preferred_output", "non_preferred_output"))  # TRL's names, and OpenAI's
_HEADINGS = (*COLUMNS["question"], "chosen")  # one of which a table's header has


def holds_chats(source: Source) -> bool:
    """Whether the first row is a chat or a pair. A source that cannot be read is left for its environment to try."""
    if source.columns or source.part:
        return False
    try:
        for _, raw in _rows(source.model_copy(update={"limit": 1})):
            return _is_chat_row(Layout({}).named(raw))
    except (UserError, ValueError):
        pass
    return False


def exported_file(path: str) -> Path | None:
    """The data of a folder that `export` wrote. Read as a data set, each tool call would gain the others' arguments."""
    is_export = Path(path).is_dir() and {file.name for file in Path(path).glob("[!.]*")} <= {EXPORTED, "README.md"}
    return Path(path, EXPORTED) if is_export and Path(path, EXPORTED).is_file() else None


def read_chats(source: Source, system: str | None, note: Callable[[str], None]) -> list[Chat]:
    """Each row's number is its id. A chat that has no system message gets `system`."""
    layout = Layout({})
    chats = []
    unusable = []
    for number, (place, raw) in enumerate(itertools.islice(_rows(source), source.limit), 1):
        if number > MAX_ROWS:
            raise UserError(f"{source.path}: {TOO_MANY}")
        try:
            chats.append(_chat(layout.named(raw), str(number), system))
        except Unusable as error:
            unusable.append(f"{place}: {error}")
        except ValueError as error:
            raise UserError(f"{source.path}, {place}: {error}") from None
    account_for_unusable(source, unusable, len(chats), note)
    return chats


def _rows(source: Source) -> Rows:
    if file := exported_file(source.path):
        source = source.model_copy(update={"path": str(file), "split": None})
    return read_rows(source, "train", _HEADINGS)


def _is_chat_row(row: Row) -> bool:
    if _task_column(row):
        return False
    if _side_columns(row) or _filled(row, "completion"):
        return True
    return any("assistant" in speakers(row[column]) for column in _filled(row, *CHAT_COLUMNS))


def _task_column(row: Row) -> str | None:
    """The column, if any, that makes the row a task for the environment."""
    columns = _filled(row, *_PLAYED)
    if not _side_columns(row):
        columns += _filled(row, *_RATED)
        if ground_truth(row) is not None:
            columns.append("reward_model")
    return next(iter(columns), None)


def _side_columns(row: Row) -> tuple[str, str] | None:
    return next((sides for sides in _SIDES if row.keys() >= set(sides) and _filled(row, *sides)), None)


def _filled(row: Row, *columns: str) -> list[str]:
    """A table gives every row the columns of all the others, and leaves them empty."""
    return [column for column in columns if row.get(column) not in (None, "")]


def _chat(row: Row, task_id: str, system: str | None) -> Chat:
    if size(row) > MAX_ROW:
        raise ValueError(TOO_LONG)
    if column := _task_column(row):
        raise ValueError(
            f"'{column}' makes this row a task for the environment, and the first row is a conversation; "
            "list the two kinds as two sources"
        )
    prompt, sides = _prompt_and_sides(row)
    opening = _opening(row, [turn.message for turn in prompt], system)
    questions = [message["content"] for message in opening if message["role"] == "user"]
    if not questions:
        raise ValueError("no user message comes before the reply")
    if opening[-1]["role"] == "assistant":
        raise ValueError("the prompt ends with the beginning of a reply, which is not supported; move it to the reply")
    others = {column: value for column, value in row.items() if column not in TOOL_COLUMNS}
    refuse_unsupported(others, questions[-1], in_chat=True)

    chosen, *rejected = (exchanges(opening, side) for side in sides)
    _check_sides(chosen, rejected)
    return Chat(
        task_id,
        questions[-1],
        exchanges=chosen,
        rejected=next(iter(rejected), []),
        template_args=_args(row),
        runs_on=_is_pair_of_texts(row),
    )


def _is_pair_of_texts(row: Row) -> bool:
    """Whether each side is plain text, and no column holds the prompt."""
    columns = _side_columns(row)
    if columns is None or _prompt(row):
        return False
    return not (is_chat(row[columns[0]]) or is_transcript(row[columns[0]]))


def _prompt_and_sides(row: Row) -> tuple[Turns, list[Turns]]:
    """What is only read, and then the turns from the first reply on: of a chat, or of each side of a pair."""
    if columns := _side_columns(row):
        return _pair(row, *columns)
    if _filled(row, "completion"):
        return _prompt(row), [_replies(row, "completion")]
    for column in _filled(row, *CHAT_COLUMNS):
        prompt, replies = divide(turns_in(column, row[column]))
        return prompt, [replies]
    if row.keys() & {"completion", "chosen", *CHAT_COLUMNS}:
        raise Unusable("it holds no reply")
    raise ValueError(f"no `messages`, `completion`, or `chosen` and `rejected` among {', '.join(row)}")


def _pair(row: Row, chosen_column: str, rejected_column: str) -> tuple[Turns, list[Turns]]:
    chosen = _replies(row, chosen_column)
    rejected = _replies(row, rejected_column)
    if not (chosen and rejected):
        raise Unusable("a side of the pair is missing")
    if chosen[0].role != "assistant" or rejected[0].role != "assistant":  # each side holds the prompt too
        return part_sides(chosen, rejected)
    prompt = _prompt(row)
    if not prompt and row.keys() & set(COLUMNS["question"]):  # or the words that the replies share would pass for it
        raise Unusable("the prompt is empty")
    if not prompt and not is_chat(row[chosen_column]):
        return part_texts(chosen[0].message["content"], rejected[0].message["content"])
    return prompt, [chosen, rejected]


def _replies(row: Row, column: str) -> Turns:
    value = row[column]
    if isinstance(value, list | dict) or is_chat(value) or is_transcript(value):
        return turns_in(column, value)
    return in_text("assistant", column, value)


def _prompt(row: Row) -> Turns:
    """A chat says more than the plain question that some data sets keep beside it."""
    columns = _filled(row, "prompt", *COLUMNS["question"])
    for column in columns:
        if is_chat(row[column]) or is_transcript(row[column]) or isinstance(row[column], list | dict):
            turns = turns_in(column, row[column])
            if column == columns[0] or turns[-1].role != "assistant":
                return turns
    if not columns:
        return []
    if columns[0] == "input" and "instruction" in columns:  # Alpaca's layout
        return in_text("user", "input", f"{row['instruction']}\n\n{row['input']}")
    return in_text("user", columns[0], row[columns[0]])


def _opening(row: Row, prompt: list[Message], system: str | None) -> list[Message]:
    """The prompt, behind one system message, the tools on offer, and any `history`."""
    leading = list(itertools.takewhile(lambda message: message["role"] == "system", prompt))
    beside = context(row)
    systems = [message["content"] for message in (*beside, *leading) if message["role"] == "system"]
    history = [message for message in beside if message["role"] != "system"]
    opening = []
    if len(systems) > 1:
        systems = [paragraphs(*systems)]
    if systems or system:
        opening.append(Message(role="system", content=systems[0] if systems else str(system)))
    holder = decoded(row.get("input"))  # OpenAI's pairs have their tools in there
    offering = holder | row if isinstance(holder, dict) else row
    for column in _filled(offering, *TOOL_COLUMNS)[:1]:
        if tools := tools_in(column, offering[column]):
            opening.append(offer_tools(tools))
    return [*opening, *history, *prompt[len(leading) :]]


def _check_sides(chosen: list[Exchange], rejected: list[list[Exchange]]) -> None:
    if any(exchange.trained and not exchange.reply.strip() for exchange in chosen):
        raise Unusable("a reply is empty")
    if [chosen] == rejected:
        raise Unusable("both sides of the pair are the same")


def _args(row: Row) -> dict[str, Any]:
    arguments = decoded(row.get("chat_template_kwargs")) or {}
    if not isinstance(arguments, dict):
        raise ValueError("'chat_template_kwargs' should be a JSON object")
    return {name: value for name, value in plain(arguments).items() if value is not None}
