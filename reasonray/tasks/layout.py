"""From one row to a task: which of its columns are the question, the answer and the rest."""

import json
import re
from collections.abc import Mapping
from typing import Any

from reasonray.core.errors import suggest
from reasonray.core.records import Message, Task
from reasonray.models.reasoning import final_answer
from reasonray.tasks.answers import GROUND_TRUTH, ground_truth, one_answer, refuse_preference_label
from reasonray.tasks.cells import as_text, nested, plain
from reasonray.tasks.columns import COLUMNS, column_name
from reasonray.tasks.messages import (
    CHAT_COLUMNS,
    context,
    is_chat,
    read_chat,
    refuse_tool_turns,
    refuse_unsupported,
    reply_text,
    split_chat,
    with_context,
)
from reasonray.tasks.workbook import SheetDate, SheetFault

Row = dict[str, Any]
FieldColumns = dict[str, str]  # for each field that a row has, such as `answer`, the column that holds it

_SENTENCES = re.compile(r"\s\S*[.!]\Z|answer is")  # several words and a full stop, or "the answer is"


class Layout:
    """Reads the rows of one source. A method raises ValueError to say what is wrong with a row.

    With `whole_row`, `task.row` keeps the columns of the fields, and they may have any type. With `prompt_first`, as
    in TRL and verl, `prompt` is the question wherever a row has one. Rows that are `graded` hold a reply.
    """

    def __init__(
        self, columns: Mapping[Any, str], *, whole_row: bool = False, prompt_first: bool = False, graded: bool = False
    ) -> None:
        self._mapped = {str(field): column_name(column) for field, column in columns.items()}
        self._whole_row = whole_row
        self._graded = graded
        self._candidates = _candidate_columns(self._mapped, prompt_first)
        self._answer_columns: set[str] = set()  # those that the rows so far had their answers in
        self._passed_over: dict[str, str] = {}  # a column that could be the answer, and the one taken in its place

    @property
    def question_columns(self) -> tuple[str, ...]:
        return self._candidates["question"]

    def named(self, raw: Row) -> Row:
        """The row under its columns' normal names."""
        row: Row = {}
        for written, value in raw.items():
            name = column_name(written)
            if name in row:
                raise ValueError(f"two columns are named '{name}', but for case or spacing")
            is_answer = name in self._candidates["answer"]
            if isinstance(value, SheetDate) and (is_answer or not value.shows_year):
                raise ValueError(
                    f"'{written}' is the date {value}, as Excel reads 3/4; format the cell as text and retype it"
                )
            if isinstance(value, SheetFault) and (is_answer or name in self.question_columns):
                raise ValueError(f"'{written}' is {value}; mend it in a spreadsheet program, and save the workbook")
            row[name] = value
        return row

    def task(self, row: Row, number: int) -> Task:
        """The task of a `named` row. Its number in the source is its id, unless it has one."""
        row = self._with_nested(row)
        found = self._find(row)
        self._check_answer_column(row, found)
        refuse_tool_turns(row, found["question"])
        chat = _chat_in(row, found["question"])
        if "answer" not in self._mapped:
            replied = bool(chat) and chat[-1]["role"] == "assistant"
            refuse_preference_label(row, found.get("answer"), replied, self._graded)
        if chat:
            row, found = self._unfold(row, found, chat)
        elif "question" not in self._mapped:
            row = _with_context_beside(row, found["question"])

        response_column = found.pop("response", None)
        fields = {field: self._text(column, row[column]) for field, column in found.items()}
        rest = self._rest(row, found, response_column)
        question = fields["question"]
        if found["question"] == "input" and "instruction" in rest and "instruction" in self.question_columns:
            # The Alpaca layout: the input, often empty, is what the instruction is about.
            instruction = as_text("instruction", rest["instruction"])
            question = "\n\n".join(text for text in (instruction, question) if text)
        if not question:
            raise ValueError("the question is empty; fill it in, or name another column in `columns` or --column")
        refuse_unsupported(row, question, in_chat=bool(chat))
        if "history" in rest:
            context(rest)  # refuses one that cannot be shown
        answer = fields.get("answer")
        if "answer" not in found and not self._whole_row:
            answer = one_answer(GROUND_TRUTH, ground_truth(row))
        return Task(fields.get("id") or str(number), question, answer, fields.get("solution"), rest)

    def as_written(self, raw: Row, task: Task) -> Row:
        """Every column under its exact name, the `prompt` as text or messages, and the answer with its type."""
        row = self._with_nested(self.named(raw))
        found = self._find(row)
        columns = raw | {field: row[column] for field, column in self._mapped.items()}
        for name in ("response", "system", "history"):  # these may have gained from a chat
            columns.pop(name, None)
        columns["prompt"] = task.question
        if _chat_in(row, found["question"]):
            columns["prompt"] = [*context(task.row), Message(role="user", content=task.question)]
        answer = None if "answer" in self._mapped else ground_truth(row)
        if answer is None:
            answer = row[found["answer"]] if "answer" in found else task.answer
        return plain(columns | {GROUND_TRUTH: answer})

    def _with_nested(self, row: Row) -> Row:
        """The row with a column for each dotted path that `columns` names."""
        for column in self._mapped.values():
            if column not in row:
                outer, *inner = column.split(".")
                try:
                    value = nested(row[outer], inner)
                except KeyError:
                    raise ValueError(f"no column '{column}'; {suggest(column, _paths(row))}") from None
                if column == GROUND_TRUTH and not self._whole_row:
                    value = one_answer(column, value) or value
                row = row | {column: value}
        return row

    def _find(self, row: Row) -> FieldColumns:
        found = {}
        for field, names in self._candidates.items():
            for name in names:
                if name in row:
                    found[field] = name
                    break
        if "question" not in found:
            raise ValueError(f"no question column among {', '.join(row)}; {_question_advice(row)}")
        return found

    def _check_answer_column(self, row: Row, found: FieldColumns) -> None:
        """A row that lacks its answer must not be given a column that is something else in other rows."""
        if "answer" not in found:
            return
        self._answer_columns.add(found["answer"])
        for name in self._candidates["answer"]:
            if name in row and name != found["answer"]:
                self._passed_over[name] = found["answer"]
        if ambiguous := self._answer_columns.intersection(self._passed_over):
            name = min(ambiguous)
            raise ValueError(
                f"some rows have '{self._passed_over[name]}' and '{name}', and others only '{name}'; "
                "name the column of answers in `columns` or --column"
            )

    def _unfold(self, row: Row, found: FieldColumns, chat: list[Message]) -> tuple[Row, FieldColumns]:
        """The row with its chat as plain columns."""
        column = found["question"]
        before, question, reply = split_chat(column, chat)
        row = {name: value for name, value in row.items() if name != column}
        row = with_context(row, before) | {"question": question}
        found = found | {"question": "question"}
        if reply is None:
            return row, found
        is_continued = column == "prompt" and "completion" in row
        is_unfinished = final_answer(reply) is None
        if is_continued or is_unfinished:
            raise ValueError(f"'{column}' ends with the beginning of a reply, which is not supported; remove it")
        if "answer" in found or ground_truth(row) is not None:
            return {"response": reply} | row, found
        # A reply in sentences is a worked solution, in which an environment may find the answer.
        field = "solution" if _SENTENCES.search(reply.strip()) else "answer"
        if field in found.values():  # `columns` gave that column to another field
            return row, found
        return {field: reply} | row, {field: field} | found

    def _text(self, column: str, value: Any) -> str | None:
        if self._whole_row and isinstance(value, list | dict):  # the environment reads it from `task.row`
            return json.dumps(plain(value))
        return as_text(column, value if self._whole_row else reply_text(column, value))

    def _rest(self, row: Row, found: FieldColumns, response_column: str | None) -> Row:
        """The columns that become `task.row`."""
        if self._whole_row:  # only a column that has a field's name, and is not that field, is left out
            left_out = {field for field, column in found.items() if column != field}
        else:
            left_out = set(found.values())
            if response_column:
                left_out.add(response_column)
        rest = {name: plain(value) for name, value in row.items() if name not in left_out}
        if response_column:
            rest["response"] = plain(row[response_column])
        if "response" in rest:
            rest["response"] = reply_text(response_column or "response", rest["response"])
        return rest


def _candidate_columns(mapped: Mapping[str, str], prompt_first: bool) -> dict[str, tuple[str, ...]]:
    """For each field, the columns to look for in order: the one that the job names, or else the usual ones."""
    usual = dict(COLUMNS)
    if prompt_first:
        usual["question"] = ("prompt", *COLUMNS["question"])
    candidates = {field: tuple(name for name in names if name not in mapped.values()) for field, names in usual.items()}
    return candidates | {field: (column,) for field, column in mapped.items()}


def _question_advice(row: Row) -> str:
    for column, value in row.items():
        first_item = value[0] if isinstance(value, list) and value else None
        if isinstance(first_item, dict) and not first_item.keys().isdisjoint(COLUMNS["question"]):
            return f"if '{column}' lists the tasks, save that list as the whole file"
    return "name it in `columns` or --column"


def _chat_in(row: Row, column: str) -> list[Message]:
    """The messages in a column, or none if it holds no chat."""
    value = row[column]
    if column in CHAT_COLUMNS or isinstance(value, list) or is_chat(value):
        return read_chat(column, value)
    return []


def _with_context_beside(row: Row, question_column: str) -> Row:
    """Many data sets keep the plain question beside a chat that asks it. What that chat says first is context."""
    others = [name for name in ("prompt", *CHAT_COLUMNS) if name in row and name != question_column]
    column = next((name for name in others if is_chat(row[name])), None)
    if column is None:
        return row
    chat = read_chat(column, row[column])
    user_turns = [place for place, message in enumerate(chat) if message["role"] == "user"]
    if len(user_turns) > 1:  # a turn after the question may hold its answer
        question = str(row[question_column]).strip()
        user_turns = [place for place in user_turns if question in chat[place]["content"]]
        if len(user_turns) != 1:
            raise ValueError(
                f"'{column}' has several turns, and '{question_column}' is not just one of them; "
                "name the column of questions in `columns` or --column"
            )
    return with_context(row, chat[: user_turns[0]]) if user_turns else row


def _paths(row: Row) -> list[str]:
    """The columns, and the keys of those that hold objects."""
    inner = [f"{name}.{key}" for name, value in row.items() if isinstance(value, dict) for key in value]
    return [*row, *inner]
