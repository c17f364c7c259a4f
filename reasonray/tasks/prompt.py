"""A role's opening messages: system prompt, worked examples, the task's context, and the task through a template."""

from collections.abc import Sequence
from typing import Any

from jinja2 import StrictUndefined, TemplateError, meta
from jinja2.sandbox import SandboxedEnvironment

from reasonray.config.schema import Job, Role
from reasonray.config.task_sources import for_source, prompt_key
from reasonray.core.errors import UserError, suggest
from reasonray.core.records import Message, Task
from reasonray.models.tool_calls import RESULT
from reasonray.tasks.messages import context, paragraphs
from reasonray.tasks.passages import passages

# A null prints as an empty cell does, and not as "None".
_JINJA = SandboxedEnvironment(undefined=StrictUndefined, finalize=lambda value: "" if value is None else value)


def in_context(opening: list[Message], messages: list[Message]) -> list[Message]:
    """An opening with a task's system message above its own, and the task's earlier turns before its question.

    What the opening holds already is not added again, so that one role's opening can be worded for another.
    """
    *before, asked = opening
    if messages and messages[0]["role"] == "system":
        system = messages[0]["content"]
        if before and before[0]["role"] == "system":
            opening_system = before.pop(0)["content"]
            is_there_already = paragraphs(opening_system, system) == opening_system.strip()
            system = opening_system if is_there_already else paragraphs(system, opening_system)
        before.insert(0, Message(role="system", content=system))
        messages = messages[1:]
    if messages and before[-len(messages) :] != messages:
        before += messages
    return [*before, asked]


def with_worked_examples(opening: list[Message], examples: Sequence[Message]) -> list[Message]:
    """An opening with worked examples as its earliest turns, after any system message."""
    place = 1 if opening[0]["role"] == "system" else 0
    return [*opening[:place], *examples, *opening[place:]]


def _up_to_question(opening: list[Message]) -> tuple[list[Message], list[Message]]:
    """An opening that ends with a tool's result has its question earlier. Returns it up to there, and the rest."""
    questions = [place for place, message in enumerate(opening) if message["role"] == "user"]
    if opening[-1]["role"] != RESULT or not questions:
        return opening, []
    return opening[: questions[-1] + 1], opening[questions[-1] + 1 :]


class Prompt:
    """Words tasks for one role, by its settings in the job. `columns` are those that its template shows."""

    def __init__(self, name: str, role: Role, key: str | None = None) -> None:
        """`key` is where the job sets the template, if not under the role."""
        self.role = role
        self._key = key or f"roles.{name}.template"
        try:
            self.columns = meta.find_undeclared_variables(_JINJA.parse(role.template))
            self._template = _JINJA.from_string(role.template)
        except TemplateError as error:
            raise UserError(f"{self._key}: not a valid Jinja template: {error}") from None
        if not self.columns:
            raise UserError(f"{self._key}: uses no column of the task; write them as {{{{ question }}}}")
        if secret := self.columns & {"answer", "solution"}:
            raise UserError(f"{self._key}: '{secret.pop()}' would show the model what it is graded on")
        self.worked_examples: list[Message] = []
        for number, example in enumerate(role.examples, 1):
            asked = self._fill(f"worked example {number}", example.row | {"question": example.question})
            self.worked_examples += [
                Message(role="user", content=asked),
                Message(role="assistant", content=example.response),
            ]

    @classmethod
    def of(cls, job: Job, source: str | None, role: str) -> "Prompt":
        """A role's wording of the tasks of one source, which is given by its key."""
        return cls(role, for_source(job, source).role(role), prompt_key(job, source, role, "template"))

    def ask(self, task: Task, opening: list[Message]) -> list[Message]:
        """The environment's opening messages as this role words them, with the task's context."""
        opening, tool_turns = _up_to_question(opening)
        *before, last = opening
        if self.role.system is not None:
            system = [Message(role="system", content=self.role.system)] if self.role.system else []
            before = system + [message for message in before if message["role"] != "system"]
        asked = Message(role=last["role"], content=self.question(task, last["content"]))
        # What the template shows is not shown a second time.
        unshown = {column: value for column, value in task.row.items() if column not in self.columns}
        return in_context([*before, asked], context(unshown)) + tool_turns

    def question(self, task: Task, text: str) -> str:
        """The text through the template. A passage that the template shows is taken from the top of the text."""
        above = passages(task.row, task.question)
        if text.startswith(above):
            text = passages(task.row, task.question, shown=self.columns) + text.removeprefix(above)
        return self._fill(f"task '{task.id}'", task.row | {"id": task.as_read.id, "question": text})

    def _fill(self, subject: str, columns: dict[str, Any]) -> str:
        try:
            return self._template.render(columns)
        except (TemplateError, TypeError, ValueError, ArithmeticError) as error:
            reason = str(error)
            if missing := sorted(self.columns - set(columns)):
                reason = f"it has no column '{missing[0]}'; {suggest(missing[0], columns)}"
            raise UserError(f"{self._key} fails on {subject}: {reason}") from None
