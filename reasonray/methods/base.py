"""The contract between a method and the run: what a method must do, what it may declare, and what it is given."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Protocol

from reasonray.config.schema import Job
from reasonray.config.training import SeriesName
from reasonray.core.records import GENERATOR, Episode, Example
from reasonray.methods.ppo import rewarded
from reasonray.rollout import Group
from reasonray.store.manifests import Stage

# Both run in rollout workers, once for each task, so they must be top-level functions, or the method's own.
Program = Callable[[Group], Awaitable[list[Episode]]]  # plays a task, and returns the episodes to store
Builder = Callable[[Group], list[Example]]  # makes training examples of a task's stored episodes


class Round(Protocol):
    """One round's stages. Each is done once: calling it again, as a resumed run does, returns its result."""

    number: int

    async def explore(
        self,
        name: str,
        program: Program,
        *,
        over: Sequence[Stage] = (),
        roles: Sequence[str] | None = None,
        assisted: bool = False,
        recalls: bool = False,
    ) -> Stage:
        """Play `program` on each of the round's tasks, and store the episodes that it returns.

        The episodes of the stages in `over` are the group's `earlier`. `roles` are those that the program
        plays; by default, all of the method's. An `assisted` stage's successes are not shown as accuracy.
        If it `recalls`, the episodes that it stored in earlier rounds are the group's `recalled`.
        """

    async def train(self, role: str, build: Builder, *stages: Stage) -> None:
        """Train a role on the examples that `build` makes of those stages' episodes. Later stages use the result."""

    async def reinforce(
        self,
        role: str,
        program: Program,
        build: Builder,
        others: Sequence[str] = (),
        *,
        series: SeriesName = "ppo",
        help: Program | None = None,
    ) -> None:
        """The job's `ppo` or `grpo` steps: play `program`, and update the role on the examples that `build` makes.

        PPO takes `SegmentedExample`s, and group RL those of `group.weighted_example`. The `others` take part, and are
        not trained. `help` builds on `program`'s episodes, in a step that leaves a task unsolved.
        """


@dataclass(frozen=True)
class Procedure:
    """Another way to answer an eval set. Its group's `earlier` are the plain answers, and it calls `measure`."""

    program: Program
    roles: Sequence[str] = (GENERATOR,)
    votes: bool = False  # it takes the commonest of several varied answers, so the environment must give answers
    picks: bool = False  # it takes one of several varied answers in some other way
    needs_gold: bool = False  # it acts on the answer or the solution, so `solve` cannot use it


class Method(ABC):
    """A way to improve a model with its own verified work. Only `round` has no default.

    A method knows nothing of Ray, torch or files. The keys under `method` in a job are its constructor's arguments.
    """

    # The roles that take part. Each has its own adapter, and its own prompt under `roles` in the job.
    roles: Sequence[str] = (GENERATOR,)
    # The roles that begin from the generator's warm start, instead of from the job's model.
    warm_roles: Sequence[str] = ()
    # The roles that `eval_program` plays.
    eval_roles: Sequence[str] = (GENERATOR,)
    # More ways to answer the eval sets, by the names that `evaluation.procedures` takes.
    eval_procedures: Mapping[str, Procedure] = MappingProxyType({})
    # `patience`, for a job that names validation tasks and sets none.
    default_patience: int | None = None
    # The rounds that `patience` never cuts.
    min_rounds: int = 0
    # The steps of training for which a small set of its examples is repeated, if it needs more than the usual 24.
    wanted_steps: int | None = None
    # Whether it calls `group.guidance`. A job whose environment has none is then refused before it starts.
    needs_guidance: bool = False
    # Whether one of its `Way`s is `executed`. A run then tests the sandbox before it starts.
    runs_programs: bool = False
    # Whether the generator learns the answers of `roles.teacher`. The verdict then sets the two side by side.
    scores_teacher: bool = False

    @cached_property
    def trains(self) -> Sequence[str]:
        """The roles that `round` trains. By default, all."""
        return self.roles

    @abstractmethod
    async def round(self, r: Round) -> None:
        """One round: explore, and train on what was found. It runs on the driver, and needs no code to resume."""

    async def eval_program(self, group: Group) -> list[Episode]:
        """Answer a validation or eval task. By default, with the generator's plain attempts."""
        return await group.play_samples()

    async def ppo_round(self, r: Round) -> None:
        """The round that a job's `ppo` adds. By default it rewards the generator's answers as it would be scored."""
        await r.reinforce(GENERATOR, self.eval_program, rewarded)

    def configure(self, job: Job, guides: bool) -> Job:
        """A copy of the job with this method's defaults. Only the keys that the job leaves unset are taken from it.

        `guides` says whether the environment has guidance for the tasks. Raise `UserError` to refuse the job.
        """
        return job
