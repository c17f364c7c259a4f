"""Adopting a strategy for every task, once it has proved better than the way in which the model answers by itself.

The strategy rung sees only failures. So on its own it would leave the model its old way on each task that this solves
by luck, and the model would learn a mixture that is worse than the strategy alone. Nor can the rung tell which is
better, since its tasks are the harder ones. So its best strategy gets a trial on all tasks, and that decides.
"""

from dataclasses import replace

from reasonray.core.intervals import wilson
from reasonray.core.records import Episode, Outcome
from reasonray.core.tally import Part, Tally
from reasonray.methods.ladder.rungs import SOLVED_BY
from reasonray.methods.smart import Smart
from reasonray.rollout import Group

ADOPTION = "adoption"  # its stage
AT_FIRST_TRY = "tasks that the strategy solved at its first try"
MIN_TRIES = 8  # on the rung, before a strategy gets a trial
# Of the first attempts' accuracy: what a strategy must reach on the rung's harder tasks to get a trial.
PROMISING_SHARE = 0.5
MARGIN = 1.0  # the standard errors by which it must then lead


def worth_a_trial(attempts: Tally, rung: Tally) -> str | None:
    """The rung's best strategy, if it is promising, and is not how the model answers already."""
    rates = {
        name: rung.counts.get(SOLVED_BY.format(strategy=name), 0) / tries.n
        for name, tries in sorted(rung.labels.items())
        if tries.n >= MIN_TRIES
    }
    best = max(rates, key=rates.__getitem__, default=None)
    if best is None or rates[best] <= PROMISING_SHARE * _accuracy(attempts):
        return None
    is_usual = attempts.labels.get(best, Part()).n > attempts.episodes / 2
    return None if is_usual else best


def has_won(attempts: Tally, trial: Tally) -> bool:
    """Whether one try with the strategy is right more often than one first attempt."""
    at_least, _ = wilson(trial.counts.get(AT_FIRST_TRY, 0) / trial.tasks, trial.tasks, MARGIN)
    return at_least > _accuracy(attempts)


def _accuracy(attempts: Tally) -> float:
    return attempts.count(Outcome.CORRECT) / attempts.judged


async def try_everywhere(strategy: str, smart: Smart, group: Group) -> list[Episode]:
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
    if own := [episode for episode in [*group.earlier, *tries] if episode.label == strategy]:
        group.count(AT_FIRST_TRY, own[0].outcome == Outcome.CORRECT and smart.followed(own[0]))
    return tries
