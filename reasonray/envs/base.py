from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple, Protocol

from reasonray.config.schema import Source
from reasonray.core.records import Guidance, Message, Task, Verdict
from reasonray.tasks.passages import passages


class Box(NamedTuple):
    """A labelled rectangle on a canvas from 0 to 1, whose origin is at the top left."""

    label: str
    left: float
    top: float
    right: float
    bottom: float


class Session(Protocol):
    """One episode's state. The same actions must give the same replies: a lost session is replayed."""

    messages: list[Message]  # the opening; the last one is the question

    def step(self, action: str) -> str | Verdict:
        """An observation for the model, or the verdict that ends the episode."""


class Environment(ABC):
    gives_answers: bool = False  # its verdicts hold an `answer` to vote on

    def prepare(self, task: Task) -> Task:
        """Check and complete a task as it is read. ValueError says what is wrong with its row."""
        return task

    def start(self) -> None:  # noqa: B027
        """Slow set-up for `step`, once in each worker process. `check` calls `open` without it."""

    @abstractmethod
    def open(self, task: Task) -> Session: ...

    def guide(self, task: Task, replies: list[str], depth: int, rng: Random) -> Guidance | None:
        """Help for a failed episode with these replies, for the `depth`-th time, or None if there is no more."""
        return None


class Extended(Environment):
    """An environment with optional hooks. A plain one may use these names for things of its own."""

    stop: tuple[str, ...] = ()  # strings that end a turn, unless the job sets `sampling.stop`
    step_seconds: float = 10.0  # a slower step is an error, unless the job sets `limits.step_seconds`
    breakdown: str | None = None  # a row column, for each value of which evaluation also reports accuracy
    whole_row: bool = False  # `task.row` also keeps the columns that its fields were read from
    origin: str = ""  # the path or URI of the task file that is being read; not set in workers

    def rows(self, source: Source, split: str) -> Iterable[dict[str, Any]] | None:
        """The rows of a source that only this environment can read, or None. The caller applies `limit`."""
        return None

    def read_row(self, row: dict[str, Any]) -> dict[str, Any]:
        """A data set's row, with its columns in lower case, before the question and answer are looked for."""
        return row

    def identity(self, task: Task) -> tuple[str, str]:
        """What makes two tasks the same: their wording, compared loosely, and what else must be equal to the letter."""
        return task.question, ""

    @staticmethod
    def sketch(reply: str) -> list[Box]:
        """What the report draws beside a reply."""
        return []


def extended(env: Environment) -> Extended:
    return env if isinstance(env, Extended) else _Plain(env)


class _Plain(Extended):
    """An object of which only `prepare`, `start` and `open` are used."""

    def __init__(self, own: Environment) -> None:
        self._own, self.gives_answers = own, getattr(own, "gives_answers", False)

    def prepare(self, task: Task) -> Task:
        return self._own.prepare(task)

    def start(self) -> None:
        self._own.start()

    def open(self, task: Task) -> Session:
        return self._own.open(task)

    def guide(self, task: Task, replies: list[str], depth: int, rng: Random) -> Guidance | None:
        return self._own.guide(task, replies, depth, rng) if hasattr(self._own, "guide") else None


class OneAnswer(Environment):
    """An environment whose episodes have a single step."""

    system: str | None = None

    @abstractmethod
    def grade(self, task: Task, response: str) -> Verdict: ...

    def open(self, task: Task) -> Session:
        system = [Message(role="system", content=self.system)] if self.system else []
        return Once([*system, Message(role="user", content=task.question)], lambda text: self.grade(task, text))


class WithPassage(OneAnswer, Extended):
    """Shows a row's `passage` and `context` above its question. To other environments they may be a secret."""

    def open(self, task: Task) -> Session:
        session = super().open(task)
        session.messages[-1]["content"] = passages(task.row, task.question) + task.question
        return session

    def identity(self, task: Task) -> tuple[str, str]:
        return passages(task.row, task.question) + task.question, ""


@dataclass
class Once:
    messages: list[Message]
    grade: Callable[[str], Verdict]

    def step(self, action: str) -> Verdict:
        return self.grade(action)
