"""Carries out chunk requests. Episodes go from here to the store; only their counts go back to the driver."""

import asyncio
import functools
import time
from bdb import BdbQuit
from collections.abc import Awaitable, Collection, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from reasonray.config import plugins
from reasonray.config.shipping import unpack_plugin
from reasonray.config.task_sources import for_source, sampling_for
from reasonray.core.concurrency import together
from reasonray.core.errors import MethodFailed, RunError, UserError, describe, is_from_users_file
from reasonray.core.records import GENERATOR, Episode, Example
from reasonray.core.requests import Completion, Request
from reasonray.core.tally import Tally
from reasonray.envs.runtime.worker import Move, Reply
from reasonray.rollout.adaptive import in_waves
from reasonray.rollout.batcher import Batcher
from reasonray.rollout.counting import count_episodes, count_examples_by_source, count_step, reported_by
from reasonray.rollout.group import Group
from reasonray.rollout.journal import CallJournal
from reasonray.rollout.pairs import with_rejected
from reasonray.rollout.pieces import pieces
from reasonray.rollout.ranking import with_truncated_last
from reasonray.rollout.requests import ChunkRequest, Generate, Play, Services, Setup
from reasonray.rollout.secrecy import Secrecy
from reasonray.store import tables
from reasonray.store.files import Store
from reasonray.store.weights import trained_by_method
from reasonray.tasks.prompt import Prompt

T = TypeVar("T")


class RolloutWorker:
    def __init__(self, setup: Setup) -> None:
        job = setup.job
        self._setup = setup
        self._store = Store(job.output, job.limits.wait_seconds)
        self._prompt = functools.cache(functools.partial(Prompt.of, job))
        self._trained = functools.cache(trained_by_method)
        self._secrecy = Secrecy(job)
        # Imports a user's file, whose functions the requests name.
        plugins.build("method", unpack_plugin(job.method, setup.sources["method"]))

    async def run(self, request: ChunkRequest, engines: Mapping[str, Generate], env: Play | None) -> Tally:
        """`engines` are by role. A select stage needs neither them nor an environment."""
        earlier = await self._read_by_task(request, request.earlier)
        # Users delete old episodes.
        still_there = [file for file in request.recalled if await asyncio.to_thread(self._store.exists, file)]
        recalled = await self._read_by_task(request, still_there)
        journal = CallJournal(self._store, self._setup, request)
        await journal.open()
        services = self._services(request, engines, env, journal)
        groups = [Group(task, earlier[task.id], services[task.source], recalled[task.id]) for task in request.tasks]
        try:
            if request.stage.kind == "select":
                return await self._select(request, groups)
            return await self._explore(request, groups, journal)
        except (UserError, RunError, BdbQuit):
            raise
        except Exception as error:
            if not is_from_users_file(error):
                raise
            raise MethodFailed(describe(error)) from error

    async def _explore(self, request: ChunkRequest, groups: list[Group], journal: CallJournal) -> Tally:
        # Only first attempts are adaptive: a later stage builds on however many those were.
        players = request.policies.keys() - self._setup.judges
        if request.sampling.enough and players and not request.earlier:
            played = await in_waves(groups, functools.partial(_play_groups, request), request.sampling.enough)
        else:
            played = await _play_groups(request, groups)
        played = [with_truncated_last(episodes) for episodes in played]
        episodes = [episode for group in played for episode in group]
        if len({episode.episode_id for episode in episodes}) < len(episodes):
            raise UserError(
                f"method: stage '{request.stage.name}' plays one role and `sample` twice on a task; "
                "give each of its `group.play` calls another `sample`"
            )
        tally = count_episodes(groups, played)
        tally.seconds = time.time() - request.started
        file = request.stage.file(request.chunk)
        if request.stage.series:
            tally.step = count_step(played, file)
        if not request.trial:
            await asyncio.to_thread(tables.write_episodes, self._store, file, episodes, tally)
            if not tally.error:  # or the chunk may be played again
                await journal.discard()
        return tally

    async def _select(self, request: ChunkRequest, groups: list[Group]) -> Tally:
        (role,) = request.policies
        job = self._setup.job
        max_length = job.train.max_length or self._setup.models[role].context
        paired = job.objective(role, request.stage.round) == "dpo" and not request.stage.series
        discount = job.ppo.gamma if job.ppo else 1.0
        kept: list[Example] = []
        overlong = 0
        for group in groups:
            built = _checked(request, request.work(group), Example)
            fitting: list[Example] = []
            for example in built:
                sequences = [example] if paired else pieces(example, discount)
                if all(len(side.input_ids) <= max_length for sequence in sequences for side in sequence.sides):
                    fitting += [sequence for sequence in sequences if any(sequence.loss_mask)]
                else:  # all of them, or an unfinished conversation would pass for an accepted one
                    overlong += len(sequences)
            kept += with_rejected(group, fitting, max_length) if paired else fitting
        seconds = time.time() - request.started
        tally = reported_by(groups) + Tally(tasks=len(groups), examples=len(kept), overlong=overlong, seconds=seconds)
        tally.solved = len({example.task_id for example in kept})
        tally.sources = count_examples_by_source(groups, kept)
        await asyncio.to_thread(tables.write_examples, self._store, request.stage.file(request.chunk), kept, tally)
        return tally

    async def _read_by_task(self, request: ChunkRequest, files: list[str]) -> dict[str, list[Episode]]:
        """By task id, the episodes of the chunk's tasks. The files may hold those of others too."""
        by_task: dict[str, list[Episode]] = {task.id: [] for task in request.tasks}
        for file in files:
            for episode in await asyncio.to_thread(tables.read_episodes, self._store, file):
                if episode.task_id in by_task:
                    by_task[episode.task_id].append(episode)
        return by_task

    def _services(
        self, request: ChunkRequest, engines: Mapping[str, Generate], env: Play | None, journal: CallJournal
    ) -> dict[str | None, Services]:
        """By source. All of them batch their requests together."""

        async def sample_together(key: tuple[str, Request], seeds: list[int]) -> list[Completion]:
            role, engine_request = key
            return await engines[role](engine_request, seeds)

        batched_sample = Batcher(sample_together)

        async def sample(key: tuple[str, Request], seed: int) -> Completion:
            role, engine_request = key
            if journal.keeps(role):
                return await journal.sample(role, engines[role], engine_request, seed)
            return await batched_sample(key, seed)

        async def play(_: None, moves: list[Move]) -> list[Reply]:
            assert env
            return [self._secrecy.clean(reply) for reply in await env(moves)]

        async def recall(task_id: str) -> list[Episode]:
            file = request.solved_in.get(task_id)
            if file is None or not await asyncio.to_thread(self._store.exists, file):  # users delete old episodes
                return []
            return await asyncio.to_thread(tables.read_episodes, self._store, file, task_id)

        # An environment worker serves one call at a time anyway, and a call costs more than most moves.
        batched_play = Batcher(play, one_at_a_time=True)
        openings: dict[str, asyncio.Future[Reply]] = {}  # by task id

        def act(move: Move) -> Awaitable[Reply]:
            task = move.task
            if not (move.is_opening and task.source in self._setup.opened_alike):
                return batched_play(None, move)
            if task.id not in openings:
                openings[task.id] = asyncio.ensure_future(batched_play(None, move))
            return asyncio.shield(openings[task.id])  # a method may cancel one of the episodes

        job = self._setup.job
        services = {}
        for source in {task.source for task in request.tasks}:
            setup = replace(self._setup, job=for_source(job, source))
            own_request = replace(request, sampling=sampling_for(job, source, request.sampling))
            prompt = functools.partial(self._prompt, source)
            services[source] = Services(setup, own_request, prompt, sample, act, self._trained, recall)
        return services


async def _play_groups(request: ChunkRequest, groups: list[Group]) -> list[list[Episode]]:
    return await together(_play_group(request, group) for group in groups)


async def _play_group(request: ChunkRequest, group: Group) -> list[Episode]:
    if not (request.earlier and group.task.id in request.set_aside):
        return _checked(request, await request.work(group), Episode) + group.scorer.take_judgements()
    # What a later stage does with a task is not known, so one error stands for it all.
    group.report().skipped = 1
    role = next(iter(request.policies), GENERATOR)
    return [await group.play(role, parent=next(iter(group.earlier), None))]


def _checked(request: ChunkRequest, returned: Any, record: type[T]) -> list[T]:
    """What a method's function returned, if that is a list of such records."""
    if isinstance(returned, Collection) and all(isinstance(item, record) for item in returned):
        return list(returned)
    raise UserError(
        f"method: the function of stage '{request.stage.name}' must return a list of {record.__name__}s, "
        f"and returned {returned!r:.80}"
    )
