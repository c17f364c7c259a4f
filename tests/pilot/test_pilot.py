"""The `pilot` command on a tiny real model, and each of its checks with its fault planted."""

import json
import re
import socket
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest
import torch

from reasonray.backends import gpus
from reasonray.backends.local.backend import LocalBackend
from reasonray.driver.resources import GIB
from reasonray.engines.lora import Adapters
from reasonray.engines.transformers import TransformersEngine
from reasonray.pilot import bursts
from reasonray.store.files import Store
from reasonray.training import collective, probing
from reasonray.training.objectives import Likelihood
from tests.support.command import write_job
from tests.support.gpus import fake_gpu
from tests.support.scripted_runs import ScriptedRun, sum_rows, write_jsonl

REWARDS = """
def coin(row, response):
    return len(response) % 2

def never(row, response):
    return 0

def score(completions, **columns):
    return [2.0 + len(str(completion)) for completion in completions]

def broken_on_one(row, response):
    return 1 / (row["id"] != "t3")
"""


@pytest.fixture
def job(job, tmp_path):
    (tmp_path / "rewards.py").write_text(REWARDS)
    job["tasks"]["train"] = str(write_jsonl(tmp_path / "train.jsonl", sum_rows(0, 16)))
    job["tasks"]["validation"] = str(write_jsonl(tmp_path / "validation.jsonl", sum_rows(200, 4)))
    sampling = {"samples": 4, "max_tokens": 8, "temperature": 1.0, "stop": list("aeiouAEIOU0123456789")}
    return job | {"env": f"{tmp_path}/rewards.py:coin", "sampling": sampling, "engine": {"kind": "transformers"}}


@pytest.fixture
def pilot(job, command, tmp_path, monkeypatch):
    monkeypatch.setattr(bursts, "GROWTH", 64)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return lambda *args: command("pilot", write_job(tmp_path / "job.yaml", job), "--local", *args)


@pytest.fixture
def failed(pilot, job):
    """The details of the checks that failed, by name."""

    def run(*overrides):
        status, out, err = pilot("--json", *overrides)
        assert status == 1, out + err
        assert not Path(job["output"]).exists()
        return {check["name"]: check["detail"] for check in json.loads(out)["checks"] if not check["ok"]}

    return run


def test_a_mixed_job_has_figures_and_advice_for_each_source(pilot, job, tmp_path):
    hard = {"path": str(write_jsonl(tmp_path / "hard.jsonl", sum_rows(50, 4))), "env": f"{tmp_path}/rewards.py:never"}
    job["tasks"]["train"] = [job["tasks"]["train"], hard | {"max_tokens": 1, "stop": []}]
    _, out, err = pilot("--json")
    found = json.loads(out)
    assert found["sources"]["train"]["accuracy"] > 0 == found["sources"]["hard"]["accuracy"], out + err
    assert found["advice"][0].startswith("hard: ") and "Raise tasks.train.hard.max_tokens from 1" in found["advice"][0]


@pytest.mark.parametrize(
    ("method", "reward", "named"), [("rest", "never", "ladder"), ("ladder", "never", "rest"), ("rest", "score", "grpo")]
)
def test_it_names_the_method_that_its_sample_calls_for(pilot, roomy, tmp_path, method, reward, named):
    _, out, err = pilot("--json", f"model={roomy}", f"method={method}", f"env={tmp_path}/rewards.py:{reward}")
    assert re.findall(r"`method: (\w+)`", " ".join(json.loads(out)["advice"])) == [named], out + err


def test_a_job_that_generates_with_a_teacher_is_forecast_without_training(pilot, job):
    job |= {"method": "distill", "roles": {"teacher": {"model": job["model"]}}}
    status, out, err = pilot("--json", "generate.token_cap=1", "sampling.samples=1")
    assert status == 0, out + err
    found = json.loads(out)
    assert "teacher" in next(check["detail"] for check in found["checks"] if check["name"] == "run")
    assert found["forecast"]["sampling"] > 0 == found["forecast"]["training"] == found["forecast"]["evaluating"]


def test_a_sound_job_passes_and_its_output_is_not_made(pilot, job):
    status, out, err = pilot("--json", f"output={job['output']}/deep/er")
    assert status == 0, out + err
    found = json.loads(out)
    assert [check["name"] for check in found["checks"]] == ["storage", "devices", "run", "loss", "adapter", "learning"]
    assert 0 < found["accuracy"] < 1 - found["truncated"] < 1 and found["episodes"] == 64
    assert [sample["outcome"] == "correct" for sample in found["samples"]] == [True, False]
    assert found["seconds"] == pytest.approx(sum(found["forecast"].values())) and min(found["forecast"].values()) > 0
    assert not Path(job["output"]).exists()


def test_a_run_in_the_output_is_left_as_it_was(pilot, job):
    folder = ScriptedRun(job, "rounds=0").go().folder
    before = {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}
    status, out, _ = pilot("seed=5", "sampling.stop=[z]")
    assert {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()} == before
    assert "Raise sampling.max_tokens from 8" in out and "forecast" in out and status in (0, 1)


@pytest.mark.parametrize(
    "overrides",
    [
        ["method=rerest", "train.objective=dpo"],
        ["ppo={steps: 50, tasks_per_step: 8}", "warm_start={}", "tasks.train.columns.response=id"],
    ],
)
def test_other_recipes_are_flown_whole(pilot, roomy, overrides):
    status, out, err = pilot("--json", f"model={roomy}", *overrides)
    assert status == 0, out + err
    stages = next(check["detail"] for check in json.loads(out)["checks"] if check["name"] == "run")
    assert "repair" in stages if "method=rerest" in overrides else "demonstrate" in stages and "ppo-0002" in stages


def test_a_mistake_in_the_job_is_no_failed_check(pilot):
    status, out, err = pilot("train.lora.targets=[nothing]")
    assert (status, out) == (2, "") and "train.lora.targets" in err


def test_storage_that_cannot_be_written(failed, tmp_path):
    (tmp_path / "file").touch()
    assert list(failed(f"output={tmp_path}/file/run")) == ["storage"]


def test_storage_that_cannot_be_deleted_from(failed, monkeypatch):
    delete = Store.delete
    monkeypatch.setattr(Store, "delete", lambda store, name: name == "trial" or delete(store, name))
    assert "still there" in failed()["storage"]


def test_a_driver_too_old_for_torch(failed, monkeypatch):
    fake_gpu(monkeypatch, cuda="12.2")
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", lambda: None)
    detail = failed("gpus=1")["driver"]
    assert "driver 535.1, for CUDA up to 12.2" in detail and "built for CUDA 13.0" in detail


def test_an_engine_in_another_dtype(failed, monkeypatch):
    status = TransformersEngine.status
    monkeypatch.setattr(TransformersEngine, "status", lambda engine: replace(status(engine), dtype="float16"))
    detail = "engine on cpu in float16, not the CPU in float32 or bfloat16; training on cpu in float32"
    assert failed() == {"devices": detail}


def test_a_gpu_job_on_the_cpu_whose_gpu_is_never_given_back(failed, monkeypatch):
    fake_gpu(monkeypatch, used=lambda: 15 * GIB)
    monkeypatch.setattr(gpus, "check_driver", lambda: "")
    checks = failed("gpus=1")
    assert "engine found 15.0 of its GPU's 22 GiB still in use" in checks["hand_over"]
    assert "not cuda in bfloat16" in checks["devices"]


def test_workers_that_cannot_all_reduce(failed, monkeypatch):
    async def train(*_):  # the second worker never comes
        listener = socket.create_server(("127.0.0.1", 0))
        collective.join(listener.getsockname(), listener, 0, 2, torch.device("cpu"), timedelta(seconds=2))

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setattr(collective, "JOIN_SECONDS", 0.3)
    monkeypatch.setattr(LocalBackend, "train", train)
    assert "2 training workers did not finish an all-reduce" in failed()["all_reduce"]


def test_workers_that_all_reduce_too_slowly(failed, monkeypatch):
    async def observe(backend, real=LocalBackend.observe):
        observed = await real(backend)
        observed.trainers = [replace(report, all_reduce_seconds=31) for report in observed.trainers]
        return observed

    monkeypatch.setattr(LocalBackend, "observe", observe)
    assert list(failed()) == ["all_reduce"]


def test_a_loss_that_overflows_only_at_the_longest_example(failed, job, tmp_path, monkeypatch):
    def loss(_, examples, logprobs):
        return -logprobs.sum() * (float("inf") if len(examples[0].input_ids) > 200 else 1)

    # The long task is in no round of this job, so only the stress test can meet its length.
    long = {"id": "long", "question": "1 + " * 60 + "1?", "answer": 61}
    write_jsonl(tmp_path / "train.jsonl", [*sum_rows(0, 16), long])
    monkeypatch.setattr(Likelihood, "loss", loss)
    assert list(failed("tasks_per_round=4")) == ["loss"]


def test_an_engine_that_ignores_its_adapter(failed, monkeypatch):
    monkeypatch.setattr(Adapters, "use", lambda *_: None)
    assert "by 0 in the engine" in failed()["adapter"]


def test_an_engine_whose_adapter_changes_the_base(failed, monkeypatch):
    def use(adapters, _):
        adapters._active = [(factors, None) for factors in adapters._loaded.values()]

    monkeypatch.setattr(Adapters, "use", use)
    assert "also changes requests that do not name it" in failed()["adapter"]


def test_an_adapter_that_does_not_stand_clear_of_the_noise(failed, monkeypatch):
    async def score(engine, *args, real=TransformersEngine.score):
        return [value + 0.015 for value in await real(engine, *args)]

    monkeypatch.setattr(TransformersEngine, "score", score)
    monkeypatch.setattr(probing, "MAX_RAISES", 0)
    assert "not 10 times the noise" in failed("train.learning_rate=1e-6")["adapter"]


def test_a_grader_that_fails_on_one_task(failed, tmp_path):
    checks = failed(f"env={tmp_path}/rewards.py:broken_on_one", "limits={max_error_share: 0.5, retries: 0}")
    assert list(checks) == ["run"] and "ZeroDivisionError" in checks["run"]


def test_a_job_with_nothing_to_learn_from_is_told_what_to_do(pilot, tmp_path):
    status, out, _ = pilot(f"env={tmp_path}/rewards.py:never")
    assert status == 1 and "Failed: learning." in out and "Warm-start" in out
    assert Path(out.split("output is in ")[1].strip().rstrip(".")).exists()
