"""SMART (arXiv 2410.16128): the model names a strategy, switches after a failure, and learns to pick well at once.

The first round tries every strategy on every task, so that the model learns them all. In later rounds it chooses one,
and after each failure chooses among those that are left. A success is trained on as if it had been the first choice.
"""

import asyncio
from collections.abc import Sequence
from itertools import count

from pydantic import PositiveInt

from reasonray.core.records import GENERATOR, Episode, Example, Message, Outcome
from reasonray.methods.base import Method, Procedure, Round
from reasonray.methods.retry import as_first_attempts, failed, retry_opening
from reasonray.methods.retry.reflection import AGAIN
from reasonray.methods.smart.strategies import SWITCH, Strategies, built_in
from reasonray.rollout import Brief, Group, Way

STEPS_FOR_A_STRATEGY = 24  # of training; with fewer, a model names one strategy and writes in another


class Smart(Method):
    default_patience = 1
    min_rounds = 2  # the first round has no retries

    def __init__(self, strategies: Strategies | None = None, shots: PositiveInt = 4) -> None:
        listed = strategies or list(built_in().values())
        self._strategies = {strategy.name: strategy for strategy in listed}
        if len(self._strategies) < len(listed):
            raise ValueError("two strategies have the same name")
        self._names = list(self._strategies)
        self._shots = shots
        self.wanted_steps = STEPS_FOR_A_STRATEGY * len(listed)
        self.runs_programs = any(strategy.program for strategy in listed)
        self.eval_procedures = {"strategies": Procedure(self.baselines, needs_gold=True)}

    async def round(self, r: Round) -> None:
        if r.number == 1:
            tries = await r.explore("attempt", self.bootstrap)
            await r.train(GENERATOR, self.accepted, tries)
        else:
            tries = await r.explore("attempt", self.eval_program)
            retries = await r.explore("retry", self.retry, over=[tries])
            await r.train(GENERATOR, self.accepted, tries, retries)

    async def bootstrap(self, group: Group) -> list[Episode]:
        """Every strategy in turn and at least once, each after its own worked examples.

        Samples that do not go round evenly fall to strategies at random, or the model would learn the first listed.
        """
        count = len(self._names)
        end = max(count, group.first_sample + group.samples)
        in_turn = self._names + group.random("strategies").sample(self._names, count) * (end // count)
        names = in_turn[group.first_sample : end]
        return await asyncio.gather(
            *(self.play(group, sample, [name], show_examples=True) for sample, name in enumerate(names))
        )

    async def eval_program(self, group: Group) -> list[Episode]:
        """Attempts in which the model chooses among all the strategies."""
        return await asyncio.gather(*(self.play(group, sample, self._names) for sample in range(group.samples)))

    async def retry(self, group: Group) -> list[Episode]:
        """After each failed attempt, other strategies, until one succeeds or none is left."""
        chains = await asyncio.gather(*(self._switch_until_solved(group, first) for first in group.earlier))
        return [episode for chain in chains for episode in chain]

    async def _switch_until_solved(self, group: Group, first: Episode) -> list[Episode]:
        tries = [first]
        while failed(group, [tries[-1]]):
            untried = self._untried(tries)
            if not untried:
                break
            sample = first.sample * len(self._names) + len(tries)  # distinct for each first attempt and retry
            tries.append(await self.play(group, sample, untried, tries))
        return tries[1:]

    def accepted(self, group: Group, episodes: Sequence[Episode] | None = None) -> list[Example]:
        """Examples of the successes that followed the strategy they named, as first attempts."""
        if episodes is None:
            episodes = group.earlier
        successes = [episode for episode in episodes if group.accepts(episode)]
        faithful = [success for success in successes if self.followed(success)]
        group.count("successes left out for not following their strategy", len(successes) - len(faithful))
        return as_first_attempts(group, faithful)

    async def baselines(self, group: Group) -> list[Episode]:
        """Each fixed strategy, and one more try wherever the gold answer shows that it failed."""
        samples = count()
        fixed = await asyncio.gather(*(self.play(group, next(samples), [name]) for name in self._names))
        played = list(fixed)

        async def retry_if_wrong(row: str, first: Episode, names: list[str]) -> None:
            tries = [first]
            if first.outcome != Outcome.CORRECT and first.played and names:
                second = await self.play(group, next(samples), names, [first])
                tries.append(second)
                played.append(second)
            group.measure(f"{row} (oracle)", tries[-1].outcome == Outcome.CORRECT, tries)

        chosen = group.earlier[0]
        retries = [retry_if_wrong("own choice, then another", chosen, self._untried([chosen]))]
        for name, first in zip(self._names, fixed, strict=True):
            group.measure(name, first.outcome == Outcome.CORRECT, [first])
            retries.append(retry_if_wrong(f"{name}, then the same", first, [name]))
            retries.append(retry_if_wrong(f"{name}, then another", first, self._untried([first])))
        await asyncio.gather(*retries)
        return sorted(played, key=lambda episode: episode.sample)

    async def play(
        self, group: Group, sample: int, names: list[str], tries: Sequence[Episode] = (), *, show_examples: bool = False
    ) -> Episode:
        """One episode, in whichever of these strategies the model names, with any earlier `tries` in view.

        A model that has not been trained is always shown worked examples.
        """
        examples = self._worked_examples(names) if show_examples or not group.trained(GENERATOR) else []
        opening = None
        parent = None
        if tries:
            parent = tries[-1]
            request = AGAIN if parent.label in names else SWITCH
            opening = retry_opening(group, GENERATOR, tries, request, examples=examples)
        return await group.play(sample=sample, parent=parent, brief=Brief(opening, examples, ways=self.ways(names)))

    def _worked_examples(self, names: Sequence[str]) -> list[Message]:
        """Up to `shots` examples of a lone strategy, or one of each where there is a choice.

        A lone strategy's first example stands last, since a small model copies the last one's steps into its answer.
        """
        offered = [self._strategies[name] for name in names]
        shown = list(enumerate(offered))
        if len(offered) == 1:
            shots = min(self._shots, len(offered[0].examples))
            shown = [(number, offered[0]) for number in reversed(range(shots))]
        return [message for number, strategy in shown for message in strategy.worked_example(number)]

    def followed(self, episode: Episode) -> bool:
        """Whether an episode kept to the strategy that is its label. One with no label named none."""
        return not episode.label or self._strategies[episode.label].followed(episode.text)

    def ways(self, names: Sequence[str] = ()) -> list[Way]:
        """These strategies, or by default all, as ways to begin a reply."""
        strategies = [self._strategies[name] for name in names or self._names]
        return [Way(strategy.name, strategy.heading, strategy.program) for strategy in strategies]

    def _untried(self, tries: Sequence[Episode]) -> list[str]:
        tried = {episode.label for episode in tries}
        return [name for name in self._names if name not in tried]
