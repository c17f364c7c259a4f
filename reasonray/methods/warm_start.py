"""Supervised training on given solutions, before round 0 is evaluated."""

from reasonray.core.records import GENERATOR, Episode, Example, Outcome, Task
from reasonray.methods.base import Round
from reasonray.rollout import Group
from reasonray.tasks.read import replies


def demonstration(task: Task) -> list[str]:
    """The replies that a task's row supplies: `actions`, a `response`, or its worked solution."""
    if any(given := replies(task)):
        return given
    return [task.solution] if task.solution else []


async def demonstrate(group: Group) -> list[Episode]:
    return [await group.play(script=demonstration(group.task))]


def as_given(group: Group) -> list[Example]:
    # Whatever their grade: the user chose them.
    return [group.example(episode) for episode in group.earlier if episode.outcome != Outcome.ERROR]


async def warm_start(r: Round) -> None:
    await r.train(GENERATOR, as_given, await r.explore("demonstrate", demonstrate, roles=()))
