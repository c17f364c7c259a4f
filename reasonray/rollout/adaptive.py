"""Adaptive sampling: a chunk's samples are dealt in waves, to the tasks that still lack accepted answers."""

from collections.abc import Awaitable, Callable

from reasonray.core.records import Episode, Outcome
from reasonray.rollout.group import Group

MAX_MULTIPLE = 4  # of `sampling.samples` for one task, so that a hopeless one does not take all that is left

PlayGroups = Callable[[list[Group]], Awaitable[list[list[Episode]]]]  # runs the stage's program on each group


async def in_waves(groups: list[Group], play: PlayGroups, enough: int) -> list[list[Episode]]:
    """Each group's episodes, played until it has `enough` accepted ones, or the chunk's samples are spent.

    A wave is dealt only when the last has ended, so the result does not depend on timing.
    """
    samples_per_task = groups[0].samples
    max_per_task = MAX_MULTIPLE * samples_per_task
    remaining = samples_per_task * len(groups)
    played: dict[Group, list[Episode]] = {group: [] for group in groups}
    dealt = dict.fromkeys(groups, 0)

    def num_accepted(group: Group) -> int:
        return sum(group.accepts(episode, played[group]) for episode in played[group])

    def needs_more(group: Group) -> bool:
        had_error = any(episode.outcome == Outcome.ERROR for episode in played[group])
        return num_accepted(group) < enough and dealt[group] < max_per_task and not had_error

    while True:
        neediest_first = sorted(filter(needs_more, groups), key=num_accepted)
        wave = neediest_first[:remaining]
        if not wave:
            return list(played.values())

        even_share = remaining // len(wave)
        for group in wave:
            wanted = dealt[group] or enough  # doubling keeps the waves few
            group.samples = min(wanted, even_share, max_per_task - dealt[group])
            group.first_sample = max((episode.sample + 1 for episode in played[group]), default=0)
        for group, episodes in zip(wave, await play(wave), strict=True):
            played[group] += episodes
            dealt[group] += group.samples
            remaining -= group.samples
