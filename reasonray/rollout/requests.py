"""What a rollout worker is given."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from reasonray.config.schema import Job, Sampling
from reasonray.core.records import Policy, Task
from reasonray.core.requests import Completion, Request
from reasonray.envs.runtime.worker import Move, Reply
from reasonray.models.find import Model
from reasonray.store.manifests import Stage
from reasonray.tasks.prompt import Prompt

Generate = Callable[[Request, list[int]], Awaitable[list[Completion]]]
Play = Callable[[list[Move]], Awaitable[list[Reply]]]


@dataclass(frozen=True)
class Setup:
    """The same for a whole run."""

    job: Job
    models: dict[str, Model]  # by role
    sources: dict[str, bytes]  # of plug-in files, by kind


@dataclass(frozen=True)
class ChunkRequest:
    """Run `work` on each task's group, and commit the results as one file."""

    stage: Stage
    chunk: int
    tasks: list[Task]
    work: Callable[..., Any]
    earlier: list[str]  # the episode files of these tasks that `work` builds on
    policies: dict[str, Policy]  # of the roles that take part
    sampling: Sampling
    started: float  # when the stage would have begun, had it never been interrupted
    set_aside: frozenset[str] = frozenset()  # tasks that crash their worker, recorded as errors instead of played
    trial: bool = False  # commit nothing


@dataclass(frozen=True)
class Services:
    """What the groups of one chunk share."""

    setup: Setup
    order: ChunkRequest
    prompt: Callable[[str], Prompt]
    sample: Callable[[tuple[str, Request], int], Awaitable[Completion]]
    act: Callable[[Move], Awaitable[Reply]]
    trained: Callable[[Policy], bool]  # by a method, in this run or another
