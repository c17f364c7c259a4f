"""Carries out chunk orders. Episodes go from here to the store; only their counts go back."""

import asyncio
import functools
import time
from collections import Counter
from collections.abc import Mapping

from reasonray.config import plugins
from reasonray.config.shipping import unpack_plugin
from reasonray.core.errors import UserError
from reasonray.core.records import GENERATOR, Episode, Example, Outcome
from reasonray.core.requests import Completion, Request
from reasonray.envs.runtime.worker import Move, Reply
from reasonray.rollout.adaptive import in_waves
from reasonray.rollout.batcher import Batcher
from reasonray.rollout.group import Group
from reasonray.rollout.pairs import with_rejected
from reasonray.rollout.requests import ChunkRequest, Generate, Play, Services, Setup
from reasonray.rollout.secrecy import Secrecy
from reasonray.store import tables
from reasonray.store.files import Store
from reasonray.store.manifests import Part, Tally
from reasonray.store.weights import trained_by_method
from reasonray.tasks.prompt import Prompt


class RolloutWorker:
    def __init__(self, setup: Setup) -> None:
        self._setup, self._store = setup, Store(setup.job.output, setup.job.limits.wait_seconds)
        self._prompt = functools.cache(lambda role: Prompt(role, setup.job.role(role)))
        self._trained = functools.cache(trained_by_method)
        self._secrecy = Secrecy(setup.job)
        # Imports a user's file, whose functions the orders name.
        plugins.build("method", unpack_plugin(setup.job.method, setup.sources["method"]))

    async def run(self, order: ChunkRequest, engines: Mapping[str, Generate], env: Play | None) -> Tally:
        """`engines` are by role. A select stage needs neither them nor an environment."""
        groups = await self._groups(order, engines, env)
        file = order.stage.file(order.chunk)
        if order.stage.kind == "select":
            examples, tally = self._select(order, groups)
            tally.tasks, tally.seconds = len(groups), time.time() - order.started
            await asyncio.to_thread(tables.write_examples, self._store, file, examples, tally)
            return tally

        # Only first attempts are adaptive: a later stage builds on however many those were.
        if order.sampling.enough and order.policies and not order.earlier:
            played = await in_waves(groups, functools.partial(_play, order), order.sampling.enough)
        else:
            played = await _play(order, groups)
        episodes = [episode for group in played for episode in group]
        if len({episode.episode_id for episode in episodes}) < len(episodes):
            raise UserError(f"method: stage '{order.stage.name}' plays one role and `sample` twice on a task")
        tally = count(groups, played)
        tally.seconds = time.time() - order.started
        if not order.trial:
            await asyncio.to_thread(tables.write_episodes, self._store, file, episodes, tally)
        return tally

    async def _groups(self, order: ChunkRequest, engines: Mapping[str, Generate], env: Play | None) -> list[Group]:
        async def sample(key: tuple[str, Request], seeds: list[int]) -> list[Completion]:
            return await engines[key[0]](key[1], seeds)

        async def play(_: None, moves: list[Move]) -> list[Reply]:
            assert env
            return [self._secrecy.clean(reply) for reply in await env(moves)]

        earlier: dict[str, list[Episode]] = {task.id: [] for task in order.tasks}
        for file in order.earlier:
            for episode in await asyncio.to_thread(tables.read_episodes, self._store, file):
                if episode.task_id in earlier:  # the search for a crashing task plays a part of a chunk
                    earlier[episode.task_id].append(episode)
        # An environment worker serves one call at a time anyway, and a call costs more than most moves.
        act = functools.partial(Batcher(play, one_at_a_time=True), None)
        services = Services(self._setup, order, self._prompt, Batcher(sample), act, self._trained)
        return [Group(task, earlier[task.id], services) for task in order.tasks]

    def _select(self, order: ChunkRequest, groups: list[Group]) -> tuple[list[Example], Tally]:
        (role,), job = order.policies, self._setup.job
        length, kept, overlong = job.train.max_length or self._setup.models[role].context, list[Example](), 0
        for group in groups:
            built = order.work(group)
            fitting = [example for example in built if len(example.input_ids) <= length]
            overlong += len(built) - len(fitting)
            paired = job.objective(role, order.stage.round) == "dpo" and not any(e.segments for e in built)
            kept += with_rejected(group, fitting, length) if paired else fitting
        return kept, _reported(groups) + Tally(examples=len(kept), overlong=overlong)


async def _play(order: ChunkRequest, groups: list[Group]) -> list[list[Episode]]:
    running = [asyncio.ensure_future(_play_task(order, group)) for group in groups]
    try:
        return await asyncio.gather(*running)
    finally:
        for task in running:
            task.cancel()


async def _play_task(order: ChunkRequest, group: Group) -> list[Episode]:
    if not (order.earlier and group.task.id in order.set_aside):
        return await order.work(group)
    # What a later stage does with a task is not known, so one error stands for it all.
    group.reported.skipped = 1
    return [await group.play(next(iter(order.policies), GENERATOR), parent=next(iter(group.earlier), None))]


def count(groups: list[Group], played: list[list[Episode]]) -> Tally:
    everything = [episode for own in played for episode in own]
    played = [[episode for episode in own if episode.outcome != Outcome.UNGRADED] for own in played]
    episodes = [episode for own in played for episode in own]

    def first(*outcomes: Outcome) -> str:
        for episode in episodes:
            if episode.outcome in outcomes:
                said = f" said {_tail(episode.text, 200)!r}" if episode.turns else ""
                return f"task '{episode.task_id}'{said} ({episode.outcome}): {_tail(episode.feedback, 2000)}"
        return ""

    return _reported(groups) + Tally(
        tasks=len(groups),
        solved=sum(map(_solve, played)),
        rescued=sum(_solve(own) for g, own in zip(groups, played, strict=True) if g.earlier and not _solve(g.earlier)),
        labels=_parts(episodes, "label"),
        roles=_parts(everything, "role"),
        outcomes=Counter(episode.outcome for episode in episodes),
        reward=sum(episode.reward for episode in episodes),
        right_when_cut=sum(episode.right_when_cut for episode in episodes),
        duplicates=sum(len(own) - len({episode.text for episode in own}) for own in played),
        prompt_tokens=sum(episode.prompt_tokens for episode in everything),
        completion_tokens=sum(episode.completion_tokens for episode in everything),
        failure=first(*set(Outcome) - {Outcome.CORRECT}),
        error=first(Outcome.ERROR),
    )


def _parts(episodes: list[Episode], field: str) -> dict[str, Part]:
    alike: dict[str, list[Episode]] = {}
    for episode in episodes:
        alike.setdefault(getattr(episode, field), []).append(episode)
    return {
        name: Part(
            n=len(same),
            correct=sum(episode.outcome == Outcome.CORRECT for episode in same),
            prompt_tokens=sum(episode.prompt_tokens for episode in same),
            completion_tokens=sum(episode.completion_tokens for episode in same),
        )
        for name, same in alike.items()
        if name
    }


def _solve(episodes: list[Episode]) -> bool:
    return any(episode.outcome == Outcome.CORRECT for episode in episodes)


def _reported(groups: list[Group]) -> Tally:
    reports = [group.reported for group in groups]
    return sum((own for own in reports if own.counts or own.measures or own.verdicts or own.skipped), Tally())


def _tail(text: str, limit: int) -> str:
    return text.strip() if len(text) <= limit else f"...{text[-limit:].rstrip()}"
