"""Whole runs in one process, with a tiny real model."""

import asyncio
import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import reasonray
from reasonray.backends import gpus
from reasonray.backends.local import backend, engines
from reasonray.engines.transformers import TransformersEngine
from reasonray.training.trainer import Trainer
from tests.support.command import Background, alive, write_job
from tests.support.endpoint import MockEndpoint, completion
from tests.support.gpus import fake_gpu
from tests.support.scripted_runs import PLUGINS, read_rows, write_jsonl

TOGETHER = """
import asyncio


async def recite(group):
    return [await group.play(script=["a"])]


def everything(group):
    return [group.example(episode) for episode in group.earlier]


class Together:
    roles = ("generator", "twin")

    async def round(self, r):
        recited = await r.explore("recite", recite)
        await asyncio.gather(*(r.train(role, everything, recited) for role in self.roles))
"""


@pytest.fixture
def events(monkeypatch):
    """When engines start and close, with the name of their weights, and when the trainer works."""
    seen = []
    start, close, train = engines.start_engine, TransformersEngine.close, Trainer.train
    monkeypatch.setattr(engines, "start_engine", lambda spec: seen.append(Path(spec.weights.name).name) or start(spec))
    monkeypatch.setattr(TransformersEngine, "close", lambda engine: seen.append("close") or close(engine))
    monkeypatch.setattr(Trainer, "train", lambda *args: seen.append("train") or train(*args))
    return seen


@pytest.fixture
def logical_gpu(monkeypatch):
    fake_gpu(monkeypatch)
    monkeypatch.setattr(gpus, "check_driver", lambda: "")


def policies(job, stage="eval"):
    episodes = read_rows(job["output"], "episodes")
    return {episode["turns"][0]["policy"] for episode in episodes if episode["stage"] == stage}


def test_a_run_needs_no_ray_and_scoring_needs_no_trainer(job, tmp_path):
    program = """
import sys, psutil, reasonray
reasonray.run("job.yaml", "rounds=0", local=True)
assert "reasonray.training.trainer" not in sys.modules
reasonray.run("job.yaml", local=True)
assert "reasonray.training.trainer" in sys.modules
assert "ray" not in sys.modules
assert not psutil.Process().children()
"""
    write_job(tmp_path / "job.yaml", job)
    result = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert policies(job) == {"base", "adapters/generator/round-001"}


def test_one_engine_serves_every_adapter_and_a_finished_run_starts_nothing(job, tiny, events, monkeypatch):
    summary = reasonray.run(job, "rounds=2", local=True)
    assert events == [tiny.name, "train", "train", "close"]
    monkeypatch.setattr("reasonray.training.adapters.try_adapter", lambda *_: events.append("try"))
    assert reasonray.run(job, "rounds=2", local=True)["best_round"] == summary["best_round"]
    assert len(events) == 4


def test_full_fine_tuning_replaces_the_engine(job, tiny, events):
    reasonray.run(job, "train.full=true", local=True)
    assert events == [tiny.name, "train", "close", "round-001", "close"]


def test_on_a_gpu_the_engine_makes_way_for_the_trainer(job, tiny, events, logical_gpu):
    reasonray.run(job, local=True)
    assert events == [tiny.name, "close", "train", tiny.name, "close"]


@pytest.mark.parametrize("wakes", [True, False])
def test_an_engine_that_can_sleep_does_and_is_replaced_if_it_does_not_wake(
    job, events, logical_gpu, monkeypatch, wakes
):
    async def sleep(_):
        events.append("sleep")

    async def wake(_):
        events.append("wake")
        assert wakes, "out of memory"

    monkeypatch.setattr(TransformersEngine, "sleep", sleep, raising=False)
    monkeypatch.setattr(TransformersEngine, "wake", wake, raising=False)
    monkeypatch.setattr(engines, "start_engine", lambda spec: events.append("start") or TransformersEngine(spec))
    monkeypatch.setattr("reasonray.driver.resources.check_engine", lambda plan: None)
    reasonray.run(job, "engine.kind=vllm", "sampling.stop=[a, e, i, o]", "select.min_reward=0", local=True)
    restart = [] if wakes else ["close", "start"]
    assert events == ["start", "sleep", "train", "wake", *restart, "close"]


def test_an_engine_that_stalls_is_replaced(job, tiny, events, monkeypatch):
    async def generate(engine, *args, real=TransformersEngine.generate):
        if "close" not in events:
            await asyncio.Future()
        return await real(engine, *args)

    monkeypatch.setattr(TransformersEngine, "generate", generate)
    monkeypatch.setattr(backend, "CHECK_SECONDS", 0.2)
    reasonray.run(job, "rounds=0", "limits.stall_seconds=1", local=True)
    assert events[:3] == [tiny.name, "close", tiny.name] and policies(job) == {"base"}


def test_trainings_that_a_method_starts_together_take_turns(job, tmp_path, monkeypatch):
    (tmp_path / "together.py").write_text(TOGETHER)
    busy, overlaps, train = [], [], Trainer.train

    def watched(*args):
        overlaps.append(len(busy))
        busy.append(True)
        try:
            return train(*args)
        finally:
            busy.pop()

    monkeypatch.setattr(Trainer, "train", watched)
    reasonray.run(job | {"method": f"{tmp_path}/together.py:Together"}, "rounds=1", "warm_start=null", local=True)
    assert overlaps == [0, 0]


def test_a_fault_in_training_stops_the_run_with_advice(job, monkeypatch):
    def train(*_):
        raise MemoryError("out of memory")

    monkeypatch.setattr(Trainer, "train", train)
    with pytest.raises(reasonray.RunError, match=r"training failed: .*lower train\.micro_batch_tokens"):
        reasonray.run(job, local=True)


def test_graders_that_hang_or_die_become_errors_in_several_workers(job, tmp_path, capfd):
    (tmp_path / "reward.py").write_text("""
import os, subprocess, sys

def reward(row, response):
    print("graded by", os.getpid())
    if row["id"] == "t100":
        child = subprocess.Popen([sys.executable, "-S", "-c", "import time; time.sleep(600)"])
        print("started", child.pid)
        child.wait()
    if row["id"] == "t101":
        os._exit(1)
    return float(sys.stdin.readline() == "")
""")
    limits = "limits={step_seconds: 1, retries: 0, max_error_share: 1}"
    reasonray.run(job, "rounds=0", "env_workers.replicas=2", limits, local=True)
    episodes = {episode["task_id"]: episode for episode in read_rows(job["output"], "episodes")}
    assert "more than 1 s" in episodes["t100"]["feedback"] and "process died" in episodes["t101"]["feedback"]
    assert [episodes[name]["outcome"] for name in ("t100", "t101", "t200")] == ["error", "error", "correct"]
    printed = capfd.readouterr().err.splitlines()
    graders = [line for line in printed if line.startswith("graded by")]
    assert graders[0] != graders[1]
    orphans = [int(line.split()[1]) for line in printed if line.startswith("started")]
    assert orphans
    for pid in orphans:
        with contextlib.suppress(psutil.NoSuchProcess):
            assert not alive(psutil.Process(pid))


def test_an_endpoints_programs_are_graded_in_the_sandbox(job, tmp_path):
    rows = [{"id": f"gives-{n}", "question": f"Give {n}.", "test_list": [f"assert f() == {n}"]} for n in (1, 2)]
    job |= {"env": "code", "tasks": {"eval": str(write_jsonl(tmp_path / "code.jsonl", rows))}, "rounds": 0}
    with MockEndpoint(lambda _: completion("```python\ndef f():\n    return 1\n```")) as served:
        job |= {"roles": {"generator": {"endpoint": {"url": served.url, "model": "served"}}}, "sampling": {}}
        reasonray.run(job, local=True)
    outcomes = {episode["task_id"]: episode["outcome"] for episode in read_rows(job["output"], "episodes")}
    assert outcomes == {"gives-1": "correct", "gives-2": "wrong"}


def test_a_run_inside_a_running_event_loop(job):
    async def cell():
        return reasonray.run(job, f"env={PLUGINS}:LastNumber", "rounds=0", local=True)

    assert asyncio.run(cell())["rounds"][0]["eval"]["eval"]["n"] == 2


@pytest.mark.parametrize(
    ("number", "status", "during"), [(signal.SIGINT, 130, "training"), (signal.SIGTERM, 143, "grading")]
)
def test_a_signal_stops_the_run_and_leaves_nothing(job, tmp_path, number, status, during):
    if during == "grading":
        (tmp_path / "reward.py").write_text("def reward(row, response):\n    print('held')\n    while True: pass\n")
    job |= {"train": {"epochs": 100_000}, "limits": {"step_seconds": 600}}
    log = tmp_path / "run/run.log"
    with Background(tmp_path, "run", write_job(tmp_path / "job.yaml", job), "--local") as run:
        run.until(lambda: "held" in run.output or (log.exists() and ": step 2/" in log.read_text()))
        assert run.family()
        os.killpg(run.process.pid, number)
        assert run.process.wait(60) == status, run.output
        assert "To resume" in run.output and "Traceback" not in run.output
        assert not run.family()
    assert not json.loads((tmp_path / "run/status.json").read_text())["running"]


@pytest.mark.vllm
def test_vllm_serves_a_script_without_a_main_guard_and_dies_with_it(job, tmp_path):
    job |= {"engine": {"kind": "vllm"}, "select": {"min_reward": 0}, "gpus": 0, "rounds": 1000}
    job["sampling"] |= {"stop": list("aeio"), "max_tokens": 60}
    write_job(tmp_path / "job.yaml", job)
    (tmp_path / "script.py").write_text("import reasonray\nreasonray.run('job.yaml', local=True)\n")
    with Background(tmp_path, module="script", cwd=tmp_path) as run:
        run.until(lambda: "Round 1" in run.output, 600)
        assert len(run.named("VLLM::EngineCore")) == 1
        run.process.kill()
        run.assert_leaves_nothing()
    assert policies(job) >= {"base", "adapters/generator/round-001"}


@pytest.mark.cluster
def test_a_run_moves_between_the_back_ends_and_stores_the_same(job, tmp_path):
    def stored(folder):
        fields = ("episode_id", "outcome", "reward")
        episodes = read_rows(folder, "episodes")
        return sorted((*map(episode.get, fields), episode["turns"][0]["text"]) for episode in episodes)

    job["gpus"] = 0
    reasonray.run(job, "rounds=3", f"output={tmp_path}/local", local=True)
    for rounds, local in ((1, True), (2, False), (3, True)):
        reasonray.run(job, f"rounds={rounds}", local=local)
    assert stored(job["output"]) == stored(tmp_path / "local")
    assert "adapters/generator/round-003" in policies(job)
