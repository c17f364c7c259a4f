"""Adopting a strategy for every task, once it has proved better than the way in which the model answers by itself.

The strategy rung sees only failures. So on its own it would leave the model its old way on each task that this solves
by luck, and the model would learn a mixture that is worse than the strategy alone.
"""

from dataclasses import replace

from reasonray.core.intervals import wilson
from reasonray.core.records import Episode, Outcome
from reasonray.core.tally import Tally
from reasonray.methods.ladder.rungs import SOLVED_BY
from reasonray.methods.smart import Smart
from reasonray.rollout import Group

ADOPTION = "adoption"  # its stage
# The standard errors by which a strategy must lead. One is enough, since it was tried on the harder tasks.
MARGIN = 1.0
MIN_TRIES = 8


def worth_adopting(attempts: Tally, rung: Tally) -> str | None:
    """The strategy, if any, that is right more often on the unsolved tasks than first attempts are on all."""
    at_least = {
        name: wilson(rung.counts.get(SOLVED_BY.format(strategy=name), 0) / tries.n, tries.n, MARGIN)[0]
        for name, tries in rung.labels.items()
        if tries.n >= MIN_TRIES
    }
    accuracy = attempts.count(Outcome.CORRECT) / attempts.judged
    better = [name for name in sorted(at_least) if at_least[name] > accuracy]
    return max(better, key=at_least.__getitem__, default=None)


async def adopt(strategy: str, smart: Smart, group: Group) -> list[Episode]:
    """Try the strategy until it has solved the task, with as many tries as the first attempts had."""
    first = group.earlier[0]
    tries: list[Episode] = []

    def is_settled(episode: Episode) -> bool:
        if episode.outcome == Outcome.ERROR or not episode.played:  # more tries would only repeat the fault
            return True
        return episode.label == strategy and group.accepts(episode) and smart.followed(episode)

    while len(tries) < group.samples and not any(map(is_settled, [*group.earlier, *tries])):
        episode = await smart.play(group, len(tries), [strategy], show_examples=True)
        tries.append(replace(episode, parent_id=first.episode_id))
    return tries
