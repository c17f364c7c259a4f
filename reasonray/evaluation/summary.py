"""What `summary.json` holds. All of it derives from what the stages committed."""

import re
from typing import Any, Self

from pydantic import BaseModel

from reasonray.evaluation.diagnosis import Agreement, agreement
from reasonray.records import Outcome, Policy
from reasonray.store.manifests import FORMAT, Part, Stage, Tally


class Accuracy(BaseModel):
    n: int  # tasks, whatever became of them
    accuracy: float
    low: float
    high: float

    @classmethod
    def of(cls, share: float, n: int, **more: Any) -> Self:
        low, high = wilson(share, n)
        return cls(n=n, accuracy=share, low=low, high=high, **more)


class Measure(Accuracy):
    """One way of answering, such as a vote, and what it costs for the whole set."""

    prompt_tokens: int
    completion_tokens: int


class Score(Accuracy):
    reward: float
    accuracy_with_cut_off: float  # counting truncated answers whose text so far was right
    outcomes: dict[Outcome, int]
    breakdown: dict[str, Accuracy] = {}  # by the values of the column that the environment names
    measures: dict[str, Measure] = {}


class StageSummary(BaseModel):
    name: str
    seconds: float
    prompt_tokens: int
    completion_tokens: int
    outcomes: dict[Outcome, int]
    tasks: int
    solved: int
    duplicates: int
    examples: int  # kept by a select stage, or trained on by a train stage
    overlong: int
    loss: float | None  # the mean over a train stage's steps
    rescued: int | None = None  # tasks that it solved and the stages that it builds on did not
    assisted: bool = False
    labels: dict[str, Part] = {}
    roles: dict[str, Part] = {}
    agreement: Agreement | None = None  # of the verifier, with what is known to be right or wrong
    counts: dict[str, int] = {}

    @property
    def evaluates(self) -> bool:
        return bool(re.match(r"(eval|validation)\b", self.name))


class RoundSummary(BaseModel):
    round: int
    eval: dict[str, Score]
    validation: Score | None
    examples: int  # kept in this round
    policies: dict[str, Policy]
    stages: list[StageSummary]

    @property
    def scores(self) -> dict[str, Score]:
        return ({"validation": self.validation} if self.validation else {}) | self.eval

    @property
    def seconds(self) -> float:
        return sum(stage.seconds for stage in self.stages)


class Summary(BaseModel):
    format: int = FORMAT
    finished: bool = False
    best_round: int = 0
    rounds: list[RoundSummary] = []

    def add(self, result: RoundSummary) -> None:
        """The best round is the earliest with the top validation score; without one, it is the last."""
        self.rounds.append(result)
        ours, best = result.validation, self.rounds[self.best_round].validation
        if not (ours and best) or _rank(ours) > _rank(best):
            self.best_round = result.round


def _rank(score: Score) -> tuple[float, float]:
    return score.accuracy, round(score.reward, 9)  # sums of rewards differ in their last digits


def score(tally: Tally) -> Score:
    correct = tally.count(Outcome.CORRECT)
    return Score.of(
        correct / tally.episodes,
        tally.tasks,
        reward=tally.reward / tally.episodes,
        accuracy_with_cut_off=(correct + tally.right_when_cut) / tally.episodes,
        outcomes=_all_outcomes(tally),
        measures=measures(tally),
    )


def measures(tally: Tally) -> dict[str, Measure]:
    found = {}
    for name, part in tally.measures.items():
        cost = {"prompt_tokens": round(part.prompt_tokens), "completion_tokens": round(part.completion_tokens)}
        found[name] = Measure.of(part.correct / part.n, part.n, **cost)
    return found


def wilson(share: float, n: int) -> tuple[float, float]:
    """The 95% Wilson interval. Tasks are the unit: more samples of a task do not narrow it.

    Written out because SciPy's takes only whole counts, and a mean over samples is not one.
    """
    z2 = 1.959963984540054**2
    centre, spread = share + z2 / (2 * n), (z2 * (share * (1 - share) / n + z2 / (4 * n * n))) ** 0.5
    low, high = ((centre + step) / (1 + z2 / n) for step in (-spread, spread))
    return max(0.0, min(share, low)), min(1.0, max(share, high))


def summarise(stage: Stage) -> StageSummary:
    losses = stage.training.losses if stage.training else []
    return StageSummary(
        **stage.tally.model_dump(include=set(StageSummary.model_fields) - {"outcomes", "rescued"}),
        rescued=stage.tally.rescued if stage.over else None,
        name=stage.name,
        assisted=stage.assisted,
        agreement=agreement(stage.tally.verdicts) if stage.tally.verdicts else None,
        outcomes=_all_outcomes(stage.tally),
        loss=sum(losses) / len(losses) if losses else None,
    )


def _all_outcomes(tally: Tally) -> dict[Outcome, int]:
    return {outcome: tally.count(outcome) for outcome in Outcome if outcome != Outcome.UNGRADED}
