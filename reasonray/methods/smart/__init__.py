"""SMART (arXiv 2410.16128): the model names a strategy, switches after a failure, and learns to pick well at once."""

import asyncio
from collections.abc import Sequence
from itertools import chain, count

from pydantic import PositiveInt

from reasonray.core.records import GENERATOR, Episode, Example, Outcome
from reasonray.methods.base import Method, Procedure, Round
from reasonray.methods.retry import as_first_attempts, failed, recall
from reasonray.methods.retry.reflection import AGAIN
from reasonray.methods.smart.strategies import SWITCH, Strategies, built_in
from reasonray.rollout import Brief, Group, Way


class Smart(Method):
    default_patience = 1
    min_rounds = 2  # the first round has no retries

    def __init__(self, strategies: Strategies | None = None, shots: PositiveInt = 4) -> None:
        self._strategies, self._shots = {s.name: s for s in strategies or built_in().values()}, shots
        if strategies and len(strategies) > len(self._strategies):
            raise ValueError("two strategies have the same name")
        self._names = list(self._strategies)
        self.runs_programs = any(strategy.program for strategy in self._strategies.values())
        self.eval_procedures = {"strategies": Procedure(self.baselines, needs_gold=True)}

    async def round(self, r: Round) -> None:
        if r.number == 1:
            await r.train(GENERATOR, self.accepted, await r.explore("attempt", self.bootstrap))
            return
        tries = await r.explore("attempt", self.eval_program)
        await r.train(GENERATOR, self.accepted, tries, await r.explore("retry", self.retry, over=[tries]))

    async def bootstrap(self, group: Group) -> list[Episode]:
        """Every strategy in turn and at least once, each after its own worked examples."""
        n, first = len(self._names), group.first_sample
        names = [self._names[i % n] for i in range(first, max(n, first + group.samples))]
        return await asyncio.gather(*(self.play(group, i, [name], teach=True) for i, name in enumerate(names)))

    async def eval_program(self, group: Group) -> list[Episode]:
        return await asyncio.gather(*(self.play(group, sample, self._names) for sample in range(group.samples)))

    async def retry(self, group: Group) -> list[Episode]:
        async def switch(first: Episode) -> list[Episode]:
            tries = [first]
            while failed(group, tries[-1:]) and (names := self.untried(tries)):
                tries.append(await self.play(group, first.sample * len(self._names) + len(tries), names, tries))
            return tries[1:]

        return list(chain(*await asyncio.gather(*map(switch, group.earlier))))

    def accepted(self, group: Group, episodes: Sequence[Episode] | None = None) -> list[Example]:
        right = [episode for episode in (group.earlier if episodes is None else episodes) if group.accepts(episode)]
        true = list(filter(self.followed, right))
        group.count("successes left out for not following their strategy", len(right) - len(true))
        return as_first_attempts(group, true)

    async def baselines(self, group: Group) -> list[Episode]:
        """Each fixed strategy, and one more try wherever the gold answer shows that it failed."""
        numbers, played = count(), []

        async def refine(row: str, first: Episode, names: list[str]) -> None:
            tries = [first]
            if first.outcome != Outcome.CORRECT and first.played and names:
                tries.append(await self.play(group, next(numbers), names, [first]))
            played.extend(tries[1:])
            group.measure(f"{row} (oracle)", tries[-1].outcome == Outcome.CORRECT, tries)

        played += await asyncio.gather(*(self.play(group, next(numbers), [name]) for name in self._names))
        work = [refine("own choice, then another", group.earlier[0], self.untried(group.earlier[:1]))]
        for name, first in zip(self._names, played, strict=True):
            group.measure(name, first.outcome == Outcome.CORRECT, [first])
            work += [refine(f"{name}, then the same", first, [name])]
            work += [refine(f"{name}, then another", first, self.untried([first]))]
        await asyncio.gather(*work)
        return sorted(played, key=lambda episode: episode.sample)

    def followed(self, episode: Episode) -> bool:
        return not episode.label or self._strategies[episode.label].followed(episode.text)

    def ways(self, names: Sequence[str] = ()) -> list[Way]:
        return [Way(s.name, s.heading, s.program) for s in map(self._strategies.__getitem__, names or self._names)]

    def untried(self, tries: Sequence[Episode]) -> list[str]:
        return [name for name in self._names if all(episode.label != name for episode in tries)]

    async def play(
        self, group: Group, sample: int, names: list[str], tries: Sequence[Episode] = (), *, teach: bool = False
    ) -> Episode:
        """One episode, in whichever of these strategies the model names."""
        offered, examples = [self._strategies[name] for name in names], []
        if teach or not group.trained(GENERATOR):
            shots = min(self._shots, len(offered[0].examples)) if len(offered) == 1 else len(offered)
            examples = [message for i in range(shots) for message in offered[i % len(offered)].shown(i)]
        opening = None
        if tries:
            opening = recall(group, GENERATOR, tries, AGAIN if tries[-1].label in names else SWITCH, examples=examples)
        brief = Brief(opening, examples, ways=self.ways(names))
        return await group.play(sample=sample, parent=tries[-1] if tries else None, brief=brief)
