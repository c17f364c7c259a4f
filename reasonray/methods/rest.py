"""ReST: sample answers, keep the verified ones, and fine-tune on them."""

from reasonray.core.records import GENERATOR, Episode, Example
from reasonray.methods.base import Method, Round
from reasonray.rollout import Group


class Rest(Method):
    async def round(self, r: Round) -> None:
        tries = await r.explore("attempt", attempt)
        await r.train(GENERATOR, accepted, tries)


async def attempt(group: Group) -> list[Episode]:
    """The generator's plain attempts at a task."""
    return await group.play_samples()


def accepted(group: Group) -> list[Example]:
    """The episodes that the job accepts, or where rewards are graded the best ones, as they were played."""
    return [group.example(episode) for episode in group.select_best(group.earlier)]
