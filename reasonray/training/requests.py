"""What the trainer is asked to do, and what it reports. Importing this needs no torch."""

from dataclasses import dataclass
from typing import Literal

from reasonray.config.schema import Ppo, Train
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
        self.tokens = tokens  # to try next


@dataclass(frozen=True)
class TrainRequest:
    weights: Weights  # of the role, before any full fine-tuning
    files: list[str]  # Parquet files of examples, in the run folder
    start: Policy
    output: str  # the new adapter's or model's folder, in the run folder
    settings: Train
    seed: int
    ppo: Ppo | None = None  # one step of it; `start` is then the policy that all steps began from
    after: str | None = None  # the checkpoint of the step before

    @property
    def checkpoint(self) -> str:
        return f"checkpoints/{self.output.replace('/', '-')}.pt"


@dataclass(frozen=True)
class TrainProgress:
    step: int
    steps: int
    loss: float
    saved: bool = False  # a checkpoint holds this step
