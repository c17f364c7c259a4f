"""The records that `compare` gives. Their fields are the keys of `compare --json`."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from reasonray.evaluation.paired import Difference
from reasonray.evaluation.summary import Accuracy
from reasonray.results.paired import Metric
from reasonray.results.text import render


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid")  # so that no figure is dropped unseen


class PooledScore(Accuracy, _Record):
    """A score on one eval set or source, as the mean over a job's seeds."""

    seeds: list[float]  # each one's accuracy
    has_accuracy: bool
    reward: float


class Pooled(_Record):
    """The cost up to a round, without evaluation, and that round's scores, as means over a job's seeds."""

    completion_tokens: float
    prompt_tokens: float
    seconds: float
    eval: dict[str, PooledScore]


class PooledRound(Pooled):
    round: int


class ComparedRun(_Record):
    run: str  # its folder's name
    seed: int
    round: int  # that it is judged by
    finished: bool
    helped: bool | None


class SourceGain(_Record):
    """One source of a job that mixes several, on its validation tasks, as means over the seeds."""

    before: PooledScore  # in round 0
    judged: PooledScore
    gain: Difference


class ComparedJob(_Record):
    """The runs that differ only in their seed."""

    name: str
    runs: list[ComparedRun]
    differs: dict[str, Any]  # its settings that are not the first job's
    rounds: list[PooledRound]
    judged: Pooled
    gain: dict[str, Difference]  # since round 0, by eval set
    base: Pooled | None  # before the warm start
    gain_over_base: dict[str, Difference] | None
    sources: dict[str, SourceGain]  # by name


class JobDifference(_Record):
    """How much higher one job scores than another on an eval set, with a 95% interval."""

    set: str
    name: str
    against: str
    difference: float
    low: float
    high: float
    verdict: str


class Comparison(_Record):
    sets: list[str]
    metric: Metric  # what the gains and differences measure
    groups: list[ComparedJob]
    differences: list[JobDifference]

    def __str__(self) -> str:
        """The tables that the command prints, in Markdown."""
        return render("compare.jinja", **self.model_dump()).rstrip()

    def _repr_markdown_(self) -> str:
        """How a notebook shows it."""
        return str(self)
