"""Carries out a run's orders on Ray."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import replace
from typing import Any

from reasonray import resources
from reasonray.cluster import actors, connect, nodes
from reasonray.cluster.faults import Cause, ChunkRetrier, Failed
from reasonray.cluster.fit import FitSpec
from reasonray.cluster.metrics import Metrics
from reasonray.cluster.pool import Pool, PoolSpec
from reasonray.cluster.training import Training
from reasonray.display import Display, duration
from reasonray.engines.base import EngineSpec
from reasonray.errors import RunError, UserError
from reasonray.prepare import Prepared
from reasonray.records import GENERATOR, TrainResult
from reasonray.resources import Need, Resources
from reasonray.rollout.order import ChunkOrder
from reasonray.store.files import Store
from reasonray.store.manifests import Tally
from reasonray.training.orders import TrainOrder, TrainProgress

# A chunk holds its loan until its longest episode ends, so a full batch needs several batches lent.
OVERSUBSCRIBE = 4
# A sleeping engine keeps its share of a GPU. Over half, so that Ray never puts two on one.
SLEEPER_GPUS = 0.6
QUIET_SECONDS = 10  # of waiting for nodes, before the run says so


class RayBackend:
    """Connects at the first order, so a run that has nothing left to do starts nothing."""

    def __init__(self, prepared: Prepared, store: Store, address: str | None) -> None:
        self._prepared, self._job, self._store, self._address = prepared, prepared.job, store, address
        self.metrics = Metrics(store.name)
        self._cpus_here, self._embedded = 0.0, connect.is_embedded(address)
        if self._embedded:
            if (self._job.gpus or 0) > (gpus := connect.local_gpus()):
                raise UserError(f"gpus: the job asks for {self._job.gpus}, and this machine has {gpus}")
            self._cpus_here = self._plan_for(gpus).cpus
        self._stack = contextlib.AsyncExitStack()
        self._plan: Resources | None = None
        self._pools: dict[tuple[str, str | None], Pool] = {}  # by name and, for engines, base weights
        self._chunks = ChunkRetrier(self._attempt, self._job.limits.retries, self._count_retry)
        self._finished = False

    @contextlib.asynccontextmanager
    async def attach(self, display: Display, marker: str) -> AsyncIterator[None]:
        """`marker` is a file that every worker must be able to see."""
        self._display, self._shared = display, actors.Shared(self._store, marker)
        async with self._stack:
            yield
            self._finished = True

    @property
    def chunks_at_once(self) -> int:
        plan = self._connect()
        return sum(need.most for need in plan.engines) * plan.max_batch * OVERSUBSCRIBE  # a chunk may be one episode

    async def run_chunk(self, order: ChunkOrder) -> Tally:
        tally = await self._chunks.run(order)
        for outcome, count in tally.outcomes.items():
            self.metrics.record("episodes", count, order.stage.name, outcome)
        return tally

    async def train(self, order: TrainOrder, report: Callable[[TrainProgress], None]) -> TrainResult:
        plan = self._connect()
        on_gpus = {need.name for need in plan.engines if need.gpus}
        engines = [pool for pool in self._pools.values() if pool.spec.need.name in on_gpus]

        async def clear_gpus() -> None:
            if plan.take_turns:  # no chunk is running, so the engines are drained
                await asyncio.gather(*(pool.stop() for pool in engines))
                self._training.gpus = plan.trainer.gpus

        # Only with an engine on every GPU of the cluster does what is left of each hold exactly one worker.
        ready = sum(replica.ready for pool in engines for replica in pool.replicas)
        covered = not self._cluster.autoscales and ready == self._cluster.refreshed().total("gpus")
        if plan.take_turns and self._job.engine.sleep and covered and await self._tell(engines, "sleep"):
            self._training.gpus = round(1 - SLEEPER_GPUS, 2)
        else:
            await clear_gpus()
        result = await self._training.train(order, report, before_retry=clear_gpus)
        if plan.take_turns:
            await self._training.close(wait=True)  # its processes end, so their memory is free
            if not await self._tell(engines, "wake"):
                await clear_gpus()
        return result

    async def _tell(self, pools: list[Pool], method: str) -> bool:
        """Whether every replica did it in time."""
        calls = [getattr(replica.actor, method).remote() for pool in pools for replica in pool.replicas]
        timed = [actors.call(call, self._job.limits.stall_seconds) for call in calls]
        return not any(await asyncio.gather(*timed, return_exceptions=True))

    def _plan_for(self, available_gpus: int) -> Resources:
        plan = resources.plan_resources(self._job, self._prepared.models, available_gpus)
        resources.check_engine(plan)
        return plan

    def _connect(self) -> Resources:
        if self._plan:
            return self._plan
        if dashboard := self._stack.enter_context(connect.connect(self._address, self._cpus_here)):
            self._display.note(f"Ray dashboard: http://{dashboard} (`ray get-auth-token` prints its token)")
        job, cluster = self._job, nodes.Cluster.look(self._embedded)
        if job.gpus is None and cluster.autoscales and cluster.total("gpus"):
            raise UserError(f"gpus: say how many GPUs to use, or 0, since this cluster autoscales. {cluster}")
        plan = self._plan_for(int(cluster.total("gpus")))
        cluster.check(plan)
        self._plan, self._cluster = plan, cluster
        # On a cluster with too few logical CPUs, everything takes less, so that nothing waits for ever.
        self._cpu_share = min(1.0, cluster.total("cpus") / plan.cpus)

        first = next(iter(self._prepared.trained), GENERATOR)
        preload = None if job.train.full or job.train.fsdp else self._prepared.models[first].weights
        spec = FitSpec(self._shared, plan.trainer, self._cpus(resources.MODEL_CPUS), preload)
        self._training = Training(spec, job.limits, self._cpus(resources.DATA_CPUS), self._count_retry, self._waiting)
        if (job.last_round or job.warm_start) and not plan.gpus and not cluster.autoscales:
            self._training.start_early()  # while the first stages run
        self._stack.push_async_callback(self._release)
        self._stack.callback(asyncio.create_task(self._tend()).cancel)
        return plan

    async def _release(self) -> None:
        await asyncio.gather(self._training.close(wait=self._finished), *(p.stop() for p in self._pools.values()))

    async def _tend(self) -> None:
        """Every second: export the pools' state, shrink them, and notice those that wait for nodes."""
        since: dict[Pool, float] = {}
        while True:
            pools = list(self._pools.values())
            since = {pool: since.get(pool, time.monotonic()) for pool in pools if pool.unplaced}
            for pool in pools:
                self.metrics.record("queue_depth", pool.backlog, pool.spec.need.name)
                self.metrics.record("replicas", sum(r.ready for r in pool.replicas), pool.spec.need.name)
                await pool.shed_idle()
                try:
                    self._waiting(pool.spec.need, time.monotonic() - since.get(pool, time.monotonic()))
                except RunError as error:
                    await pool.fail(error)
            await asyncio.sleep(1)

    def _waiting(self, need: Need, seconds: float) -> None:
        if seconds > self._job.limits.wait_seconds:
            raise RunError(f"after {duration(seconds)} there is still no room for {need}. {self._cluster.refreshed()}")
        if seconds > QUIET_SECONDS and not self._embedded:
            self._display.waiting(
                f"Waiting for nodes for {need}, {duration(seconds)} so far. {self._cluster.refreshed()}"
            )

    def _count_retry(self, cause: Cause) -> None:
        self.metrics.record("retries", 1, cause)

    def _cpus(self, wanted: float) -> float:
        return int(wanted * self._cpu_share * 100) / 100

    def _worker_pool(self, need: Need, actor: type, argument: Any) -> Pool:
        if (need.name, None) not in self._pools:
            target = -(-self.chunks_at_once // (OVERSUBSCRIBE * need.most))  # all of them, when the engines are full
            options = {"num_cpus": self._cpus(resources.WORKER_CPUS), "max_concurrency": actors.CONCURRENCY}
            options |= {"num_gpus": need.gpus}
            spec = PoolSpec(
                need,
                actor,
                (self._shared, argument),
                options,
                4 * self.chunks_at_once,
                target,
                self._cluster.autoscales,
            )
            self._pools[need.name, None] = Pool(spec, self._job.limits)
        return self._pools[need.name, None]

    def _engine_pool(self, role: str, base: str | None) -> Pool:
        plan, job, model = self._connect(), self._job, self._prepared.models[role]
        need = plan.pools[role]
        if (need.name, base) not in self._pools:
            adapted = job.ppo or self._prepared.start.adapter  # PPO trains an adapter, on any base
            engine = EngineSpec(
                kind=plan.engine,
                weights=model.weights,
                context=model.context,
                max_batch=plan.max_batch,
                gpus=need.gpus,
                lora_rank=None if job.train.full and not adapted else job.train.lora.rank,
                roles=list(plan.pools.values()).count(need),
                sleeps=job.engine.sleep,
                vllm_args=job.engine.vllm_args,
                endpoint=model.endpoint,
            )
            options: dict[str, Any] = {"num_cpus": 0, "max_concurrency": actors.CONCURRENCY}
            if need.gpus:
                gpus = SLEEPER_GPUS if job.engine.sleep and plan.take_turns else need.gpus
                options |= {"num_gpus": gpus, "accelerator_type": need.accelerator}
            else:
                options["num_cpus"] = self._cpus(resources.MODEL_CPUS)
                options["runtime_env"] = actors.KEEP_MEMORY if plan.engine == "transformers" else None
            if not self._cluster.autoscales:  # its GPUs are paid for either way
                need = replace(need, least=need.most)
            arguments = (self._shared, engine, base, need.most, job.limits.stall_seconds)
            spec = PoolSpec(
                need,
                actors.Engine,
                arguments,
                options,
                plan.max_batch * OVERSUBSCRIBE,
                plan.max_batch,
                self._cluster.autoscales,
            )
            self._pools[need.name, base] = Pool(spec, job.limits)
        return self._pools[need.name, base]

    async def _attempt(self, order: ChunkOrder) -> Tally:
        plan, setup, exploring = self._connect(), self._prepared.setup, order.stage.kind == "explore"
        engines = {role: self._engine_pool(role, policy.base) for role, policy in order.policies.items() if exploring}
        names = {pool.spec.need.name for pool in engines.values()}
        # Full fine-tuning has replaced these engines' base.
        stale = [key for key, pool in self._pools.items() if key[0] in names and pool not in engines.values()]
        for pool in [self._pools.pop(key) for key in stale]:
            await pool.stop()
        env = self._worker_pool(plan.environment, actors.Environment, setup) if exploring else None
        rollout = self._worker_pool(plan.rollout, actors.Rollout, setup)
        # Always in the same order, or two chunks could each hold what the other waits for.
        pools = [pool for pool in self._pools.values() if pool in engines.values()] + [*filter(None, [env]), rollout]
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
