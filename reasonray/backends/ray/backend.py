"""The Ray back end: carries out a run's requests on pools of actors and on Ray Train."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator, Callable
from typing import Any

import psutil

from reasonray.backends import gpus, serving
from reasonray.backends.faults import Cause, ChunkRetrier, Failed
from reasonray.backends.ray import actors, connect, nodes
from reasonray.backends.ray.calls import call
from reasonray.backends.ray.engines import Engines
from reasonray.backends.ray.metrics import Metrics
from reasonray.backends.ray.pool import Pool, PoolSpec, Replica
from reasonray.backends.ray.train_messages import GroupSpec
from reasonray.backends.ray.training import Training
from reasonray.core.errors import RunError, UserError
from reasonray.core.records import GENERATOR, TrainResult
from reasonray.core.tally import Tally
from reasonray.driver import preflight, resources
from reasonray.driver.display import Display, duration
from reasonray.driver.observations import Observations, WorkerReport
from reasonray.driver.prepare import Prepared
from reasonray.driver.resources import Card, PoolPlan, Resources
from reasonray.rollout.requests import ChunkRequest
from reasonray.store.files import Store
from reasonray.training.requests import TrainProgress, TrainRequest

QUIET_SECONDS = 10  # of waiting for nodes, before the run says so
START_SECONDS = 45  # the same, for a process that is starting
AUTOSCALER_SECONDS = 20  # by when an autoscaler has considered a request


class RayBackend:
    """A `driver.backend.Backend`. It connects at the first request, and starts a cluster here if none is named."""

    def __init__(self, prepared: Prepared, store: Store, address: str | None) -> None:
        self._prepared = prepared
        self._job = prepared.job
        self._store = store
        self._address = address
        self._metrics = Metrics(store.name)
        self.trackers = [self._metrics]
        self._embedded = connect.is_embedded(address)
        self._online = False
        self._embedded_cpus = self._cpus_on_this_machine() if self._embedded else 0.0
        self._stack = contextlib.AsyncExitStack()
        self._plan: Resources | None = None
        self._worker_pools: dict[str, Pool] = {}  # the pools other than the engines', by name
        self._chunks = ChunkRetrier(self._attempt, self._job.limits.retries, self._count_retry)
        self._trainer_free = asyncio.Lock()  # stages may overlap, and there is one trainer
        self._observed = Observations()
        self._noted_logical_gpus = False
        self._finished = False

    @contextlib.asynccontextmanager
    async def attach(self, display: Display, marker: str) -> AsyncIterator[None]:
        self._display = display
        self._shared = actors.SharedStore(self._store, marker)
        async with self._stack:
            yield
            self._finished = True

    @property
    def plan(self) -> Resources:
        return self._plan or self._connect()

    @property
    def chunks_at_once(self) -> int:
        return serving.chunks_at_once(self.plan)

    async def run_chunk(self, request: ChunkRequest) -> Tally:
        tally = await self._chunks.run(request)
        for outcome, count in tally.outcomes.items():
            self._metrics.record("episodes", count, request.stage.reported_name, outcome)
        return tally

    async def train(self, request: TrainRequest, report: Callable[[TrainProgress], None]) -> TrainResult:
        # On shared GPUs the engines leave or sleep, so no chunk may be using them.
        no_chunks = self._chunks.alone() if self.plan.take_turns else contextlib.nullcontext()
        async with self._trainer_free, no_chunks:
            return await self._train(request, report)

    async def _train(self, request: TrainRequest, report: Callable[[TrainProgress], None]) -> TrainResult:
        take_turns = self.plan.take_turns

        async def before_retry() -> None:
            if take_turns:  # the sleeping engines' nodes may be gone, or their memory may be what is lacking
                await self._engines.stop_on_gpus()
                self._training.gpus_per_worker = self.plan.trainer.gpus

        if take_turns:
            await self.observe()  # engines that stop take their reports with them
            self._training.gpus_per_worker = await self._engines.free_gpus()
        result = await self._training.train(request, report, before_retry)
        self._observed.trainers = self._training.reports
        if take_turns:
            await self._training.close(wait=True)  # its processes end, so their memory is free
            await self._engines.reclaim_gpus()
        return result

    async def go_online(self) -> Resources:
        self._online = True
        if self.plan != self._plans[-1]:
            await self.observe()  # engines that stop take their reports with them
            await asyncio.gather(self._training.close(wait=True), *(pool.stop() for pool in self._engines.pools))
            self._use(self._plans[-1])
        return self.plan

    async def drop(self, adapter: str) -> None:
        await self._engines.drop(adapter)

    async def settle(self) -> None:
        await self._training.settle()

    async def observe(self) -> Observations:
        if self._plan is None:
            return self._observed
        for pool in self._engines.pools:
            await asyncio.gather(*(pool.diagnose(replica) for replica in pool.replicas if replica.ready))
            if pool.reports:
                self._observed.engines[pool.spec.plan.name] = pool.reports
        return self._observed

    def _cpus_on_this_machine(self) -> float:
        gpu_ids = gpus.visible_ids()
        if (self._job.gpus or 0) > len(gpu_ids):
            raise UserError(f"gpus: the job asks for {self._job.gpus}, and this machine has {len(gpu_ids)}")
        plans = self._plans_for(len(gpu_ids), gpus.card(gpu_ids), psutil.virtual_memory().total)
        return max(plan.cpus for plan in plans)

    def _plans_for(self, available_gpus: int, card: Card | None, host_bytes: float | None = None) -> list[Resources]:
        """One for each phase of the job, in order."""
        plans = []
        for online in self._job.phases:
            plan = resources.plan_resources(self._job, self._prepared.models, available_gpus, card, online=online)
            resources.check_engine(plan)
            plans.append(preflight.checked_plan(self._prepared, plan, host_bytes))
        return plans

    def _connect(self) -> Resources:
        job = self._job
        if dashboard := self._stack.enter_context(connect.connect(self._address, self._embedded_cpus)):
            self._display.note(f"Ray dashboard: http://{dashboard} (`ray get-auth-token` prints its token)")
        cluster = nodes.Cluster.look(self._embedded)
        if job.gpus is None and cluster.autoscales and cluster.total("gpus"):
            raise UserError(f"gpus: say how many GPUs to use, or 0, since this cluster autoscales. {cluster}")
        card = gpus.card(gpus.visible_ids()) if self._embedded else cluster.card()
        self._plans = self._plans_for(int(cluster.total("gpus")), card)
        for plan in self._plans:
            cluster.check(plan)
        self._cluster = cluster
        # On a cluster with too few logical CPUs, everything takes less, so that nothing waits for ever.
        self._cpu_share = min(1.0, cluster.total("cpus") / max(plan.cpus for plan in self._plans))
        self._use(self._plans[-1] if self._online else self._plans[0])
        self._stack.push_async_callback(self._release)
        self._stack.callback(asyncio.create_task(self._monitor()).cancel)
        return self.plan

    def _use(self, plan: Resources) -> None:
        self._plan = plan
        model_cpus = self._cpus(resources.MODEL_CPUS)
        self._engines = Engines(
            self._prepared, plan, self._cluster, self._shared, model_cpus, self._observed, self._display.note
        )
        self._training = self._new_training(plan, model_cpus)
        has_own_room = plan.overlaps or not plan.gpus
        if self._prepared.trained and has_own_room and not self._cluster.autoscales:
            self._training.start_early()  # while the first stages run

    def _new_training(self, plan: Resources, worker_cpus: float) -> Training:
        models = self._prepared.models
        train = self._job.train
        first_trained = next(iter(self._prepared.trained), GENERATOR)
        spec = GroupSpec(
            shared=self._shared,
            plan=plan.trainer,
            cpus=worker_cpus,
            preload=None if train.full or train.fsdp else models[first_trained].weights,
            shapes=self._prepared.shapes,
            follows_engines=plan.take_turns,
        )
        return Training(
            spec,
            self._job.limits,
            data_cpus=self._cpus(resources.DATA_CPUS),
            on_retry=self._count_retry,
            on_wait=self._waiting_for_room,
            show_waiting=self._display.waiting,
        )

    @property
    def _pools(self) -> list[Pool]:
        return [*self._engines.pools, *self._worker_pools.values()]

    async def _release(self) -> None:
        await asyncio.gather(self._training.close(wait=self._finished), *(pool.stop() for pool in self._pools))

    async def _monitor(self) -> None:
        """Every second: export the pools' state, shrink them, and say what they are waiting for."""
        while True:
            for pool in self._pools:
                pool_plan = pool.spec.plan
                self._metrics.record("queue_depth", pool.backlog, pool_plan.name)
                self._metrics.record("replicas", sum(replica.ready for replica in pool.replicas), pool_plan.name)
                if not (pool_plan.gpus and self._engines.asleep):  # sleeping engines hold the trainer's places
                    await pool.release_idle()
                try:
                    self._show_waits(pool)
                except (UserError, RunError) as error:
                    await pool.fail(error)
                for report in pool.reports:
                    self._show_report(pool_plan, report)
            await asyncio.sleep(1)

    def _show_waits(self, pool: Pool) -> None:
        pool_plan = pool.spec.plan
        if not pool.backlog or any(replica.ready for replica in pool.replicas):
            pool.waiting_since = time.monotonic()
        elif placed_at := [replica.placed_at for replica in pool.replicas if replica.node]:
            pool.waiting_since = time.monotonic()
            seconds = time.monotonic() - min(placed_at)
            if seconds > START_SECONDS:
                self._display.waiting(f"Waiting for the {pool_plan.name} pool to start, {duration(seconds)} so far.")
        else:
            self._waiting_for_room(pool_plan, time.monotonic() - pool.waiting_since)

    def _show_report(self, pool_plan: PoolPlan, report: WorkerReport) -> None:
        if report.waiting:
            self._display.waiting(f"Waiting: {report.waiting}.")
        if pool_plan.gpus and report.device != "cuda" and not self._noted_logical_gpus:
            self._noted_logical_gpus = True
            self._display.note(f"This cluster's GPUs are only logical: its models run on the {report.device.upper()}.")

    def _waiting_for_room(self, pool_plan: PoolPlan, seconds: float) -> None:
        """Say that a pool has had no node for so long, or raise if it never will."""
        if seconds <= (START_SECONDS if self._embedded else QUIET_SECONDS):
            return
        cluster = self._cluster.refreshed()
        if seconds > self._job.limits.wait_seconds:
            raise RunError(f"after {duration(seconds)} there is still no room for {pool_plan}. {cluster}")
        if seconds > AUTOSCALER_SECONDS:
            cluster.check_with_autoscaler(pool_plan)
        self._display.waiting(f"Waiting for nodes for {pool_plan}, {duration(seconds)} so far. {cluster}")

    def _count_retry(self, cause: Cause) -> None:
        self._metrics.record("retries", 1, cause)

    def _cpus(self, wanted: float) -> float:
        """The logical CPUs to ask for in place of `wanted`, rounded down to hundredths."""
        return int(wanted * self._cpu_share * 100) / 100

    def _worker_pool(self, pool_plan: PoolPlan, actor: type, *start_args: Any) -> Pool:
        if pool_plan.name not in self._worker_pools:
            options: dict[str, Any] = {
                "num_cpus": self._cpus(resources.WORKER_CPUS),
                "num_gpus": pool_plan.gpus,
                "max_concurrency": actors.CONCURRENCY,
            }
            full_engines = self.chunks_at_once / serving.OVERSUBSCRIBE  # the backlog at which all replicas run
            spec = PoolSpec(
                plan=pool_plan,
                actor=actor,
                store_args=(self._shared,),
                start_args=start_args,
                options=options,
                capacity=4 * self.chunks_at_once,
                target=math.ceil(full_engines / pool_plan.max_replicas),
                shrinks=self._cluster.autoscales,
            )
            self._worker_pools[pool_plan.name] = Pool(spec, self._job.limits)
        return self._worker_pools[pool_plan.name]

    async def _attempt(self, request: ChunkRequest) -> Tally:
        plan = self.plan
        engine_pools: dict[str, Pool] = {}
        env_pool = None
        if request.stage.kind == "explore":
            engine_pools = await self._engines.serving(request.policies)
            env_pool = self._worker_pool(plan.environment, actors.Environment, self._job, self._prepared.sources)
        rollout_pool = self._worker_pool(plan.rollout, actors.Rollout, self._prepared.setup)
        # Always in the same order, or two chunks could each hold what the other waits for.
        pools = [pool for pool in self._engines.pools if pool in engine_pools.values()]
        pools += [pool for pool in (env_pool, rollout_pool) if pool]
        for pool in pools:
            pool.grow()  # together, instead of each when the one before it is ready

        async with contextlib.AsyncExitStack() as reservations:
            episodes = len(request.tasks) * request.sampling.samples
            replicas = {pool: await reservations.enter_async_context(pool.reserve(episodes)) for pool in pools}
            engines = {role: replicas[pool].actor for role, pool in engine_pools.items()}
            env = replicas[env_pool].actor if env_pool else None
            try:
                return await call(replicas[rollout_pool].actor.run.remote(request, engines, env))
            except (UserError, RunError):
                raise
            except Exception as error:
                raise Failed(await _find_cause(replicas), error) from error


async def _find_cause(replicas: dict[Pool, Replica]) -> Cause:
    """Why a chunk failed on these replicas."""
    faults = await asyncio.gather(*(pool.diagnose(replica) for pool, replica in replicas.items()))
    if "node" in faults:
        return "node"
    return "crash" if any(faults) else "exception"
