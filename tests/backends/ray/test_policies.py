"""Pools, fault handling and placement, with stand-ins for Ray's actors."""

import asyncio
import subprocess
import sys
from collections import Counter
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from ray.core.generated.autoscaler_pb2 import AutoscalingState

from reasonray import RunError, Task, UserError
from reasonray.backends import gpus, processes
from reasonray.backends.faults import ChunkRetrier, Failed
from reasonray.backends.ray import actors, engines, nodes, pool, start_watch
from reasonray.backends.ray.nodes import Cluster, NodeKind
from reasonray.config.load import load_job
from reasonray.config.pools import Limits
from reasonray.config.schema import Sampling
from reasonray.core.records import Policy
from reasonray.core.requests import Request
from reasonray.driver.observations import Observations
from reasonray.driver.prepare import prepare
from reasonray.driver.resources import PoolPlan, plan_resources
from reasonray.engines.server import Server
from reasonray.models.probe import Probe
from reasonray.rollout.requests import ChunkRequest
from reasonray.store.files import Store
from reasonray.store.manifests import Stage
from tests.support.scripted_runs import PLUGINS


def play(chunks, fail):
    """Runs chunks of 4 tasks together on one worker. `fail` gives a cause, and a crash takes down all that run."""
    crashes = 0

    async def attempt(order):
        seen = crashes
        await asyncio.sleep(0)
        cause = fail({task.id for task in order.tasks} - order.set_aside)
        count(cause)
        await asyncio.sleep(0)
        if cause or crashes > seen:
            raise Failed(cause or "crash", RuntimeError("out of memory"))
        return order.set_aside

    def count(cause):
        nonlocal crashes
        crashes += cause == "crash"

    async def together():
        retrier, stage = ChunkRetrier(attempt, 2, lambda cause: None), Stage(round=1, name="s", kind="explore")
        tasks = [[Task(f"{chunk}{letter}", "") for letter in "abcd"] for chunk in range(chunks)]
        orders = [ChunkRequest(stage, i, tasks[i], print, [], {}, Sampling(), 0) for i in range(chunks)]
        return await asyncio.gather(*map(retrier.run, orders))

    return asyncio.run(together())


def test_only_the_tasks_that_crash_their_worker_are_set_aside():
    assert play(3, lambda tasks: "crash" if tasks & {"1b", "1d"} else None) == [set(), {"1b", "1d"}, set()]


def test_lost_nodes_never_set_a_task_aside():
    losses = iter(range(100))
    assert play(2, lambda tasks: "node" if next(losses, None) is not None else None) == [set(), set()]


def test_work_that_keeps_raising_stops_the_run():
    with pytest.raises(RunError, match=r"out of memory; lower engine\.max_batch"):
        play(2, lambda tasks: "exception")


class Actor:
    def __getattr__(self, method):
        return SimpleNamespace(remote=lambda *_: asyncio.sleep(0, ("node", 1) if method == "locate" else None))


@pytest.fixture
def no_ray(monkeypatch):
    def remote(actor):
        return SimpleNamespace(options=lambda **_: SimpleNamespace(remote=actor))

    monkeypatch.setattr(pool, "ray", SimpleNamespace(remote=remote, kill=id))
    monkeypatch.setattr(pool.nodes, "node_is_lost", lambda _: asyncio.sleep(0, False))


@pytest.mark.parametrize("failing_waves", [2, 3])
def test_replicas_that_fail_to_start_together_use_one_retry(no_ray, failing_waves):
    starts = iter(range(8 * failing_waves))

    async def start():
        if next(starts, None) is not None:
            raise OSError("busy")

    async def borrow():
        flaky = type("Flaky", (Actor,), {"start": SimpleNamespace(remote=start)})
        async with pool.Pool(pool.PoolSpec(PoolPlan("p", 8, 8), flaky, (), (), {}, 1, 1, False), Limits()).reserve(
            1
        ) as replica:
            assert replica.ready

    with pytest.raises(RunError, match="did not start: OSError: busy") if failing_waves == 3 else nullcontext():
        asyncio.run(borrow())


def test_a_pool_grows_with_its_backlog_within_bounds_and_shrinks_when_idle(no_ray):
    async def sizes():
        spec = pool.PoolSpec(
            PoolPlan("p", max_replicas=4, min_replicas=1), Actor, (), (), {}, capacity=20, target=10, shrinks=True
        )
        ours, done, seen = pool.Pool(spec, Limits(idle_seconds=1e-9)), asyncio.Event(), []

        async def borrow():
            async with ours.reserve(10):
                await done.wait()

        loans = []
        for more in (1, 2, 20):
            loans += [asyncio.create_task(borrow()) for _ in range(more)]
            await asyncio.sleep(0.05)
            await ours.release_idle()
            seen.append((len(ours.replicas), max(replica.load for replica in ours.replicas) <= 20))
        done.set()
        await asyncio.gather(*loans)
        await ours.release_idle()
        return [*seen, len(ours.replicas)]

    assert asyncio.run(sizes()) == [(1, True), (3, True), (4, True), 1]


@pytest.mark.parametrize(
    ("overrides", "refused"),
    [
        ("gpus=4", None),
        ("gpus=4 engine.gpus=2 engine.accelerator=L4", None),
        ("gpus=2 engine.gpus=0.5", None),
        ("gpus=4 engine.gpus=0.4", None),
        ("gpus=5", "asks for 5 GPUs"),
        ("gpus=4 engine.gpus=4", "engine: 1 x 4 GPU"),  # enough in total, but on no one node
        ("gpus=1 engine.accelerator=A100", "engine: 1 x 1 A100 GPU"),
    ],
)
def test_what_a_cluster_can_never_meet(job, overrides, refused):
    head = Counter({NodeKind(0, 0, None): 1})
    cluster = Cluster(now=head, largest=Counter({NodeKind(8, 2, "L4"): 2}))
    plan = plan_resources(load_job(job, overrides.split()), ["generator"], 0)
    if refused is None:
        cluster.check(plan)
        return
    with pytest.raises(UserError, match=rf"{refused}.*grows to 2 x \(8 CPUs, 2 L4 GPUs\)"):
        cluster.check(plan)


def test_a_worker_that_cannot_see_the_drivers_marker_refuses_to_start(tmp_path, monkeypatch):
    monkeypatch.setattr(actors.ray.util, "get_node_ip_address", lambda: "127.0.0.2")
    with pytest.raises(UserError, match=r"the node 127\.0\.0\.2 does not see"):
        asyncio.run(actors.Engine().open_store(actors.SharedStore(Store(str(tmp_path)), "marker")))


@pytest.mark.parametrize("adapter", [None, "one whose loading hangs"])
def test_an_engine_has_stalled_only_if_it_has_work_and_takes_no_step(adapter, tmp_path):
    Probe([], [], []).write(tmp_path)
    (tmp_path / "adapter_config.json").write_text('{"lora_alpha": 1}')
    engine = SimpleNamespace(
        steps=lambda: steps, generate=lambda *_: asyncio.Future(), load=lambda *_: asyncio.Future()
    )
    steps, server = 0, Server(engine, lambda _: tmp_path)

    async def scenario():
        nonlocal steps
        server.check(-1)
        work = asyncio.create_task(server.generate(Request((1,), 1, adapter=adapter), [0]))
        await asyncio.sleep(0.2)
        with pytest.raises(TimeoutError):
            server.check(0.1)
        steps += 1
        server.check(0.1)
        work.cancel()

    asyncio.run(scenario())


def engines_for(job, *overrides):
    prepared = prepare(load_job(job, overrides))
    plan, nodes_now = plan_resources(prepared.job, prepared.models, 0), Counter({NodeKind(8, 8, None): 1})
    return engines.Engines(prepared, plan, Cluster(nodes_now, nodes_now, False), None, 1, Observations(), print)


@pytest.mark.parametrize(
    ("overrides", "each"),
    [("gpus=8", "engine: 4 x 1 GPU"), ("gpus=1", "engine: 1 x 0.5 GPU"), ("gpus=4 engine.gpus=2", "engine: 1 x 2 GPU")],
)
def test_two_fine_tuned_bases_divide_their_pool(job, overrides, each):
    ours = engines_for(job, f"method={PLUGINS}:TwoRoles", "train.full=true", *overrides.split())
    pools = asyncio.run(ours.serving({"generator": Policy("models/a"), "fixer": Policy("models/b")}))
    assert [str(one.spec.plan) for one in pools.values()] == [each, each] and len(ours.pools) == 2
    asyncio.run(ours.serving({"generator": Policy("models/a")}))
    assert len(ours.pools) == 1


def test_two_bases_that_can_never_be_served_together_fail_at_once(job):
    ours = engines_for(job, f"method={PLUGINS}:TwoRoles", "train.full=true", "gpus=2", "engine.gpus=2")
    with pytest.raises(UserError, match="2 models must be served at once"):
        asyncio.run(ours.serving({"generator": Policy("models/a"), "fixer": Policy("models/b")}))


def test_engines_that_run_out_of_memory_come_back_with_half_the_batch(job, no_ray, monkeypatch):
    batches = []

    async def start(spec, *_):
        batches.append(spec.max_batch)
        if spec.max_batch > 32:
            raise RuntimeError("OutOfMemoryError: CUDA out of memory")

    async def borrow():
        pools = await engines_for(job, "gpus=2", "limits.retries=0").serving({"generator": Policy()})
        async with pools["generator"].reserve(1) as replica:
            assert replica.ready

    monkeypatch.setattr(actors, "Engine", type("Tight", (Actor,), {"start": SimpleNamespace(remote=start)}))
    asyncio.run(borrow())
    assert list(dict.fromkeys(batches)) == [256, 128, 64, 32]


@pytest.mark.parametrize(
    ("program", "frozen"),
    [("while True: pass", True), ("while True: open('/dev/zero', 'rb').read(2**20)", False)],
    ids=["spinning", "reading"],
)
def test_a_start_is_frozen_only_if_it_moves_no_bytes(program, frozen, monkeypatch):
    async def watch():
        with pytest.raises(TimeoutError) as raised:
            async with asyncio.timeout(60 if frozen else 2):
                await start_watch.StartWatch(1).raise_if_frozen("node", child.pid)
        return "allocated nothing" in str(raised.value)

    monkeypatch.setattr(nodes, "run_on", lambda _, function, pid: asyncio.sleep(0, function(pid)))
    with subprocess.Popen([sys.executable, "-S", "-c", program]) as child:
        try:
            assert asyncio.run(watch()) == frozen
        finally:
            child.kill()


def test_the_cause_of_an_engines_death_is_found_among_the_errors_that_relay_it():
    log = (
        "(EngineCore pid=7) ERROR [core.py:9] torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB\n"
        "RuntimeError: Engine core initialization failed. See root cause above.\n"
    )
    assert processes.last_exception(log.encode()) == "OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB"


@pytest.mark.parametrize(
    ("has_gpu", "built_for", "refusal"),
    [(True, "13.0", "update the driver"), (True, None, "for CPUs only"), (False, "13.0", "no NVIDIA driver")],
)
def test_a_gpu_that_torch_cannot_use_is_refused_with_its_cause(has_gpu, built_for, refusal, monkeypatch):
    def init():
        raise RuntimeError("no CUDA")

    monkeypatch.setattr(gpus, "_driver", lambda: "NVIDIA driver 535.1" if has_gpu else None)
    monkeypatch.setattr(torch.version, "cuda", built_for)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", init)
    with pytest.raises(gpus.UnusableGpu, match=refusal):
        gpus.check_driver()


def test_a_request_is_given_up_only_when_the_autoscaler_has_and_no_node_is_on_its_way():
    state, need = AutoscalingState(), PoolPlan("engine", 1, 0, gpus=2)
    state.infeasible_gang_resource_requests.add().requests.add().resources_bundle.update({"GPU": 2})
    assert nodes.is_infeasible(need, state) and not nodes.is_infeasible(PoolPlan("training", 2, 2, gpus=1), state)
    state.pending_instances.add()
    assert not nodes.is_infeasible(need, state)
