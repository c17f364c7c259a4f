"""The small JSON records of a run folder, and where everything in it lies."""

import re
from typing import Literal, Self

from pydantic import BaseModel

from reasonray.core.records import Outcome, TrainResult

FORMAT = 2


class Part(BaseModel):
    """How some episodes did, or some tasks under one way of answering."""

    n: int = 0
    correct: float = 0
    prompt_tokens: float = 0
    completion_tokens: float = 0

    def __add__(self, other: Self) -> "Part":
        return Part(**{name: value + getattr(other, name) for name, value in self})


class Tally(BaseModel):
    """Counts over a chunk, or over a whole stage."""

    tasks: int = 0
    solved: int = 0  # tasks with a correct episode
    rescued: int = 0  # of those, the ones that had none in the stages that this builds on
    outcomes: dict[Outcome, int] = {}
    reward: float = 0
    right_when_cut: int = 0
    duplicates: int = 0  # episodes that repeat an earlier one of their task word for word
    prompt_tokens: int = 0
    completion_tokens: int = 0
    examples: int = 0
    overlong: int = 0
    skipped: int = 0  # tasks whose program was not run, since it crashes its worker
    seconds: float = 0  # the stage's running time when this was counted
    failure: str = ""  # one episode that was not correct, to show the user
    error: str = ""
    labels: dict[str, Part] = {}  # episodes, by their label
    measures: dict[str, Part] = {}  # tasks, by way of answering
    roles: dict[str, Part] = {}  # episodes and asides, by role
    verdicts: dict[str, int] = {}  # the verifier's, where the truth is known: tp, tn, fp, fn, and unparsed among them
    counts: dict[str, int] = {}  # whatever the method counts

    @property
    def episodes(self) -> int:
        return sum(self.outcomes.values())

    def count(self, outcome: Outcome) -> int:
        return self.outcomes.get(outcome, 0)

    def __add__(self, other: Self) -> "Tally":
        summed = {name: value + getattr(other, name) for name, value in self if isinstance(value, int | float)}
        for name in ("outcomes", "labels", "measures", "roles", "verdicts", "counts"):
            ours, theirs = getattr(self, name), getattr(other, name)
            summed[name] = ours | {key: ours[key] + value if key in ours else value for key, value in theirs.items()}
        firsts = {"failure": self.failure or other.failure, "error": self.error or other.error}
        return Tally.model_validate(summed | firsts | {"seconds": max(self.seconds, other.seconds)})


class Stage(BaseModel):
    """A stage's name. As a manifest, with its results, it seals the stage."""

    round: int
    name: str
    kind: Literal["explore", "select", "train"]
    over: list[str] = []  # the stages that it builds on
    assisted: bool = False  # its episodes had help from the task's solution
    chunks: int = 0
    tally: Tally = Tally()
    training: TrainResult | None = None

    @property
    def evaluates(self) -> bool:
        """Whether its episodes make a score."""
        return self.kind == "explore" and bool(re.match(r"(eval|validation)\b", self.name))

    @property
    def manifest(self) -> str:
        return f"stages/{round_name(self.round)}/{self.name}.json"

    @property
    def allocation(self) -> str:
        return f"allocations/{round_name(self.round)}/{self.name}.json"

    @property
    def folder(self) -> str:
        return f"{'episodes' if self.kind == 'explore' else 'examples'}/{round_name(self.round)}/{self.name}"

    def file(self, chunk: int) -> str:
        return f"{self.folder}/{chunk:06d}.parquet"


class Allocation(BaseModel):
    """The task ids of each chunk, committed before any chunk runs."""

    chunks: list[list[str]]


def round_name(number: int) -> str:
    return f"round-{number:03d}"
