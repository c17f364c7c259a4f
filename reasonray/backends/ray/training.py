"""Sees a training request through: finds it GPUs, and starts it again from its checkpoint when workers are lost."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

import ray

from reasonray.backends.faults import Cause, Failed, give_up
from reasonray.backends.ray import nodes
from reasonray.backends.ray.train_group import WorkerGroup
from reasonray.backends.ray.train_mailbox import FILES_PER_BLOCK, read_examples
from reasonray.backends.ray.train_messages import GroupSpec
from reasonray.backends.trainer_memory import with_micro_batch
from reasonray.config.pools import Limits
from reasonray.core.errors import RunError, UserError
from reasonray.core.records import TrainResult
from reasonray.driver.observations import WorkerReport
from reasonray.driver.resources import PoolPlan
from reasonray.models.find import Weights
from reasonray.training.requests import PassTooLarge, TrainProgress, TrainRequest

log = logging.getLogger(__name__)

GRACE_SECONDS = 20  # with the fewest workers placed, how long to wait for the rest


class _MoreGpus(Exception):
    """Leave at this checkpoint, and come back with more workers."""


class Training:
    """Sizes each worker group itself: Ray Train's elastic mode counts the engines' GPUs as free, and waits for ever."""

    def __init__(
        self,
        spec: GroupSpec,
        limits: Limits,
        data_cpus: float,
        on_retry: Callable[[Cause], None],
        on_wait: Callable[[PoolPlan, float], None],
        show_waiting: Callable[[str], None],
    ) -> None:
        """`on_wait` hears how long the workers have lacked nodes, and may raise."""
        self.gpus_per_worker = spec.plan.gpus  # less beside a sleeping engine
        self.reports: list[WorkerReport] = []  # after the last request
        self._spec = spec
        self._plan = spec.plan
        self._limits = limits
        self._data_cpus = data_cpus
        self._on_retry = on_retry
        self._on_wait = partial(on_wait, spec.plan)
        self._show_waiting = show_waiting
        self._micro_batch_tokens: dict[Weights, int] = {}  # what each model last trained with, perhaps after halving
        self._group: WorkerGroup | None = None
        self._placement_groups: list[Any] = []  # one for each worker that is wanted; they also cue the autoscaler

    def start_early(self) -> None:
        self._group = WorkerGroup(self._spec, self._limits, self._show_waiting)

    async def settle(self) -> None:
        """Wait for a group that was started early."""
        if self._group:
            await self._group.wait_until_ready(self._on_wait)

    async def train(
        self,
        request: TrainRequest,
        report: Callable[[TrainProgress], None],
        before_retry: Callable[[], Awaitable[None]],
    ) -> TrainResult:
        failures = 0  # since the last checkpoint

        def on_step(progress: TrainProgress) -> None:
            nonlocal failures
            report(progress)
            assert self._group
            # Only once the workers run, or these could take their GPUs.
            self._request_gpus(self._plan.max_replicas - self._group.workers)
            if progress.saved:
                failures = 0
                if self._count_placed() and progress.step < progress.steps:
                    raise _MoreGpus

        if request.step and not request.step.unsaved and self._count_placed():  # the step before took a checkpoint
            await self._leave_for_more_gpus()
        try:
            while True:
                try:
                    return await self._attempt(request, on_step)
                except _MoreGpus:
                    await self._leave_for_more_gpus()
                except PassTooLarge as error:
                    log.warning("out of memory; restarting from the checkpoint with passes of %d tokens", error.tokens)
                    self._micro_batch_tokens[request.weights] = error.tokens
                except Failed as failure:
                    log.warning("training failed (%s)", failure.cause, exc_info=failure.__cause__)
                    self._on_retry(failure.cause)
                    if failure.cause != "node":
                        failures += 1
                    if failures > self._limits.retries:
                        raise give_up("training", failure, "train.micro_batch_tokens") from None
                await self._close_group(wait=False)
                await before_retry()
        finally:
            if not request.step:  # a series goes on asking for the workers that it lacks
                self._withdraw_requests()

    async def close(self, *, wait: bool) -> None:
        self._withdraw_requests()
        await self._close_group(wait=wait)

    async def _leave_for_more_gpus(self) -> None:
        log.info("more GPUs have arrived; restarting from the checkpoint")
        if group := self._group:
            await self._close_group(wait=False)
            # Its workers hold their GPUs for one more step, and the next group must count those too.
            await asyncio.wait([group.ended], timeout=self._limits.stall_seconds)

    async def _close_group(self, *, wait: bool) -> None:
        group = self._group
        self._group = None
        if group:
            await group.close(wait=wait)

    async def _attempt(self, request: TrainRequest, report: Callable[[TrainProgress], None]) -> TrainResult:
        group = await self._running_group()
        if tokens := self._micro_batch_tokens.get(request.weights):
            request = with_micro_batch(request, tokens)
        store = self._spec.shared.store
        nodes_before = nodes.live_nodes()
        # Workers read a few files themselves in less time than a Ray Data job takes to start.
        is_small = request.step or (group.workers == 1 and len(request.files) <= FILES_PER_BLOCK)
        read = None if is_small else partial(read_examples, store, request.files, self._data_cpus)
        try:
            result = await group.train(request, read, report, self._on_wait)
        except _MoreGpus:
            raise
        except (UserError, RunError, PassTooLarge):
            group.kill()
            raise
        except Exception as error:
            group.kill()
            await asyncio.to_thread(store.exists, "")  # returns once storage is back
            lost = await asyncio.gather(*map(nodes.node_is_lost, group.nodes or nodes_before))
            raise Failed("node" if any(lost) else "crash", error) from error
        self._micro_batch_tokens[request.weights] = result.micro_batch_tokens
        self.reports = group.reports
        return result

    async def _running_group(self) -> WorkerGroup:
        if self._group and not self._group.alive:
            await self._close_group(wait=False)
        if not self._group:
            plan = replace(self._plan, max_replicas=await self._wait_for_gpus(), gpus=self.gpus_per_worker)
            self._group = WorkerGroup(replace(self._spec, plan=plan), self._limits, self._show_waiting)
        return self._group

    async def _wait_for_gpus(self) -> int:
        """Returns how many workers can start: all of them, or at least the fewest once the rest are overdue."""
        plan = self._plan
        if not plan.gpus:
            return plan.max_replicas
        self._request_gpus(plan.max_replicas)
        began = time.monotonic()
        had_enough_at = None
        while True:
            placed = self._count_placed()
            if placed >= plan.max_replicas:
                break
            if placed < plan.min_replicas:
                self._on_wait(time.monotonic() - began)
            elif had_enough_at is None:
                had_enough_at = time.monotonic()
            elif time.monotonic() - had_enough_at > GRACE_SECONDS:
                break
            await asyncio.sleep(0.2)
        self._withdraw_requests()
        return placed

    def _request_gpus(self, workers: int) -> None:
        while len(self._placement_groups) < workers:
            bundle = nodes.bundle(self._plan, self.gpus_per_worker)
            self._placement_groups.append(ray.util.placement_group([bundle]))

    def _count_placed(self) -> int:
        states = [ray.util.placement_group_table(group)["state"] for group in self._placement_groups]
        return states.count("CREATED")

    def _withdraw_requests(self) -> None:
        while self._placement_groups:
            ray.util.remove_placement_group(self._placement_groups.pop())
