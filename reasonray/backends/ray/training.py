"""Keeps an order training: finds it GPUs, and starts it again from its checkpoint when workers are lost."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

import ray

from reasonray.backends.ray import nodes
from reasonray.backends.ray.faults import Cause, Failed, give_up
from reasonray.backends.ray.fit import Fit, FitSpec, read_examples
from reasonray.config.schema import Limits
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
    """Sizes each fit itself: Ray Train's elastic mode counts the engines' GPUs as free, and waits for ever."""

    def __init__(
        self,
        spec: FitSpec,
        limits: Limits,
        data_cpus: float,
        on_retry: Callable[[Cause], None],
        on_wait: Callable[[PoolPlan, float], None],
        tell: Callable[[str], None],
    ) -> None:
        self._need, self._spec, self._limits, self._data_cpus = spec.need, spec, limits, data_cpus
        self.gpus = spec.need.gpus  # for each worker; less beside a sleeping engine
        self._on_retry, self._on_wait, self._tell = on_retry, on_wait, tell
        self._pass_tokens: dict[Weights, int] = {}  # what each model's last order ended with, perhaps after halving
        self.reports: list[WorkerReport] = []  # after the last order
        self._fit: Fit | None = None
        self._wanted: list[Any] = []  # placement groups, which are also the autoscaler's cue

    def start_early(self) -> None:
        self._fit = Fit(self._spec, self._limits, self._tell)

    async def settle(self) -> None:
        if self._fit:
            await self._fit.ready(partial(self._on_wait, self._need))

    async def train(
        self, order: TrainRequest, report: Callable[[TrainProgress], None], before_retry: Callable[[], Awaitable[None]]
    ) -> TrainResult:
        failures = 0

        def watch(progress: TrainProgress) -> None:
            nonlocal failures
            report(progress)
            assert self._fit
            self._ask_for(self._need.most - self._fit.workers)  # only now, or these could take the workers' GPUs
            if progress.saved:
                failures = 0
                if self._placed and progress.step < progress.steps:
                    raise _MoreGpus

        try:
            while True:
                try:
                    return await self._attempt(order, watch)
                except _MoreGpus:
                    log.info("more GPUs have arrived; restarting from the checkpoint")
                    assert self._fit
                    await self._fit.close(wait=False)
                    # Its workers hold their GPUs for one more step, and the next fit must count those too.
                    await asyncio.wait([self._fit.ended], timeout=self._limits.stall_seconds)
                except PassTooLarge as error:
                    log.warning("out of memory; restarting from the checkpoint with passes of %d tokens", error.tokens)
                    self._pass_tokens[order.weights] = error.tokens
                except Failed as failure:
                    log.warning("training failed (%s)", failure.cause, exc_info=failure.__cause__)
                    self._on_retry(failure.cause)
                    failures += failure.cause != "node"
                    if failures > self._limits.retries:
                        raise give_up("training", failure, "train.micro_batch_tokens") from None
                await self.close(wait=False)
                await before_retry()
        finally:
            self._withdraw()

    async def close(self, *, wait: bool) -> None:
        fit, self._fit = self._fit, None
        if fit:
            await fit.close(wait=wait)

    async def _attempt(self, order: TrainRequest, report: Callable[[TrainProgress], None]) -> TrainResult:
        if self._fit and not self._fit.alive:
            await self.close(wait=False)
        if not self._fit:
            need = replace(self._need, most=await self._secure_gpus(), gpus=self.gpus)
            self._fit = Fit(replace(self._spec, need=need), self._limits, self._tell)
        if tokens := self._pass_tokens.get(order.weights):
            order = replace(order, settings=order.settings.model_copy(update={"micro_batch_tokens": tokens}))
        before = nodes.live_nodes()
        read = partial(read_examples, self._spec.shared.store, order.files, self._data_cpus)
        try:
            result = await self._fit.train(order, read, report, partial(self._on_wait, self._need))
        except _MoreGpus:
            raise
        except (UserError, RunError, PassTooLarge):
            self._fit.kill()
            raise
        except Exception as error:
            self._fit.kill()
            await asyncio.to_thread(self._spec.shared.store.exists, "")  # returns once storage is back
            lost = await asyncio.gather(*map(nodes.node_is_lost, self._fit.nodes or before))
            raise Failed("node" if any(lost) else "crash", error) from error
        self._pass_tokens[order.weights] = result.micro_batch_tokens
        self.reports = self._fit.reports
        return result

    @property
    def _placed(self) -> list[Any]:
        return [group for group in self._wanted if ray.util.placement_group_table(group)["state"] == "CREATED"]

    def _ask_for(self, workers: int) -> None:
        while len(self._wanted) < workers:
            self._wanted.append(ray.util.placement_group([nodes.bundle(self._need, self.gpus)]))

    async def _secure_gpus(self) -> int:
        """How many workers can start now."""
        if not self._need.gpus:
            return self._need.most
        self._ask_for(self._need.most)
        started, enough = time.monotonic(), None
        while (placed := len(self._placed)) < self._need.most:
            if placed < self._need.least:
                self._on_wait(self._need, time.monotonic() - started)
            elif time.monotonic() - (enough := enough or time.monotonic()) > GRACE_SECONDS:
                break
            await asyncio.sleep(0.2)
        self._withdraw()
        return placed

    def _withdraw(self) -> None:
        while self._wanted:
            ray.util.remove_placement_group(self._wanted.pop())
