"""Guided-ReST (Moon et al. 2025): steer each failure along a known solution until it succeeds, and train on all."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, count

from reasonray.core.records import GENERATOR, HINTED, Episode, Example
from reasonray.methods.base import Round
from reasonray.methods.rest import attempt
from reasonray.methods.retry import failed, first_attempt
from reasonray.methods.retry.reflection import HINT_WORDS, mentions
from reasonray.rollout import Brief, Group


class Guided:
    roles = (GENERATOR,)
    needs_guidance = True

    async def round(self, r: Round) -> None:
        tries = await r.explore("attempt", attempt)
        guided = await r.explore("guide", guide, over=[tries], assisted=True)
        await r.train(GENERATOR, unaware, tries, guided)


async def guide(group: Group, episodes: Sequence[Episode] | None = None) -> list[Episode]:
    async def steer(first: Episode) -> list[Episode]:
        tries = [first]
        for depth in count(1):
            if not (failed(group, tries[-1:]) and (guidance := await group.guidance(tries[-1], depth))):
                break
            sample = (depth - 1) * len(group.earlier) + first.sample
            tries.append(await group.play(sample=sample, parent=tries[-1], brief=Brief(guidance=guidance)))
        group.count("failures")
        group.count(f"solved at depth {len(tries) - 1}" if group.select(tries[-1:]) else "still unsolved")
        return tries[1:]

    return list(chain(*await asyncio.gather(*map(steer, failed(group, episodes or group.earlier)))))


def unaware(group: Group, episodes: Sequence[Episode] | None = None) -> list[Example]:
    """The successes that do not speak of a hint, since the trained model will get none."""
    right = [episode for episode in (group.earlier if episodes is None else episodes) if group.select([episode])]
    kept = [e for e in right if not (e.label == HINTED and _tells(e, first_attempt(group, e)))]
    group.count("guided successes left out for mentioning the hint", len(right) - len(kept))
    return [group.example(episode) for episode in group.select(kept)]


def _tells(episode: Episode, first: Episode) -> bool:
    return mentions(HINT_WORDS, replace(episode, turns=[turn for turn in episode.turns if turn not in first.turns]), [])
