"""Carries out a run's orders on Ray."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

import psutil

from reasonray.backends.ray import actors, connect, gpus, nodes
from reasonray.backends.ray.engines import OVERSUBSCRIBE, Engines
from reasonray.backends.ray.faults import Cause, ChunkRetrier, Failed
from reasonray.backends.ray.fit import FitSpec
from reasonray.backends.ray.metrics import Metrics
from reasonray.backends.ray.pool import Pool, PoolSpec
from reasonray.backends.ray.training import Training
from reasonray.core.errors import RunError, UserError
from reasonray.core.records import GENERATOR, TrainResult
from reasonray.driver import preflight, resources
from reasonray.driver.display import Display, duration
from reasonray.driver.observations import Observations, WorkerReport
from reasonray.driver.prepare import Prepared
from reasonray.driver.resources import Card, PoolPlan, Resources
from reasonray.models.memory import Shape
from reasonray.rollout.requests import ChunkRequest
from reasonray.store.files import Store
from reasonray.store.manifests import Tally
from reasonray.training.requests import TrainProgress, TrainRequest

QUIET_SECONDS = 10  # of waiting for nodes, before the run says so
START_SECONDS = 45  # the same, for a process that is starting
AUTOSCALER_SECONDS = 20  # by when an autoscaler has considered a request


class RayBackend:
    """Connects at the first order, so a run that has nothing left to do starts nothing."""

    def __init__(self, prepared: Prepared, store: Store, address: str | None) -> None:
        self._prepared, self._job, self._store, self._address = prepared, prepared.job, store, address
        self.metrics = Metrics(store.name)
        self.trackers = [self.metrics]
        self._cpus_here, self._embedded = 0.0, connect.is_embedded(address)
        if self._embedded:
            count = len(gpus.local_ids())
            if (self._job.gpus or 0) > count:
                raise UserError(f"gpus: the job asks for {self._job.gpus}, and this machine has {count}")
            self._cpus_here = self._plan_for(count, gpus.local_card(), psutil.virtual_memory().total).cpus
        self._stack = contextlib.AsyncExitStack()
        self._plan: Resources | None = None
        self._workers: dict[str, Pool] = {}  # the pools other than the engines', by name
        self._chunks = ChunkRetrier(self._attempt, self._job.limits.retries, self._count_retry)
        self._observed = Observations()
        self._told_of_logical_gpus = False
        self._finished = False

    @contextlib.asynccontextmanager
    async def attach(self, display: Display, marker: str) -> AsyncIterator[None]:
        """`marker` is a file that every worker must be able to see."""
        self._display, self._shared = display, actors.Shared(self._store, marker)
        async with self._stack:
            yield
            self._finished = True

    @property
    def plan(self) -> Resources:
        return self._plan or self._connect()

    @property
    def chunks_at_once(self) -> int:
        replicas = sum(need.most for need in self.plan.engines)
        return replicas * self.plan.max_batch * OVERSUBSCRIBE  # a chunk may be one episode

    async def run_chunk(self, request: ChunkRequest) -> Tally:
        tally = await self._chunks.run(request)
        for outcome, count in tally.outcomes.items():
            self.metrics.record("episodes", count, request.stage.name, outcome)
        return tally

    async def train(self, request: TrainRequest, report: Callable[[TrainProgress], None]) -> TrainResult:
        take_turns = self.plan.take_turns

        async def before_retry() -> None:
            if take_turns:  # the sleepers' nodes may be gone, or their memory may be what is lacking
                await self._engines.leave_gpus()
                self._training.gpus = self.plan.trainer.gpus

        if take_turns:
            await self.observe()  # engines that stop take their reports with them
            self._training.gpus = await self._engines.make_way()
        result = await self._training.train(request, report, before_retry)
        self._observed.trainers = self._training.reports
        if take_turns:
            await self._training.close(wait=True)  # its processes end, so their memory is free
            await self._engines.come_back()
        return result

    async def settle(self) -> None:
        """Wait for a trainer that was started early."""
        await self._training.settle()

    async def observe(self) -> Observations:
        """As of now for the engines that are running, and otherwise as last seen."""
        for pool in self._engines.pools if self._plan else ():
            await asyncio.gather(*(pool.diagnose(replica) for replica in pool.replicas if replica.ready))
            if reports := pool.reports:
                self._observed.engines[pool.spec.need.name] = reports
        return self._observed

    def _plan_for(self, available_gpus: int, card: Card | None, host_bytes: float | None = None) -> Resources:
        plan = resources.plan_resources(self._job, self._prepared.models, available_gpus, card)
        resources.check_engine(plan)
        return preflight.checked_plan(self._prepared, plan, host_bytes)

    def _connect(self) -> Resources:
        if dashboard := self._stack.enter_context(connect.connect(self._address, self._cpus_here)):
            self._display.note(f"Ray dashboard: http://{dashboard} (`ray get-auth-token` prints its token)")
        job, cluster = self._job, nodes.Cluster.look(self._embedded)
        if job.gpus is None and cluster.autoscales and cluster.total("gpus"):
            raise UserError(f"gpus: say how many GPUs to use, or 0, since this cluster autoscales. {cluster}")
        plan = self._plan_for(int(cluster.total("gpus")), gpus.local_card() if self._embedded else cluster.card())
        cluster.check(plan)
        self._plan, self._cluster = plan, cluster
        # On a cluster with too few logical CPUs, everything takes less, so that nothing waits for ever.
        self._cpu_share = min(1.0, cluster.total("cpus") / plan.cpus)

        model_cpus = self._cpus(resources.MODEL_CPUS)
        self._engines = Engines(
            self._prepared, plan, cluster, self._shared, model_cpus, self._observed, self._display.note
        )
        models = self._prepared.models
        first = next(iter(self._prepared.trained), GENERATOR)
        preload = None if job.train.full or job.train.fsdp else models[first].weights
        shapes = {model.weights: Shape.of(model.config) for model in models.values()}
        self._training = Training(
            FitSpec(self._shared, plan.trainer, model_cpus, preload, shapes, plan.take_turns),
            job.limits,
            self._cpus(resources.DATA_CPUS),
            self._count_retry,
            self._waiting_for_room,
            self._display.waiting,
        )
        if (job.last_round or job.warm_start) and not plan.gpus and not cluster.autoscales:
            self._training.start_early()  # while the first stages run
        self._stack.push_async_callback(self._release)
        self._stack.callback(asyncio.create_task(self._tend()).cancel)
        return plan

    @property
    def _pools(self) -> list[Pool]:
        return [*self._engines.pools, *self._workers.values()]

    async def _release(self) -> None:
        await asyncio.gather(self._training.close(wait=self._finished), *(pool.stop() for pool in self._pools))

    async def _tend(self) -> None:
        """Every second: export the pools' state, shrink them, and say what they are waiting for."""
        while True:
            for pool in self._pools:
                need = pool.spec.need
                self.metrics.record("queue_depth", pool.backlog, need.name)
                self.metrics.record("replicas", sum(replica.ready for replica in pool.replicas), need.name)
                if not (need.gpus and self._engines.asleep):  # sleepers hold the trainer's places
                    await pool.shed_idle()
                try:
                    self._tell_of_waits(pool)
                except (UserError, RunError) as error:
                    await pool.fail(error)
                for report in pool.reports:
                    self._tell_of(need, report)
            await asyncio.sleep(1)

    def _tell_of_waits(self, pool: Pool) -> None:
        need = pool.spec.need
        if not pool.backlog or any(replica.ready for replica in pool.replicas):
            pool.waiting_since = time.monotonic()
        elif placed := [replica.placed for replica in pool.replicas if replica.node]:
            pool.waiting_since = time.monotonic()
            seconds = time.monotonic() - min(placed)
            if seconds > START_SECONDS:
                self._display.waiting(f"Waiting for the {need.name} pool to start, {duration(seconds)} so far.")
        else:
            self._waiting_for_room(need, time.monotonic() - pool.waiting_since)

    def _tell_of(self, need: PoolPlan, report: WorkerReport) -> None:
        if report.waiting:
            self._display.waiting(f"Waiting: {report.waiting}.")
        if need.gpus and report.device != "cuda" and not self._told_of_logical_gpus:
            self._told_of_logical_gpus = True
            self._display.note(f"This cluster's GPUs are only logical: its models run on the {report.device.upper()}.")

    def _waiting_for_room(self, need: PoolPlan, seconds: float) -> None:
        if seconds <= (START_SECONDS if self._embedded else QUIET_SECONDS):
            return
        cluster = self._cluster.refreshed()
        if seconds > self._job.limits.wait_seconds:
            raise RunError(f"after {duration(seconds)} there is still no room for {need}. {cluster}")
        if seconds > AUTOSCALER_SECONDS:
            cluster.check_with_autoscaler(need)
        self._display.waiting(f"Waiting for nodes for {need}, {duration(seconds)} so far. {cluster}")

    def _count_retry(self, cause: Cause) -> None:
        self.metrics.record("retries", 1, cause)

    def _cpus(self, wanted: float) -> float:
        return int(wanted * self._cpu_share * 100) / 100

    def _worker_pool(self, need: PoolPlan, actor: type) -> Pool:
        if need.name not in self._workers:
            options: dict[str, Any] = {
                "num_cpus": self._cpus(resources.WORKER_CPUS),
                "num_gpus": need.gpus,
                "max_concurrency": actors.CONCURRENCY,
            }
            spec = PoolSpec(
                need=need,
                actor=actor,
                arrive_args=(self._shared,),
                start_args=(self._prepared.setup,),
                options=options,
                capacity=4 * self.chunks_at_once,
                target=-(-self.chunks_at_once // (OVERSUBSCRIBE * need.most)),  # all of them, when the engines are full
                shrinks=self._cluster.autoscales,
            )
            self._workers[need.name] = Pool(spec, self._job.limits)
        return self._workers[need.name]

    async def _attempt(self, order: ChunkRequest) -> Tally:
        plan, exploring = self.plan, order.stage.kind == "explore"
        engines = await self._engines.serving(order.policies) if exploring else {}
        env = self._worker_pool(plan.environment, actors.Environment) if exploring else None
        rollout = self._worker_pool(plan.rollout, actors.Rollout)
        # Always in the same order, or two chunks could each hold what the other waits for.
        pools = [pool for pool in self._engines.pools if pool in engines.values()] + [*filter(None, [env]), rollout]
        for pool in pools:
            pool.grow()  # together, instead of each when the one before it is ready

        async with contextlib.AsyncExitStack() as loans:
            episodes = len(order.tasks) * order.sampling.samples
            lent = {pool: await loans.enter_async_context(pool.lend(episodes)) for pool in pools}
            handles = {role: lent[pool].actor for role, pool in engines.items()}
            try:
                return await actors.call(lent[rollout].actor.run.remote(order, handles, env and lent[env].actor))
            except (UserError, RunError):
                raise
            except Exception as error:
                faults = await asyncio.gather(*(pool.diagnose(replica) for pool, replica in lent.items()))
                raise Failed("node" if "node" in faults else "crash" if any(faults) else "exception", error) from error
