"""What `summary.json` holds. All of it derives from what the stages committed."""

from typing import Any, Literal, Self

from pydantic import BaseModel, computed_field, model_validator

from reasonray.core.records import Outcome, Policy, eval_stage
from reasonray.core.tally import Part, Tally
from reasonray.evaluation.agreement import Agreement, agreement
from reasonray.store import format_1
from reasonray.store.manifests import FORMAT, Stage

VALIDATION = "validation"  # the name of that set, and of its stage
BASE = ".base"  # ends the name of a stage that scores the model before its warm start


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
    too_long: int = 0  # tasks whose prompt filled the context, so that they could not be answered
    breakdown: dict[str, Accuracy] = {}  # by the values of the column that the environment names
    measures: dict[str, Measure] = {}

    @property
    def truncated(self) -> float:
        return self.outcomes[Outcome.TRUNCATED] / sum(self.outcomes.values())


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
    agreement: Agreement | None = None  # of the role that judged answers, with what is known to be right or wrong
    counts: dict[str, int] = {}
    scores: str | None  # the job's key for the task set that it scores
    before_warm_start: bool = False

    @model_validator(mode="before")
    @classmethod
    def _complete_stored(cls, fields: dict[str, Any]) -> dict[str, Any]:
        if isinstance(fields, dict) and "scores" not in fields:
            return {"scores": None} | format_1.purpose_of(str(fields.get("name"))) | fields
        return fields

    @property
    def evaluates(self) -> bool:
        return self.scores is not None


class RoundSummary(BaseModel):
    round: int
    eval: dict[str, Score]
    validation: Score | None
    examples: int  # kept in this round
    policies: dict[str, Policy]
    stages: list[StageSummary]
    before_warm_start: bool = False

    @property
    def when(self) -> str:
        return "before the warm start" if self.before_warm_start else f"in round {self.round}"

    def stage_of(self, name: str) -> str:
        """The stage that scored a set."""
        return scoring_stage(eval_stage(name) if name in self.eval else name, self.before_warm_start)

    @property
    def scores(self) -> dict[str, Score]:
        return ({VALIDATION: self.validation} if self.validation else {}) | self.eval

    @property
    def seconds(self) -> float:
        return sum(stage.seconds for stage in self.stages)


class Summary(BaseModel):
    format: int = FORMAT
    finished: bool = False
    best_round: int = 0
    chosen_by: Literal["validation", "training"] = "validation"  # the tasks behind each `validation` score
    base: RoundSummary | None = None  # the model before its warm start; round 0 lists its stages
    rounds: list[RoundSummary] = []

    def add(self, result: RoundSummary) -> None:
        """The best round is the earliest with the top validation score. A run of format 1 may have none."""
        if self.base and not self.rounds:
            result.stages = self.base.stages + result.stages
            self.base.stages = []
        self.rounds.append(result)
        if not result.validation or self._beats(result, self.rounds[self.best_round]):
            self.best_round = result.round

    @property
    def results(self) -> list[RoundSummary]:
        """Every model that was scored, in order."""
        return [self.base, *self.rounds] if self.base else self.rounds

    @property
    def start(self) -> RoundSummary:
        """The model before this run trained it."""
        return self.results[0]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def helped(self) -> bool | None:
        """Whether a round beat the start on validation. None if nothing shows either way."""
        if not self.rounds or self.rounds[-1] is self.start or not self.start.validation:
            return None
        if not self.base and self.best_round == 0 and any(stage.loss is not None for stage in self.start.stages):
            return None  # a warm start of format 1, before which nothing was measured
        return self._beats(self.rounds[self.best_round], self.start)

    @property
    def best(self) -> RoundSummary:
        """Whose weights to use."""
        return self.start if self.helped is False else self.rounds[self.best_round]

    @property
    def latest_best(self) -> RoundSummary:
        """The most trained of the rounds that validation cannot tell from the best."""
        best = self.rounds[self.best_round]
        if self.format == 1 or not best.validation:
            return best
        top = _rank(best.validation)
        return [result for result in self.rounds if result.validation and _rank(result.validation) >= top][-1]

    @property
    def judged(self) -> RoundSummary:
        """The round to set against the start: the best, or the last where the best is the start itself."""
        best = self.rounds[self.best_round]
        return self.rounds[-1] if best is self.start else best

    @property
    def graded(self) -> bool:
        """Whether rewards say more than right or wrong."""
        return any(_is_graded(score) for result in self.results for score in result.scores.values())

    def _beats(self, ours: RoundSummary, theirs: RoundSummary) -> bool:
        assert ours.validation and theirs.validation
        if self.format == 1:  # its early stop and its PPO have built on this order
            return _rank(ours.validation)[::-1] > _rank(theirs.validation)[::-1]
        if ours.policies == theirs.policies:  # the same weights may score higher by the luck of sampling
            return False
        # An answer that was never graded might have been right, so fewer errors are no gain.
        doubt = max(0.0, _error_share(theirs.validation) - _error_share(ours.validation))
        return _rank(ours.validation) > _rank(theirs.validation, doubt)


def _rank(score: Score, plus: float = 0) -> tuple[float, float]:
    """Where a reward is only 0 or 1, its mean is the accuracy."""
    return round(score.reward + plus, 9), round(score.accuracy + plus, 9)  # sums differ in their last digits


def _error_share(score: Score) -> float:
    return score.outcomes.get(Outcome.ERROR, 0) / sum(score.outcomes.values())


def _is_graded(score: Score) -> bool:
    return abs(score.reward - score.accuracy) > 1e-9


def scoring_stage(name: str, before_warm_start: bool) -> str:
    return name + BASE if before_warm_start else name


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
        agreement=agreement(stage.tally.confusion) if stage.tally.confusion.n else None,
        scores=stage.scores,
        before_warm_start=stage.before_warm_start,
        outcomes=_all_outcomes(stage.tally),
        loss=sum(losses) / len(losses) if losses else None,
    )


def _all_outcomes(tally: Tally) -> dict[Outcome, int]:
    return {outcome: tally.count(outcome) for outcome in Outcome if outcome not in (Outcome.UNKNOWN, Outcome.UNGRADED)}
