"""The records by which a run folder describes its stages, and where each stage's files lie."""

from typing import Any, Literal

from pydantic import BaseModel, ValidationInfo, model_validator

from reasonray.core.records import TrainResult
from reasonray.core.tally import Tally
from reasonray.store import format_1

FORMAT = 2


class Stage(BaseModel):
    """One durable step of a round. Written with its results, as a manifest, it seals the stage.

    A name only tells stages apart. What a stage is for is in the other fields.
    """

    round: int
    name: str
    kind: Literal["explore", "select", "train"]  # it makes episodes, examples or weights
    over: list[str] = []  # the stages that it builds on
    assisted: bool = False  # its episodes had help from the task's solution
    role: str | None = None  # whom it selects for or trains, or scores in place of the method's own roles
    scores: str | None = None  # the job's key for the task set that it scores, such as `tasks.eval`
    before_warm_start: bool = False  # it scores the model as the job was given it
    tries_judges: bool = False  # it plays set replies, to test the environment's judges
    series: str | None = None  # it is one of many like steps, which are reported together under this name
    progress: tuple[int, int] | None = None  # of its series: the steps before it, and all that are planned

    chunks: int = 0
    tally: Tally = Tally()
    training: TrainResult | None = None
    # Of a series' update.
    learning_rates: list[float] = []
    waited: float | None = None  # seconds that the learner waited for these examples, where sampling runs ahead

    @model_validator(mode="before")
    @classmethod
    def _complete_stored(cls, fields: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        is_stored = info.mode == "json" and isinstance(fields, dict)
        if is_stored and "scores" not in fields:
            return format_1.purpose_of(str(fields.get("name"))) | fields
        return fields

    @property
    def evaluates(self) -> bool:
        """Whether its episodes make a score."""
        return self.scores is not None

    @property
    def reported_name(self) -> str:
        return self.series or self.name

    @property
    def manifest(self) -> str:
        return f"stages/{round_name(self.round)}/{self.name}.json"

    @property
    def allocation(self) -> str:
        return f"allocations/{round_name(self.round)}/{self.name}.json"

    @property
    def folder(self) -> str:
        contents = "episodes" if self.kind == "explore" else "examples"
        return f"{contents}/{round_name(self.round)}/{self.name}"

    def file(self, chunk: int) -> str:
        return f"{self.folder}/{chunk:06d}.parquet"

    @property
    def files(self) -> list[str]:
        """The chunks of a sealed stage."""
        return [self.file(chunk) for chunk in range(self.chunks)]


class Allocation(BaseModel):
    """The task ids of each chunk of a stage, committed before any chunk runs."""

    chunks: list[list[str]]
    stage: Stage | None = None  # so that readers know what an unfinished stage is for


def round_name(number: int) -> str:
    return f"round-{number:03d}"
