"""The reasoning strategies that a generator can name: those in `strategies.yaml`, and a job's own."""

import functools
import re
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BeforeValidator, Field

from reasonray.config.section import Section
from reasonray.core.errors import suggest
from reasonray.core.records import Message
from reasonray.models.reasoning import final_answer

SWITCH = "Name another strategy, and solve the problem with it from the beginning."


class WorkedExample(Section):
    question: str
    response: str


class Strategy(Section):
    name: str = Field(pattern=r"^\w([\w -]*\w)?$")  # words, with spaces or hyphens between them
    examples: list[WorkedExample] = Field(min_length=1)
    program: bool = False  # the reply's program is run, and what it prints is graded
    pattern: re.Pattern[str] | None = None  # a reply in which this is not found has not followed the strategy

    @property
    def heading(self) -> str:
        """The line with which a reply names this strategy."""
        return f"Strategy: {self.name}\n"

    def worked_example(self, number: int) -> list[Message]:
        """An example as a question and its reply. The numbers wrap round."""
        example = self.examples[number % len(self.examples)]
        return [
            Message(role="user", content=example.question),
            Message(role="assistant", content=self.heading + example.response.strip()),
        ]

    def followed(self, reply: str) -> bool:
        if not self.pattern:
            return True
        answer = final_answer(reply.removeprefix(self.heading)) or ""
        return bool(self.pattern.search(answer))


@functools.cache
def built_in() -> dict[str, Strategy]:
    listed = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())
    return {raw["name"]: Strategy.model_validate(raw) for raw in listed}


def _by_name(value: Any) -> Any:
    """A job gives a strategy in full, or names a built-in one."""
    if not isinstance(value, str):
        return value
    if value not in built_in():
        raise ValueError(f"no such strategy; {suggest(value, built_in())}")
    return built_in()[value]


Strategies = Annotated[list[Annotated[Strategy, BeforeValidator(_by_name)]], Field(min_length=1)]
