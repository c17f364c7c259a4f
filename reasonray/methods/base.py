from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from reasonray.core.records import GENERATOR, Episode, Example
from reasonray.rollout import Group
from reasonray.store.manifests import Stage

# Both run in rollout workers, once for each task, so they must be top-level functions, or the method's own.
Program = Callable[[Group], Awaitable[list[Episode]]]
Builder = Callable[[Group], list[Example]]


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
    ) -> Stage:
        """Play `program` on each of the round's tasks, and store the episodes that it returns.

        The episodes of the stages in `over` are the group's `earlier`. `roles` are those that the program
        plays; by default, all of the method's. An `assisted` stage's successes are not shown as accuracy.
        """

    async def train(self, role: str, build: Builder, *stages: Stage) -> None:
        """Train a role on the examples that `build` makes of those stages' episodes."""

    async def reinforce(self, role: str, program: Program, build: Builder, others: Sequence[str] = ()) -> None:
        """The job's `ppo` steps: play `program`, and update the role on examples with `segments` and `rewards`.

        The `others` take part, and are not trained.
        """


@dataclass(frozen=True)
class Procedure:
    """Another way to answer an eval set. Its group's `earlier` are the plain answers, and it calls `measure`."""

    program: Program
    roles: Sequence[str] = (GENERATOR,)
    votes: bool = False
    needs_gold: bool = False  # it acts on the answer or the solution, so `solve` cannot use it


class Method(Protocol):
    """docs/extending.md lists what else it may have."""

    roles: tuple[str, ...]

    async def round(self, r: Round) -> None: ...
