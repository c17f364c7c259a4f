"""What the trainer is asked to do, what it reports, and how it fails. Importing this needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from reasonray.config.schema import Job
from reasonray.config.training import Ppo, Train
from reasonray.core.errors import RunError
from reasonray.core.records import Policy
from reasonray.models.find import Weights

# What a worker is doing. Only `computing` has a steady pulse: the others wait for downloads and storage.
Phase = Literal["loading", "computing", "storing"]


class Diverged(RunError):
    """The loss or its gradient is not finite."""


class AllReduceFailed(RunError):
    """The training workers cannot reach one another."""


class PassTooLarge(Exception):
    """Sharded workers ran out of memory, and must all start again with smaller forward passes."""

    def __init__(self, tokens: int) -> None:
        super().__init__(tokens)
        self.tokens = tokens  # the size of forward pass to try next


@dataclass(frozen=True)
class Sft:
    """Supervised fine-tuning: raise the likelihood of the tokens under each example's loss mask."""


@dataclass(frozen=True)
class Dpo:
    """Direct preference optimisation on pairs, with the request's `start` as the reference model."""

    beta: float


@dataclass(frozen=True)
class PpoStep:
    """One pass of PPO over segmented examples. The KL penalty is for leaving the request's `start`."""

    settings: Ppo

    @property
    def learning_rates(self) -> list[float]:
        return [self.settings.learning_rate, self.settings.critic_learning_rate]

    def at(self, learning_rates: Sequence[float]) -> "PpoStep":
        actor, critic = learning_rates
        return PpoStep(self.settings.model_copy(update={"learning_rate": actor, "critic_learning_rate": critic}))


@dataclass(frozen=True)
class GrpoStep:
    """One update of group RL, on examples that have an `advantage` and the sampler's `logprobs`."""

    learning_rate: float
    sampled_tokens: int  # the loss is a mean over these, which include those of groups that gave no examples

    @property
    def learning_rates(self) -> list[float]:
        return [self.learning_rate]

    def at(self, learning_rates: Sequence[float]) -> "GrpoStep":
        (rate,) = learning_rates
        return GrpoStep(rate, self.sampled_tokens)


Objective = Sft | Dpo | PpoStep | GrpoStep


@dataclass(frozen=True)
class SeriesStep:
    """A request's place in a series, through which one learner keeps its weights and its optimiser.

    A learner that has just started finds its way here from the series' checkpoint, so the request can be repeated.
    """

    series: str  # names the checkpoint
    number: int  # counted from 1, over all of the series' rounds
    after: int  # the last step that had examples, or 0
    unsaved: tuple["TrainRequest", ...] = ()  # the steps since the last checkpoint
    ends_round: bool = False  # so it takes a checkpoint, whatever the time
    probed: bool = True  # its adapter gets a probe, which is too slow for every step


@dataclass(frozen=True)
class TrainRequest:
    """One training stage: which examples to train on, from which weights, and where to store the result."""

    weights: Weights  # of the role, before any full fine-tuning
    files: list[str]  # Parquet files of examples, in the run folder
    start: Policy  # in a series, what its first step began from
    output: str  # the new adapter's or model's folder, in the run folder
    settings: Train  # its `objective` and `beta` are not read: the field below decides the loss
    seed: int
    objective: Objective = Sft()
    step: SeriesStep | None = None
    wanted_steps: int | None = None  # for `plan.default_epochs`

    @property
    def checkpoint(self) -> str:
        """Where this stage, or its series, keeps its training state in the run folder."""
        name = self.step.series if self.step else self.output.replace("/", "-")
        return f"checkpoints/{name}.pt"

    @property
    def trained_policy(self) -> Policy:
        """The policy that exists once this request is done."""
        if self.settings.full:
            return Policy(base=self.output)
        return Policy(base=self.start.base, adapter=self.output)


@dataclass(frozen=True)
class TrainProgress:
    """Reported after each optimiser step."""

    step: int  # counted from 1
    steps: int
    loss: float
    saved: bool = False  # a checkpoint holds this step


def supervised_objective(job: Job, role: str, round_number: int) -> Sft | Dpo:
    """The objective with which a job trains a role on the examples of a round."""
    if job.objective(role, round_number) == "dpo":
        return Dpo(job.train.beta)
    return Sft()
