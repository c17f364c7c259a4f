"""Counts over episodes. They add up from tasks to chunks to stages, and are all that the driver sees of a stage."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import AliasChoices, BaseModel, Field

from reasonray.core.records import Outcome


class Counts(BaseModel):
    """Numbers that add up field by field."""

    def __add__(self, other: Self) -> Self:
        return type(self)(**{name: value + getattr(other, name) for name, value in self})


class Part(Counts):
    """How some episodes did, or some tasks under one way of answering."""

    n: int = 0
    correct: float = 0
    prompt_tokens: float = 0
    completion_tokens: float = 0


class Mean(Counts):
    """A figure's sum over the episodes that have it."""

    n: int = 0
    total: float = 0


class Confusion(Counts):
    """A model's judgements of answers, set against the truth. Positive means that an answer is right."""

    tp: int = 0
    tn: int = 0
    fp: int = 0
    fn: int = 0
    unparsed: int = 0  # judgements that could not be read; each is also among the false ones

    @classmethod
    def of(cls, truth: bool, judged: bool | None) -> Self:
        """The counts of one judgement, which is None if it could not be read."""
        agrees = judged == truth
        return cls(
            tp=int(truth and agrees),
            tn=int(not truth and agrees),
            fp=int(not truth and not agrees),
            fn=int(truth and not agrees),
            unparsed=int(judged is None),
        )

    @property
    def n(self) -> int:
        return self.tp + self.tn + self.fp + self.fn


class StepCounts(Counts):
    """What the driver needs to know of a step of PPO or group RL. Other stages leave it empty."""

    tokens: int = 0  # that were sampled. In a select stage, those of all groups, whether or not they gave examples
    surprisal: float = 0  # their negated log-probabilities
    squared_rewards: float = 0
    mastered: list[tuple[str, float]] = []  # each task whose episodes all succeeded, and their mean reward
    solved_in: list[tuple[str, str]] = []  # each task with a successful episode, and the file that has it
    groups: int = 0  # of first attempts
    uniform: int = 0  # of those, the ones whose rewards were all equal
    helped: int = 0  # and the ones for which help found a mixed group


class Tally(BaseModel):
    """Counts over one task, a chunk or a whole stage."""

    tasks: int = 0
    unlabelled: int = 0  # tasks whose answer nobody knows, so that no episode of theirs can be correct
    solved: int = 0  # tasks with a successful episode, or in a select stage with an example
    rescued: int = 0  # of those, the ones that had none in the stages that this builds on
    outcomes: dict[Outcome, int] = {}
    reward: float = 0  # the sum
    metrics: dict[str, Mean] = {}  # of the verdicts, by name
    right_when_cut: int = 0
    duplicates: int = 0  # episodes that repeat an earlier one of their task word for word
    prompt_tokens: int = 0
    completion_tokens: int = 0
    examples: int = 0
    overlong: int = 0  # examples that were dropped for their length
    skipped: int = 0  # tasks whose program was not run, since it crashes its worker
    seconds: float = 0  # the stage's running time when this was counted
    failure: str = ""  # one episode that was not correct, to show the user
    error: str = ""  # one that ended in an error
    labels: dict[str, Part] = {}  # episodes, by their label
    measures: dict[str, Part] = {}  # tasks, by way of answering
    roles: dict[str, Part] = {}  # episodes and asides, by role
    counts: dict[str, int] = {}  # whatever the method counts
    sources: dict[str, "Tally"] = {}  # by name, where the tasks are of a set that mixes several
    step: StepCounts = Field(default_factory=StepCounts)
    # Of whichever role judged answers whose truth is known. The second name is that of format 1.
    confusion: Confusion = Field(default=Confusion(), validation_alias=AliasChoices("confusion", "verdicts"))
    judge_confusion: Confusion = Confusion()  # of the verdicts that the environment's judges gave

    @property
    def episodes(self) -> int:
        return sum(self.outcomes.values())

    @property
    def judged(self) -> int:
        """The episodes that accuracy and mean reward are taken over. Never 0, so that it can divide."""
        return max(1, self.episodes - self.count(Outcome.UNKNOWN))

    @property
    def mean_reward(self) -> float:
        """An error scores 0, unless that would raise the mean. Then errors are left out."""
        if self.reward < 0:
            return self.reward / max(1, self.judged - self.count(Outcome.ERROR))
        return self.reward / self.judged

    @property
    def mean_metrics(self) -> dict[str, float]:
        return {name: mean.total / mean.n for name, mean in sorted(self.metrics.items())}

    def count(self, outcome: Outcome) -> int:
        return self.outcomes.get(outcome, 0)

    def __add__(self, other: Self) -> "Tally":
        total = {name: _add(value, getattr(other, name)) for name, value in self}
        total["seconds"] = max(self.seconds, other.seconds)  # chunks run at the same time
        return Tally.model_construct(**total)


def _add(first: Any, second: Any) -> Any:
    """Numbers are summed, mappings are summed key by key, and of two texts the first stands."""
    if isinstance(first, str):
        return first or second
    if isinstance(first, Mapping):
        total = dict(first)
        for key, value in second.items():
            total[key] = total[key] + value if key in total else value
        return total
    return first + second
