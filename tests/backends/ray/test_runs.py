"""Whole runs: a real model, real Ray and real Ray Train."""

import contextlib
import ipaddress
import json
import os
import re
import signal
import socket
import sys
import threading
import time
import traceback

import psutil
import pytest
import ray

import reasonray as api
from reasonray.backends.ray import connect
from reasonray.core.errors import RunError
from reasonray.driver.ledger import Ledger
from tests.support import models
from tests.support.cluster import wait_until
from tests.support.command import Background, reasonray, write_job
from tests.support.scripted_runs import PLUGINS, read_rows, write_jsonl

pytestmark = pytest.mark.ray


@pytest.fixture
def job(tmp_path):
    """A warm start teaches one-character replies, a quarter of them letters. ReST must find the letters."""
    (gate := tmp_path / "gate").touch()

    def rows(name, count):
        rows = [{"question": f"{name} {n:02}", "gate": str(gate), "response": "a123b456"[n % 8]} for n in range(count)]
        return str(write_jsonl(tmp_path / f"{name}.jsonl", rows))

    return {
        "model": str(models.make_model(tmp_path / "model", initializer_range=0.3)),  # a head that can be confident
        "env": f"{PLUGINS}:Letters",
        "method": f"{PLUGINS}:Gated",
        "tasks": {"train": rows("train", 32), "validation": rows("check", 32), "eval": rows("eval", 64)},
        "warm_start": {"tasks": rows("warm", 64)},
        "sampling": {"samples": 8, "max_tokens": 4, "temperature": 1.0},
        "evaluation": {"temperature": 1.0},
        "train": {"learning_rate": 5e-3, "epochs": 4},
        "engine": {"max_batch": 4},
        "limits": {"step_seconds": 600},
        "rounds": 1,
        "gpus": 0,
        "output": str(tmp_path / "run"),
    }


def assert_whole_and_learned(folder):
    expected = [f"round-000/demonstrate/{n}/generator/0" for n in range(1, 65)]
    for name, count in (("validation", 32), ("eval", 64)):
        stages = (f"round-000/{name}.base", f"round-000/{name}", f"round-001/{name}")
        expected += [f"{stage}/{n}/generator/0" for stage in stages for n in range(1, count + 1)]
    expected += [f"round-001/attempt/{n}/generator/{s}" for n in range(1, 33) for s in range(8)]
    episodes = read_rows(folder, "episodes")
    assert sorted(episode["episode_id"] for episode in episodes) == sorted(expected)
    assert not {"error", "timeout"} & {episode["outcome"] for episode in episodes}
    examples = read_rows(folder, "examples")
    assert len({example["episode_id"] for example in examples}) == len(examples)
    before, after = (result["eval"]["eval"] for result in json.loads((folder / "summary.json").read_text())["rounds"])
    assert after["low"] > before["high"]


def committed(folder):
    files = [*folder.glob("e*/**/*.parquet"), *folder.glob("stages/*/*.json")]
    return {file: file.stat().st_mtime_ns for file in files}


@pytest.mark.cluster
def test_kill_9_in_each_kind_of_stage_then_the_same_command_finishes(job, tmp_path):
    """Ray is killed in training, when it has an actor of every kind. The other stages are spared its slow start."""
    path = write_job(tmp_path / "job.yaml", job)
    folder, held, log = tmp_path / "run", tmp_path / "held", tmp_path / "run/run.log"
    before = {}
    for stage, gate, options in [
        ("round-000/train-generator", "", []),
        ("round-001/attempt", "grade train 31", ["--local"]),
        ("round-001/select-generator", "select-1 train 31", ["--local"]),
    ]:
        (tmp_path / "gate").write_text(gate)
        held.unlink(missing_ok=True)
        (folder / "status.json").unlink(missing_ok=True)  # only the last run waits for a dead driver's lease to end
        with Background(tmp_path, "run", path, *options) as run:
            if gate:
                run.until(lambda stage=stage: held.exists() and list(folder.glob(f"e*/{stage}/*.parquet")))
            else:
                run.until(lambda: log.exists() and "round-000: step 2/" in log.read_text())
            run.process.kill()
            (tmp_path / "gate").write_text("")
            run.assert_leaves_nothing()
        assert not (folder / f"stages/{stage}.json").exists()
        after = committed(folder)
        assert before.items() <= after.items()
        before = after
    result = reasonray("run", path)
    assert result.returncode == 0, result.stderr
    assert "95% interval" in result.stdout and "pid=" not in result.stdout + result.stderr
    assert before.items() < committed(folder).items()
    assert_whole_and_learned(folder)


def test_two_workers_on_loopback_alone_then_ctrl_c_then_resume_and_eval(job, tmp_path, command):
    path, folder = write_job(tmp_path / "job.yaml", job), tmp_path / "run"
    (home := tmp_path / "home").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as proxy:  # any HTTP request to another host would come here
        url = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        environment = os.environ | {
            "HOME": str(home),
            "http_proxy": url,
            "https_proxy": url,
            "no_proxy": "127.0.0.1,localhost",
        }
        for name in connect.LOOPBACK:
            environment.pop(name, None)
        (tmp_path / "gate").write_text("grade train 31")
        with Background(tmp_path, "run", path, "train.workers=2", env=environment) as run:
            run.until((tmp_path / "held").exists)
            assert len(run.named("ray::RayTrainWorker")) == 2
            assert listening_beyond_loopback(run) == []
            os.killpg(run.process.pid, signal.SIGINT)  # as a terminal sends it
            (tmp_path / "gate").write_text("")
            assert run.process.wait(90) == 130
            assert f"To resume: reasonray run {path} train.workers=2" in run.output and "Traceback" not in run.output
            run.assert_leaves_nothing()
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()

    status, _, error = command("run", path, "--local")
    assert status == 0, error
    assert_whole_and_learned(folder)

    _, printed, error = command("eval", folder, "--json")
    first = json.loads((folder / "summary.json").read_text())["rounds"][0]["eval"]["eval"]
    assert json.loads(printed)["eval"]["low"] > first["high"], error


@pytest.mark.cluster
def test_sigterm_to_every_process_stops_a_run_as_ctrl_c_does(job, tmp_path):
    """As Slurm sends it."""
    (tmp_path / "gate").write_text("grade eval 63")
    job |= {"rounds": 0, "warm_start": None}
    with Background(tmp_path, "run", write_job(tmp_path / "job.yaml", job)) as run:
        run.until((tmp_path / "held").exists)
        for process in [run.process, *run.family()]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.terminate()
        assert run.process.wait(90) == 143, run.output
        assert "To resume" in run.output and "Traceback" not in run.output
    assert not json.loads((tmp_path / "run/status.json").read_text())["running"]


def listening_beyond_loopback(run):
    def loopback(ip):
        address = ipaddress.ip_address(ip)
        return (getattr(address, "ipv4_mapped", None) or address).is_loopback

    sockets = [
        (p, c) for p in [run.process, *run.family()] for c in p.net_connections() if c.status == psutil.CONN_LISTEN
    ]
    assert sockets
    return [(process.name(), connection.laddr) for process, connection in sockets if not loopback(connection.laddr.ip)]


def threads_waiting_on_ray():
    stacks = map(traceback.extract_stack, sys._current_frames().values())
    return [stack for stack in stacks if any(re.search("/ray/(train|data)/", frame.filename) for frame in stack)]


@pytest.mark.cluster
def test_full_fine_tuning_from_python_stops_cleanly_and_outlives_its_actors(job, tmp_path, monkeypatch):
    def kill_actors():
        while not (tmp_path / "held").exists():
            time.sleep(0.1)
        for process in psutil.Process().children(recursive=True):
            if process.name().startswith(("ray::Engine", "ray::Environ", "ray::Rollout", "ray::RayTrain")):
                killed.append(process.name())
                process.kill()
        (tmp_path / "gate").write_text("")

    def stop(*_):
        raise RunError("stop here")

    killed = []
    (tmp_path / "gate").write_text("grade train 31")
    threading.Thread(target=kill_actors, daemon=True).start()
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    with connect.connect(None, cpus=2):  # fewer than the pools ask for
        with monkeypatch.context() as patched, pytest.raises(RunError, match="stop here"):
            patched.setattr(Ledger, "seal", stop)  # while the trainer waits for its first order
            api.run(job, "train.full=true", "train.learning_rate=1e-3")
        assert not threads_waiting_on_ray()  # Ray's shutdown would end this process
        wait_until(lambda: not any("mailbox" in name for name in ray.util.list_named_actors()))
        assert {group["state"] for group in ray.util.placement_group_table().values()} == {"REMOVED"}
        summary = api.run(job, "train.full=true", "train.learning_rate=1e-3")
    assert len(killed) == 4
    assert summary["rounds"][1]["policies"]["generator"] == {"base": "models/generator/round-001", "adapter": None}
    assert_whole_and_learned(tmp_path / "run")


@pytest.mark.vllm
def test_the_gsm8k_job_on_vllm(data, tmp_path, pytestconfig):
    """vLLM samples, Ray Train trains, and the same engine evaluates the new adapter."""
    overrides = [
        "model=HuggingFaceTB/SmolLM2-135M-Instruct",
        f"tasks.train={data}/gsm8k/train.jsonl",
        f"tasks.eval={data}/gsm8k/test.jsonl",
        f"tasks.validation={{path: {data}/gsm8k/train.jsonl, limit: 1}}",
        f"output={tmp_path}/run",
        *["tasks.train.limit=7", "tasks.eval.limit=3", "rounds=1", "gpus=0", "engine.kind=vllm", "sampling.samples=2"],
        # So small a sample may hold no right answer, and there must be something to train on.
        *["sampling.max_tokens=48", "sampling.stop=[.]", "select.min_reward=0", "train.epochs=1"],
    ]
    with Background(tmp_path, "run", pytestconfig.rootpath / "jobs/gsm8k.yaml", *overrides) as run:
        run.until(lambda: "Round 0" in run.output, 600)
        engine = run.named("VLLM::EngineCore")
        assert len(engine) == 1 and listening_beyond_loopback(run) == []
        run.until(lambda: "round 1 eval: started" in run.output, 600)
        assert run.named("VLLM::EngineCore") == engine
        assert run.process.wait(600) == 0, run.output
        run.assert_leaves_nothing()
    turns = [e["turns"][0] for e in read_rows(tmp_path / "run", "episodes") if e["stage"] == "eval"]
    assert [turn["policy"] for turn in turns] == ["base"] * 3 + ["adapters/generator/round-001"] * 3
    assert turns[0]["logprobs"] != turns[3]["logprobs"]


@pytest.mark.vllm
def test_one_vllm_engine_serves_generator_and_reflector_at_once_and_then_each_step_of_ppo(job, tmp_path):
    overrides = ["method=rerest", "engine={kind: vllm, max_batch: 64}", "train.objective=dpo", "train.epochs=2"]
    overrides += [
        "tasks.train.limit=8",
        "tasks.validation.limit=8",
        "tasks.eval.limit=8",
        "evaluation.procedures=[reflection]",
    ]
    overrides += ["evaluation.samples=2", "ppo={steps: 2, tasks_per_step: 8}"]
    with Background(tmp_path, "run", write_job(tmp_path / "job.yaml", job), *overrides) as run:
        run.until(lambda: "Round 0" in run.output, 600)
        engine = run.named("VLLM::EngineCore")
        run.until(lambda: "round 2 eval: started" in run.output, 600)
        assert run.named("VLLM::EngineCore") == engine and len(engine) == 1
        assert run.process.wait(600) == 0, run.output
    # These run concurrently, and each adapter passed its probe first.
    together = [
        e for e in read_rows(tmp_path / "run", "episodes") if (e["round"], e["stage"]) == (1, "eval.reflection")
    ]
    assert {(e["role"], e["turns"][0]["policy"]) for e in together} == {
        (role, f"adapters/{role}/round-001") for role in ("generator", "reflector")
    }
    policies = {e["turns"][0]["policy"] for e in read_rows(tmp_path / "run", "episodes") if e["stage"] == "ppo-0002"}
    assert policies == {"adapters/generator/round-002-ppo-0001"}
