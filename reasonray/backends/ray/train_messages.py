"""What the driver and the training workers send one another, besides the trainer's own requests and results."""

from dataclasses import dataclass
from typing import Any

from reasonray.backends.ray.actors import SharedStore
from reasonray.driver.resources import PoolPlan
from reasonray.models.find import Weights
from reasonray.models.memory import Shape
from reasonray.training.requests import Phase


@dataclass(frozen=True)
class GroupSpec:
    """What a group of training workers is started from."""

    shared: SharedStore
    plan: PoolPlan  # its `max_replicas` is the number of workers
    cpus: float  # for each worker, if it has no GPU
    preload: Weights | None  # the frozen base that the first request is likely to need
    shapes: dict[Weights, Shape | None]  # to size forward passes by
    follows_engines: bool  # on the same GPUs, whose memory may be slow to come back


@dataclass(frozen=True)
class WorkerStarted:
    node: str
    actor: Any


@dataclass(frozen=True)
class Heartbeat:
    rank: int
    phase: Phase
