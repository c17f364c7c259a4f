"""The reasoning strategies that a generator can name."""

import functools
import re
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BeforeValidator, Field

from reasonray.config.schema import Section
from reasonray.core.errors import suggest
from reasonray.core.records import Message
from reasonray.models.renderer import final_answer

SWITCH = "Name another strategy, and solve the problem with it from the beginning."


class Solved(Section):
    question: str
    response: str


class Strategy(Section):
    name: str = Field(pattern=r"^\w([\w -]*\w)?$")
    examples: list[Solved] = Field(min_length=1)
    program: bool = False  # the reply's program is run, and what it prints is graded
    pattern: re.Pattern[str] | None = None  # a reply in which this is not found has not followed the strategy

    @property
    def heading(self) -> str:
        return f"Strategy: {self.name}\n"

    def shown(self, number: int) -> list[Message]:
        example = self.examples[number % len(self.examples)]
        return [
            Message(role="user", content=example.question),
            Message(role="assistant", content=self.heading + example.response.strip()),
        ]

    def followed(self, reply: str) -> bool:
        return not self.pattern or bool(self.pattern.search(final_answer(reply.removeprefix(self.heading)) or ""))


@functools.cache
def built_in() -> dict[str, Strategy]:
    listed = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())
    return {raw["name"]: Strategy.model_validate(raw) for raw in listed}


def _by_name(value: Any) -> Any:
    if isinstance(value, str) and value not in built_in():
        raise ValueError(f"no such strategy; {suggest(value, built_in())}")
    return built_in()[value] if isinstance(value, str) else value


Strategies = Annotated[list[Annotated[Strategy, BeforeValidator(_by_name)]], Field(min_length=1)]
