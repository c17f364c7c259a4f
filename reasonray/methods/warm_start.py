"""Supervised training on given solutions, before round 0 is evaluated."""

from reasonray.core.records import GENERATOR, Episode, Example, Outcome, Task
from reasonray.methods.base import Round
from reasonray.rollout import Group
from reasonray.tasks.chats import Chat
from reasonray.tasks.read import replies


async def warm_start(r: Round) -> None:
    demonstrations = await r.explore("demonstrate", demonstrate, roles=())
    await r.train(GENERATOR, as_given, demonstrations)


async def demonstrate(group: Group) -> list[Episode]:
    """Play the task's own replies through the environment, or take a chat as it is. No model is asked."""
    if isinstance(group.task, Chat):
        return group.transcript().episodes()
    return [await group.play(script=demonstration(group.task))]


def demonstration(task: Task) -> list[str]:
    """The replies that a task's row supplies: `actions`, a `response`, or its worked solution."""
    given = replies(task)
    if any(given):
        return given
    return [task.solution] if task.solution else []


def as_given(group: Group) -> list[Example]:
    """Examples of the demonstrations, whatever their grade: the user chose them."""
    if isinstance(group.task, Chat):
        return [group.transcript().example(group.asides)]
    return [group.example(episode) for episode in group.earlier if episode.outcome != Outcome.ERROR]
