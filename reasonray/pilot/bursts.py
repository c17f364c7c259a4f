"""Short stages of known shape, from whose times the engines' pace is found."""

import asyncio
import itertools
import math
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from rich.console import Console

from reasonray.core.records import Episode, Message, Policy, Task
from reasonray.driver.chunks import StageInputs
from reasonray.driver.display import Display
from reasonray.driver.exploring import explore
from reasonray.driver.run import Run
from reasonray.pilot.pace import Capacity, Pace, Timed, Work
from reasonray.rollout import Brief, Group
from reasonray.store import tables
from reasonray.store.manifests import Stage

BURST = "burst"  # the series of these stages, which lie in round 0 beside the small run's
FIRST_TOKENS = 12  # the length of the first burst's reply, and the least of a later one's
ROW_SECONDS = 1.5  # a burst's replies are as long as one row writes in this time
ENOUGH_SECONDS = 3  # a burst that takes so long is made no wider
GROWTH = 8  # each burst has so many times the rows of the one before


class Bursts:
    """Plays bursts on some tasks. `capacity` tells which engines are there at the moment."""

    def __init__(self, run: Run, role: str, tasks: list[Task], capacity: Callable[[], Awaitable[Capacity]]) -> None:
        self._run = replace(run, display=Display(None, Console(quiet=True)))
        self._role = role
        self._tasks = tasks
        self._capacity = capacity
        self._numbers = itertools.count(1)

    async def wake(self, policy: Policy, role: str | None = None) -> float:
        """The seconds until a first reply, which include starting the engines or loading the weights."""
        burst = await self._burst(policy, tasks=1, samples=1, tokens=2, role=role)
        return burst.seconds

    async def pace(self, policy: Policy, max_rows: int) -> Pace:
        """One row shows the price of a step, many rows that of a token, and replies of one token that of a prompt."""
        sampling = self._run.prepared.job.sampling
        alone = await self._burst(policy, tasks=1, samples=1, tokens=min(FIRST_TOKENS, sampling.max_tokens))
        tokens = math.ceil(ROW_SECONDS * alone.work.longest / alone.seconds)
        tokens = min(max(tokens, FIRST_TOKENS), sampling.max_tokens)
        long_replies = await self._widening_bursts(policy, max_rows, sampling.samples, tokens)
        prompts_alone = await self._widening_bursts(policy, max_rows, samples=1, tokens=1)
        return Pace.fit([alone, *long_replies, *prompts_alone])

    async def _widening_bursts(self, policy: Policy, max_rows: int, samples: int, tokens: int) -> list[Timed]:
        """Bursts of ever more rows, until one has `max_rows` or takes long enough."""
        bursts = []
        rows = 1
        while rows < max_rows:
            rows = min(GROWTH * rows, max_rows)
            tasks = min(len(self._tasks), math.ceil(rows / samples))
            burst = await self._burst(policy, tasks, math.ceil(rows / tasks), tokens)
            bursts.append(burst)
            if burst.seconds > ENOUGH_SECONDS:
                break
        return bursts

    async def _burst(self, policy: Policy, tasks: int, samples: int, tokens: int, role: str | None = None) -> Timed:
        role = role or self._role
        number = next(self._numbers)
        run = self._run
        sampling = run.job.sampling.model_copy(update={"samples": samples, "max_tokens": tokens, "enough": None})
        stage = Stage(round=0, name=f"{BURST}-{number}", kind="explore", series=BURST)
        inputs = StageInputs(self._tasks[:tasks], {role: policy}, sampling)
        stage = await explore(run, stage, partial(_play, role, number, tokens), inputs)
        episodes = list(tables.read_stage(run.store, stage))
        return Timed(Work.of(episodes), await self._capacity(), stage.tally.seconds)


async def _play(role: str, number: int, tokens: int, group: Group) -> list[Episode]:
    group.sampling = group.sampling.model_copy(update={"max_tokens": tokens})  # whatever the task's source sets
    opening = await group.problem()
    if opening:  # a numbered question is in no engine's cache, now or when the small run asks it
        opening = [*opening[:-1], Message(role="user", content=f"{number}. {opening[-1]['content']}")]
    brief = Brief(opening=opening or None)
    return await asyncio.gather(*(group.play(role, sample=sample, brief=brief) for sample in range(group.samples)))
