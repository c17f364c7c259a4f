"""A role's opening messages: system prompt, worked examples, and the task through a template."""

from collections.abc import Sequence
from typing import Any

from jinja2 import StrictUndefined, TemplateError, meta
from jinja2.sandbox import SandboxedEnvironment

from reasonray.config.schema import Role
from reasonray.errors import UserError, suggest
from reasonray.records import Message, Task

_JINJA = SandboxedEnvironment(undefined=StrictUndefined)


class Prompt:
    def __init__(self, name: str, role: Role) -> None:
        self.role = role
        self._key = f"roles.{name}.template"
        try:
            self._columns = meta.find_undeclared_variables(_JINJA.parse(role.template))
            self._template = _JINJA.from_string(role.template)
        except TemplateError as error:
            raise UserError(f"{self._key}: {error}") from None
        if not self._columns:
            raise UserError(f"{self._key}: uses no column of the task; write them as {{{{ question }}}}")
        if secret := self._columns & {"answer", "solution"}:
            raise UserError(f"{self._key}: '{secret.pop()}' would show the model what it is graded on")
        self._examples: list[Message] = []
        for number, example in enumerate(role.examples, 1):
            asked = self._fill(f"worked example {number}", example.row | {"question": example.question})
            self._examples += [
                Message(role="user", content=asked),
                Message(role="assistant", content=example.response),
            ]

    def ask(self, task: Task, opening: list[Message]) -> list[Message]:
        """The environment's opening messages as this role words them."""
        *before, last = opening
        if self.role.system is not None:
            system = [Message(role="system", content=self.role.system)] if self.role.system else []
            before = system + [message for message in before if message["role"] != "system"]
        return [*before, Message(role=last["role"], content=self.question(task, last["content"]))]

    def question(self, task: Task, text: str) -> str:
        return self._fill(f"task '{task.id}'", task.row | {"id": task.id, "question": text})

    def with_examples(self, messages: list[Message], more: Sequence[Message] = (), own: bool = True) -> list[Message]:
        system = 1 if messages[0]["role"] == "system" else 0
        return [*messages[:system], *(self._examples if own else ()), *more, *messages[system:]]

    def _fill(self, what: str, columns: dict[str, Any]) -> str:
        try:
            return self._template.render(columns)
        except (TemplateError, TypeError, ValueError, ArithmeticError) as error:
            missing = sorted(self._columns - set(columns))
            reason = f"it has no column '{missing[0]}'; {suggest(missing[0], columns)}" if missing else error
            raise UserError(f"{self._key} fails on {what}: {reason}") from None
