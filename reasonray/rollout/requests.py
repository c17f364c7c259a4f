"""What a rollout worker is given: once for the run, and with each chunk."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from reasonray.config.schema import Job, Sampling
from reasonray.core.records import Episode, Policy, Task
from reasonray.core.requests import Completion, Request
from reasonray.envs.runtime.worker import Move, Reply
from reasonray.models.find import Model
from reasonray.store.manifests import Stage
from reasonray.tasks.prompt import Prompt

Generate = Callable[[Request, list[int]], Awaitable[list[Completion]]]  # an engine: one completion for each seed
Play = Callable[[list[Move]], Awaitable[list[Reply]]]  # an environment worker: one reply for each move


@dataclass(frozen=True)
class Setup:
    """What stays the same for a whole run."""

    job: Job
    models: dict[str, Model]  # by role
    sources: dict[str, bytes]  # of plug-in files, by their keys in the job
    judges: tuple[str, ...] = ()  # the roles that the environment asks in the scoring step
    # By `Chat.rendering`, the generator with another renderer, for the warm start's chats that need one.
    chat_models: dict[str, Model] = field(default_factory=dict)
    opened_alike: frozenset[str] = frozenset()  # the sources whose tasks have one opening for all their episodes


@dataclass(frozen=True)
class ChunkRequest:
    """Run `work` on each task's group, and commit the results as one file."""

    stage: Stage
    chunk: int
    tasks: list[Task]
    work: Callable[..., Any]  # a method's `Program` in an explore stage, and its `Builder` in a select stage
    earlier: list[str]  # the episode files of these tasks that `work` builds on
    policies: dict[str, Policy]  # of the roles that take part
    sampling: Sampling
    started: float  # when the stage would have begun, had it never been interrupted
    recalled: Sequence[str] = ()  # episode files of the same stage in earlier rounds, which may hold these tasks
    solved_in: Mapping[str, str] = field(default_factory=dict)  # by task id, an episode file with an earlier success
    set_aside: frozenset[str] = frozenset()  # tasks that crash their worker, recorded as errors instead of played
    trial: bool = False  # commit nothing


@dataclass(frozen=True)
class Services:
    """What a chunk's groups of one source share. The job, the sampling and the prompts are as that source sets them."""

    setup: Setup
    request: ChunkRequest
    prompt: Callable[[str], Prompt]  # a role's wording
    sample: Callable[[tuple[str, Request], int], Awaitable[Completion]]  # for a role, a request and a seed
    act: Callable[[Move], Awaitable[Reply]]  # ask the environment
    trained: Callable[[Policy], bool]  # whether a method trained it, in this run or another
    recall: Callable[[str], Awaitable[list[Episode]]]  # a task's episodes in the file that `solved_in` names for it
