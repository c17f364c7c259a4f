"""The records of `summary.json`, and the choice of the best round. All of it derives from what the stages committed."""

from typing import Any, Literal, Self

from pydantic import BaseModel, computed_field, model_validator

from reasonray.core.intervals import wilson
from reasonray.core.records import VALIDATION_KEY, Outcome, Policy, eval_key
from reasonray.core.tally import Part, Tally
from reasonray.evaluation.agreement import Agreement, agreement
from reasonray.evaluation.collapse import CommonestAnswer
from reasonray.evaluation.generation import Generation
from reasonray.evaluation.steps import StepSummary
from reasonray.store import format_1
from reasonray.store.manifests import FORMAT, Stage

VALIDATION = "validation"  # the name of that set, and of its stage
BASE = ".base"  # ends the name of a stage that scores the model before its warm start


class Accuracy(BaseModel):
    """A share of right answers, with its 95% interval."""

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
    """A round's result on one task set."""

    reward: float
    accuracy_with_cut_off: float  # counting truncated answers whose text so far was right
    outcomes: dict[Outcome, int]
    too_long: int = 0  # tasks whose prompt filled the context, so that they could not be answered
    breakdown: dict[str, Accuracy] = {}  # by the values of the column that the environment names
    fields: dict[str, Accuracy] = {}  # where answers have fields; `reward` is then the share of them that are right
    measures: dict[str, Measure] = {}
    metrics: dict[str, float] = {}  # the means of the verdicts' named figures, such as each reward function's score
    sources: dict[str, "Score"] = {}  # by name, where the set mixes several

    @property
    def has_accuracy(self) -> bool:
        """Whether the rewards say which answers are right. If not, only their mean is shown."""
        return Outcome.SCORED not in self.outcomes

    @property
    def truncated(self) -> float:
        return self.outcomes[Outcome.TRUNCATED] / sum(self.outcomes.values())


class Side(Accuracy):
    """How one model did on a set, and the tokens that it took for a task."""

    has_accuracy: bool
    reward: float
    prompt_tokens: float
    completion_tokens: float


class SideBySide(BaseModel):
    base: Side  # before this run trained it
    student: Side | None  # in the round that the run is judged by; None until it has been trained
    teacher: Side

    @property
    def by_name(self) -> dict[str, Side]:
        return {name: side for name, side in self if side}


class StageSummary(BaseModel):
    name: str
    role: str | None = None  # as in its `Stage`
    seconds: float
    prompt_tokens: int
    completion_tokens: int
    outcomes: dict[Outcome, int]
    tasks: int
    unlabelled: int = 0  # tasks whose answer nobody knows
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
    judge_agreement: Agreement | None = None  # of the environment's judges, with the rows' labels or answers
    counts: dict[str, int] = {}
    scores: str | None  # the job's key for the task set that it scores
    before_warm_start: bool = False
    reward: float | None = None  # the mean over an explore stage's episodes
    metrics: dict[str, float] = {}
    sources: dict[str, "StageSummary"] = {}  # by name, where its training tasks mix several

    @model_validator(mode="before")
    @classmethod
    def _complete_stored(cls, fields: dict[str, Any]) -> dict[str, Any]:
        if isinstance(fields, dict) and "scores" not in fields:
            return {"scores": None} | format_1.purpose_of(str(fields.get("name"))) | fields
        return fields

    @property
    def evaluates(self) -> bool:
        return self.scores is not None

    @property
    def episodes(self) -> int:
        return sum(self.outcomes.values())

    @property
    def has_accuracy(self) -> bool:
        return Outcome.SCORED not in self.outcomes and not self.unlabelled

    def share(self, outcome: Outcome) -> float:
        return self.outcomes[outcome] / self.episodes


class RoundSummary(BaseModel):
    round: int
    eval: dict[str, Score]
    validation: Score | None
    examples: int  # kept in this round
    policies: dict[str, Policy]
    stages: list[StageSummary]
    steps: list[StepSummary] = []  # of PPO or group RL
    commonest_answer: CommonestAnswer | None = None  # to different training tasks, where those have no answers
    before_warm_start: bool = False

    @property
    def collapse(self) -> str | None:
        """In words, if its model gives one answer to every task. Such a round is never the best."""
        if self.commonest_answer and self.commonest_answer.is_collapse:
            return f"after round {self.round}, {self.commonest_answer}"
        return None

    @property
    def when(self) -> str:
        return "before the warm start" if self.before_warm_start else f"in round {self.round}"

    @property
    def scores(self) -> dict[str, Score]:
        """By the set's name, with validation first."""
        if self.validation:
            return {VALIDATION: self.validation, **self.eval}
        return dict(self.eval)

    def score_of(self, name: str, source: str | None = None) -> Score:
        """On a set, or on the tasks that one source gave to validation."""
        if source is None:
            return self.scores[name]
        assert self.validation
        return self.validation.sources[source]

    @property
    def seconds(self) -> float:
        return sum(stage.seconds for stage in self.stages)


class Summary(BaseModel):
    format: int = FORMAT
    finished: bool = False
    collapse: str | None = None  # what showed that the policy had collapsed, which ended the run
    best_round: int = 0
    chosen_by: Literal["validation", "training"] = "validation"  # the tasks behind each `validation` score
    base: RoundSummary | None = None  # the model before its warm start; round 0 lists its stages
    rounds: list[RoundSummary] = []
    side_by_side: dict[str, SideBySide] = {}  # by the set's name, where the job has a teacher
    generation: Generation | None = None  # in place of all the above, in a run of `generate`

    def add(self, result: RoundSummary) -> None:
        """The best round is the earliest with the top validation score. A run of format 1 may have none."""
        if self.base and not self.rounds:
            result.stages = self.base.stages + result.stages
            self.base.stages = []
        self.rounds.append(result)
        if result.collapse:
            return
        if not result.validation or self._beats(result, self.rounds[self.best_round]):
            self.best_round = result.round

    def stage_of(self, result: RoundSummary, name: str, source: str | None = None) -> StageSummary:
        """The stage that scored a set, or a source of the validation set, for one of the results."""
        key = eval_key(name) if name in result.eval and source is None else VALIDATION_KEY
        listed_in = self.rounds[0] if result.before_warm_start and self.rounds else result
        # Any later stage with the same purpose tried another way of answering, or scored the teacher.
        return next(
            stage
            for stage in listed_in.stages
            if stage.scores == key and stage.before_warm_start == result.before_warm_start
        )

    def is_trained_on(self, name: str) -> bool:
        """Whether a scored set consists of training tasks, as validation does where there were too few to hold out."""
        return name == VALIDATION and self.chosen_by == "training"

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
        if not self.rounds or self.rounds[-1] is self.start:
            return None
        if not self.start.validation:
            return False if self.rounds[self.best_round] is self.start else None
        if not self.base and self.best_round == 0 and any(stage.loss is not None for stage in self.start.stages):
            return None  # a warm start of format 1, before which nothing was measured
        return self._beats(self.rounds[self.best_round], self.start)

    @property
    def best(self) -> RoundSummary:
        """The result whose weights to use."""
        return self.start if self.helped is False else self.rounds[self.best_round]

    @property
    def latest_best(self) -> RoundSummary:
        """The most trained of the rounds that validation cannot tell from the best."""
        best = self.rounds[self.best_round]
        if self.format == 1 or not best.validation:
            return best
        top = _rank(best.validation)
        tied = [result for result in self.rounds if result.validation and _rank(result.validation) >= top]
        return tied[-1]

    @property
    def judged(self) -> RoundSummary:
        """The round to set against the start: the best, or the last where the best is the start itself."""
        best = self.rounds[self.best_round]
        return self.rounds[-1] if best is self.start else best

    @property
    def graded(self) -> bool:
        """Whether rewards say more than right or wrong."""
        return any(_is_graded(score) for result in self.results for score in result.scores.values())

    def is_graded(self, name: str, source: str | None = None) -> bool:
        """As `graded`, for one set or source. Another may have another environment."""
        return any(_is_graded(result.score_of(name, source)) for result in self.results)

    @property
    def sources(self) -> list[str]:
        """The names of those that the validation tasks mix."""
        return list(self.start.validation.sources) if self.rounds and self.start.validation else []

    def _beats(self, challenger: RoundSummary, incumbent: RoundSummary) -> bool:
        assert challenger.validation and incumbent.validation
        if self.format == 1:  # it ranks by accuracy first, and its early stop and its PPO have built on that
            return _rank(challenger.validation)[::-1] > _rank(incumbent.validation)[::-1]
        if challenger.policies == incumbent.policies:  # the same weights may score higher by the luck of sampling
            return False
        # An answer that was never graded might have been right, so fewer errors are no gain.
        fewer_errors = max(0.0, _error_share(incumbent.validation) - _error_share(challenger.validation))
        return _rank(challenger.validation) > _rank(incumbent.validation, bonus=fewer_errors)


def _rank(score: Score, bonus: float = 0) -> tuple[float, float]:
    """A sort key: the mean reward, and then the accuracy. The two are equal where a reward is only 0 or 1."""
    return round(score.reward + bonus, 9), round(score.accuracy + bonus, 9)  # sums differ in their last digits


def _error_share(score: Score) -> float:
    return score.outcomes.get(Outcome.ERROR, 0) / sum(score.outcomes.values())


def _is_graded(score: Score) -> bool:
    return not score.has_accuracy or abs(score.reward - score.accuracy) > 1e-9


def scoring_stage(name: str, before_warm_start: bool) -> str:
    return name + BASE if before_warm_start else name


def score(tally: Tally) -> Score:
    correct = tally.count(Outcome.CORRECT)
    return Score.of(
        correct / tally.judged,
        tally.tasks,
        reward=tally.mean_reward,
        metrics=tally.mean_metrics,
        accuracy_with_cut_off=(correct + tally.right_when_cut) / tally.judged,
        outcomes=_all_outcomes(tally),
        measures=measures(tally),
        sources={name: score(own) for name, own in sorted(tally.sources.items())},
    )


def measures(tally: Tally) -> dict[str, Measure]:
    found = {}
    for name, part in tally.measures.items():
        cost = {"prompt_tokens": round(part.prompt_tokens), "completion_tokens": round(part.completion_tokens)}
        found[name] = Measure.of(part.correct / part.n, part.n, **cost)
    return found


def summarise(stage: Stage) -> StageSummary:
    losses = stage.training.losses if stage.training else []
    copied_from_tally = set(StageSummary.model_fields) - {"outcomes", "rescued", "reward", "metrics", "sources"}
    sources = {}
    if not stage.evaluates:  # or its score has them
        for name, own in sorted(stage.tally.sources.items()):
            sources[name] = summarise(stage.model_copy(update={"name": name, "tally": own}))
    return StageSummary(
        **stage.tally.model_dump(include=copied_from_tally),
        rescued=stage.tally.rescued if stage.over else None,
        name=stage.name,
        role=stage.role,
        assisted=stage.assisted,
        agreement=agreement(stage.tally.confusion) if stage.tally.confusion.n else None,
        judge_agreement=agreement(stage.tally.judge_confusion) if stage.tally.judge_confusion.n else None,
        scores=stage.scores,
        before_warm_start=stage.before_warm_start,
        outcomes=_all_outcomes(stage.tally),
        reward=stage.tally.mean_reward if stage.tally.episodes else None,
        metrics=stage.tally.mean_metrics,
        loss=sum(losses) / len(losses) if losses else None,
        sources=sources,
    )


def _all_outcomes(tally: Tally) -> dict[Outcome, int]:
    """The usual outcomes, even with a count of 0, and the others where they occur."""
    unusual = (Outcome.SCORED, Outcome.AGREED, Outcome.DISSENTED, Outcome.UNKNOWN, Outcome.UNGRADED)
    return {outcome: tally.count(outcome) for outcome in Outcome if outcome not in unusual or tally.count(outcome)}
