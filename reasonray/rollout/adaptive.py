"""Adaptive sampling: a chunk's samples are dealt in waves, to the tasks that still lack accepted answers."""

from collections.abc import Awaitable, Callable

from reasonray.core.records import Episode, Outcome
from reasonray.rollout.group import Group

MOST = 4  # times `sampling.samples` for one task, so that a hopeless one does not take all that is left


async def in_waves(
    groups: list[Group], play: Callable[[list[Group]], Awaitable[list[list[Episode]]]], enough: int
) -> list[list[Episode]]:
    """A wave is dealt only when the last has ended, so the result does not depend on timing."""
    samples = groups[0].samples
    played: dict[Group, list[Episode]] = {group: [] for group in groups}
    dealt, left = dict.fromkeys(groups, 0), samples * len(groups)
    while True:
        accepted = {group: sum(map(group.accepts, played[group])) for group in groups}
        lacking = [
            group
            for group in sorted(groups, key=accepted.__getitem__)
            if accepted[group] < enough
            and dealt[group] < MOST * samples
            and not any(episode.outcome == Outcome.ERROR for episode in played[group])
        ][:left]
        if not lacking:
            return list(played.values())
        for group in lacking:
            # Doubling keeps the waves few.
            group.samples = min(dealt[group] or enough, left // len(lacking), MOST * samples - dealt[group])
            group.first_sample = max((episode.sample + 1 for episode in played[group]), default=0)
        for group, episodes in zip(lacking, await play(lacking), strict=True):
            played[group] += episodes
            dealt[group] += group.samples
            left -= group.samples
