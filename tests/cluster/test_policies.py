"""Pools, fault handling and placement, with stand-ins for Ray's actors."""

import asyncio
from collections import Counter
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from reasonray import RunError, Task, UserError
from reasonray.cluster import actors, pool
from reasonray.cluster.faults import ChunkRetrier, Failed
from reasonray.cluster.nodes import Cluster, NodeKind
from reasonray.config.load import load_job
from reasonray.config.schema import Limits, Sampling
from reasonray.engines.base import Request
from reasonray.engines.server import Server
from reasonray.resources import Need, plan_resources
from reasonray.rollout.order import ChunkOrder
from reasonray.store.files import Store
from reasonray.store.manifests import Stage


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
        orders = [ChunkOrder(stage, i, tasks[i], print, [], {}, Sampling(), 0) for i in range(chunks)]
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
        return SimpleNamespace(remote=lambda *_: asyncio.sleep(0, "node"))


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
        async with pool.Pool(pool.PoolSpec(Need("p", 8, 8), flaky, (), {}, 1, 1, False), Limits()).lend(1) as replica:
            assert replica.ready

    with pytest.raises(RunError, match="did not start: OSError: busy") if failing_waves == 3 else nullcontext():
        asyncio.run(borrow())


def test_a_pool_grows_with_its_backlog_within_bounds_and_shrinks_when_idle(no_ray):
    async def sizes():
        spec = pool.PoolSpec(Need("p", most=4, least=1), Actor, (), {}, capacity=20, target=10, shrinks=True)
        ours, done, seen = pool.Pool(spec, Limits(idle_seconds=1e-9)), asyncio.Event(), []

        async def borrow():
            async with ours.lend(10):
                await done.wait()

        loans = []
        for more in (1, 2, 20):
            loans += [asyncio.create_task(borrow()) for _ in range(more)]
            await asyncio.sleep(0.05)
            await ours.shed_idle()
            seen.append((len(ours.replicas), max(replica.load for replica in ours.replicas) <= 20))
        done.set()
        await asyncio.gather(*loans)
        await ours.shed_idle()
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
    cluster = Cluster(now=head, most=Counter({NodeKind(8, 2, "L4"): 2}))
    plan = plan_resources(load_job(job, overrides.split()), ["generator"], 0)
    if refused is None:
        cluster.check(plan)
        return
    with pytest.raises(UserError, match=rf"{refused}.*grows to 2 x \(8 CPUs, 2 L4 GPUs\)"):
        cluster.check(plan)


def test_a_worker_that_cannot_see_the_drivers_marker_refuses_to_start(tmp_path, monkeypatch):
    monkeypatch.setattr(actors.ray.util, "get_node_ip_address", lambda: "127.0.0.2")
    with pytest.raises(UserError, match=r"the node 127\.0\.0\.2 does not see"):
        asyncio.run(actors.Engine().start(actors.Shared(Store(str(tmp_path)), "marker"), None, None, 1, 1))


@pytest.mark.parametrize("adapter", [None, "one whose loading hangs"])
def test_an_engine_has_stalled_only_if_it_has_work_and_takes_no_step(adapter):
    engine = SimpleNamespace(
        steps=lambda: steps, generate=lambda *_: asyncio.Future(), load=lambda *_: asyncio.Future()
    )
    steps, server = 0, Server(engine, str)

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
