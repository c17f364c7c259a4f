"""ReST: sample answers, keep the verified ones, and fine-tune on them."""

import asyncio

from reasonray.core.records import GENERATOR, Episode, Example
from reasonray.methods.base import Round
from reasonray.rollout import Group


async def attempt(group: Group) -> list[Episode]:
    return await asyncio.gather(*(group.play(sample=sample) for sample in range(group.samples)))


def accepted(group: Group) -> list[Example]:
    return [group.example(episode) for episode in group.select(group.earlier)]


class Rest:
    roles = (GENERATOR,)

    async def round(self, r: Round) -> None:
        tries = await r.explore("attempt", attempt)
        await r.train(GENERATOR, accepted, tries)
