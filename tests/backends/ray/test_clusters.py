"""Runs on clusters of several nodes with logical GPUs."""

import json
import re
import subprocess
import time
from pathlib import Path

import pytest

from benchmarks import faults
from reasonray.store.files import Store
from tests.support import models
from tests.support.cluster import ROOT, S3, LocalCluster, wait_until
from tests.support.command import Background, alive, reasonray, write_job
from tests.support.scripted_runs import PLUGINS, read_rows, sum_rows, write_jsonl

pytestmark = pytest.mark.cluster
SCRIPTED = {"module": "tests.support.scripted"}


def scrape(cluster):
    """The names of the metrics that the nodes export now."""
    names = set()
    for group in json.loads((cluster.folder / "ray/prom_metrics_service_discovery.json").read_text()):
        for target in group["targets"]:
            try:
                names.update(
                    re.findall(r"^(ray_reasonray_\w+)\{", cluster.get(f"http://{target}/metrics"), re.MULTILINE)
                )
            except OSError:  # a node that is just leaving
                continue
    return names


def test_a_submitted_job_scales_from_zero_and_back(job, tmp_path):
    secret = "hf_not-a-real-token"
    (plugin := tmp_path / "mine.py").write_text(PLUGINS.read_text())
    (pace := tmp_path / "pace").touch()
    job |= {
        "env": {"name": f"{plugin}:Paced", "pace": str(pace), "any_reply": True},
        "sampling": {"samples": 8, "max_tokens": 16, "temperature": 1.0, "stop": list("aeiou")},
        "engine": {"kind": "transformers", "max_batch": 4},
        "env_workers": {"replicas": 1},
        "trackers": ["tensorboard"],
        "rounds": 1,
        "grpo": {"steps": 6, "tasks_per_step": 3},
    }
    path = write_job(tmp_path / "job.yaml", job)
    with S3() as s3, LocalCluster(grows_to=2, RAY_metrics_report_interval_ms="2000") as cluster:
        client = {"env": cluster.environment | {"HF_TOKEN": secret}}
        command = ("submit", path, f"output={s3.uri('first')}", "--address", cluster.dashboard)
        never = reasonray(*command, "gpus=3", **client)
        assert never.returncode == 2 and re.search(r"asks for 3 GPUs.*grows to .*2 x \(4 CPUs, 1 GPUs\)", never.stdout)
        assert len(cluster.nodes()) == 1

        exported = set()
        with Background(tmp_path, *command, "gpus=2", **client) as run:
            run.until(lambda: "Submitted" in run.output)
            for shipped in (plugin, Path(job["tasks"]["train"])):
                shipped.unlink()
            run.until(lambda: "Round 0" in run.output and len(cluster.named("ray::Engine")) == 2)
            assert len(cluster.nodes()) == 3
            assert {"engine", "environment", "rollout"} <= {a["name"].split("-")[0] for a in cluster.listed("actors")}
            cluster.named("ray::Rollout")[0].kill()
            status = reasonray("status", s3.uri("first")).stdout
            assert "running on" in status and re.search(r"Stage +round [01] ", status)
            pace.unlink()
            while run.process.poll() is None:
                exported |= scrape(cluster)
                time.sleep(1)
            assert run.process.returncode == 0 and "95% interval" in run.output and "\x1b" not in run.output, run.output
        wait_until(lambda: len(cluster.nodes()) == 1)

        queried = set(re.findall(r"ray_reasonray_\w+", (ROOT / "docker/grafana/reasonray.json").read_text()))
        assert len(queried) == 9 and queried <= exported
        assert json.loads(cluster.get("/api/train/v2/runs/v1"))["train_runs"]
        assert "finished" in reasonray("status", s3.uri("first")).stdout
        stored = Store(s3.uri("first")).fetch("")
        assert (stored / "adapters/generator/round-001/adapter_model.safetensors").exists()
        # Group RL followed, with one GPU for each side: each step sampled while the one before it trained.
        policies = {e["stage"]: e["turns"][0]["policy"] for e in read_rows(stored, "episodes")}
        assert policies["grpo-0006"] == "adapters/generator/round-002-grpo-0004"
        assert [path.name for path in stored.glob("adapters/generator/round-002*")] == ["round-002-grpo-0006"]
        assert len(list(cluster.folder.glob("cache/reasonray/*/adapter_config.json"))) <= 2
        assert list(stored.glob("tensorboard/events.*"))
        assert (
            subprocess.run(["grep", "-rlF", secret, stored, cluster.folder / "ray/session_latest/logs/"]).returncode
            == 1
        )


@pytest.mark.parametrize(("gpus", "sleep"), [(1, True), (8, False)])
def test_every_gpu_samples_and_then_every_gpu_trains(job, tmp_path, gpus, sleep):
    (pace := tmp_path / "pace").touch()
    job |= {"rounds": 1, "engine": {} if sleep else {"sleep": False}, "env_workers": {"replicas": 1}}
    job |= {"env": {"name": f"{PLUGINS}:Paced", "pace": str(pace)}, "sampling": {"samples": 8, "max_tokens": 30}}
    with LocalCluster(head_cpus=2, head_gpus=gpus, SCRIPT_EVENTS=str(tmp_path / "events")) as cluster:
        command = ("run", write_job(tmp_path / "job.yaml", job), "--address", cluster.address)
        with Background(tmp_path, *command, env=cluster.environment, **SCRIPTED) as run:
            run.until(lambda: len(cluster.named("ray::Engine")) == gpus)
            run.until(lambda: len(cluster.named("ray::RayTrainWorker")) == gpus)
            assert len(cluster.named("ray::Engine")) == (gpus if sleep else 0)
            run.until(lambda: "round 1 eval: started" in run.output)
            assert not cluster.listed("actors", class_name="RayTrainWorker", state="ALIVE")
            assert run.process.wait(200) == 0, run.output
    events = (tmp_path / "events").read_text().splitlines()
    if sleep:
        assert events == ["start 0", "sleep 0", "wake 0", "close 0"]
    else:
        assert {f"start {gpu}" for gpu in range(gpus)} <= set(events)


def test_a_task_that_kills_its_engine_is_set_aside_and_a_role_has_its_own_model(job, tmp_path):
    rows = sum_rows(100, 40)
    rows[7]["question"] = "poison 1 + 1"
    write_jsonl(tmp_path / "eval.jsonl", rows)
    job |= {"rounds": 1, "limits": {"retries": 1}, "method": f"{PLUGINS}:TwoRoles", "gpus": 0}
    job["roles"] = {"fixer": {"model": str(models.make_model(tmp_path / "other", "qwen3", hidden_size=32))}}
    with Background(tmp_path, "run", write_job(tmp_path / "job.yaml", job), **SCRIPTED) as run:
        assert run.process.wait(400) == 0 and "task 't107' (error): Set aside" in run.output, run.output
    episodes = read_rows(tmp_path / "run", "episodes")
    assert [e["task_id"] for e in episodes if e["outcome"] == "error"] == ["t107", "t107"]
    assert len([e for e in episodes if e["stage"] == "eval"]) == 80
    adapter = json.loads((tmp_path / "run/adapters/fixer/round-001/adapter_config.json").read_text())
    assert adapter["base_model_name_or_path"] == str(tmp_path / "other")


def test_one_fault_of_each_kind(tmp_path):
    can_mount = subprocess.run(["unshare", "--mount", "mount", "-t", "tmpfs", "tmpfs", tmp_path]).returncode == 0
    kinds = dict.fromkeys(faults.FIFTY, 1) | {"notice": 0, "disk": int(can_mount)}
    faults.weather(kinds, outage=1, tasks=90, rounds=1)


def test_a_frozen_training_worker_is_noticed_and_training_goes_on(job, tmp_path):
    """The other worker then waits in a collective, as all do when NCCL hangs."""
    job |= {"rounds": 1, "gpus": 0, "limits": {"stall_seconds": 15}, "train": {"workers": 2, "epochs": 30}}
    log = tmp_path / "run/run.log"
    with Background(tmp_path, "run", write_job(tmp_path / "job.yaml", job), **SCRIPTED) as run:
        run.until(lambda: log.exists() and "round-001: step 2/" in log.read_text())
        frozen = run.named("ray::RayTrainWorker")[0]
        frozen.suspend()
        run.until(lambda: not alive(frozen), 120)
        assert run.process.wait(300) == 0, run.output
    assert "the trainer did not finish a pass" in log.read_text()


def test_four_roles_each_in_its_own_pool_on_two_nodes(job, roomy, tmp_path):
    roles = ("generator", "decomposer", "verifier", "teacher")
    job |= {"model": roomy, "method": {"name": "lm2", "teacher": True, "max_steps": 1}, "rounds": 1, "gpus": 5}
    job |= {
        "roles": {role: {"engine": {"gpus": 0.75, "replicas": 1}} for role in roles},
        "env_workers": {"replicas": 1},
    }
    job |= {"sampling": {"samples": 1, "max_tokens": 30}, "train": {"workers": 1, "epochs": 1}}
    with LocalCluster(head_cpus=2, head_gpus=3) as cluster:
        cluster.add_node(cpus=2, gpus=2)
        command = ("run", write_job(tmp_path / "job.yaml", job), "--address", cluster.address)
        with Background(tmp_path, *command, env=cluster.environment, **SCRIPTED) as run:
            run.until(lambda: "select-verifier: started" in run.output)
            engines = cluster.listed("actors", class_name="Engine", state="ALIVE")
            assert run.process.wait(400) == 0, run.output
    assert sorted(actor["name"].split("-")[1] for actor in engines) == sorted(roles)
    assert len({actor["node_id"] for actor in engines}) == 2
    episodes = read_rows(tmp_path / "run", "episodes")
    assert {(e["role"], e["turns"][0]["policy"]) for e in episodes if (e["round"], e["stage"]) == (1, "eval")} == {
        ("generator", "base"),
        ("decomposer", "adapters/decomposer/round-001"),
        ("verifier", "adapters/verifier/round-001"),
    }


def test_a_submitted_pilot_on_two_logical_gpus(job, tmp_path):
    """It finds all in order, except that the GPUs are not real."""
    (plugin := tmp_path / "mine.py").write_text("def odd(row, response):\n    return len(response) % 2\n")
    job |= {"env": f"{plugin}:odd", "gpus": 2, "engine": {"kind": "transformers"}, "env_workers": {"replicas": 1}}
    # It accepts nothing, so that the trainer starts only once.
    job |= {"sampling": {"samples": 2, "max_tokens": 8}, "train": {"micro_batch_tokens": 128}}
    with S3() as s3, LocalCluster(head_cpus=2, head_gpus=2) as cluster:
        command = ("submit", write_job(tmp_path / "job.yaml", job), f"output={s3.uri('piloted')}", "--pilot")
        result = reasonray(*command, "--address", cluster.dashboard, env=cluster.environment)
        assert Store(s3.uri("piloted")).names() == []
    checks = dict(re.findall(r"(?m)^  (\w+) +(ok|FAILED):", result.stdout))
    expected = dict.fromkeys(["storage", "all_reduce", "run", "loss", "adapter", "hand_over"], "ok")
    assert checks == expected | {"driver": "FAILED", "devices": "FAILED"}, result.stdout + result.stderr
    assert result.returncode == 1 and "GPU hours" in result.stdout and "only logical" in result.stdout


def test_what_the_autoscaler_cannot_give_fails_soon_also_where_node_types_are_hidden(job, tmp_path):
    """As under KubeRay."""
    with LocalCluster(head_cpus=2, grows_to=2, HIDE_NODE_TYPES="1") as cluster:
        for wish in ("engine.accelerator=A100", "engine.gpus=2"):
            command = ("run", write_job(tmp_path / "job.yaml", job), "gpus=2", wish, "--address", cluster.address)
            with Background(tmp_path, *command, env=cluster.environment, **SCRIPTED) as run:
                assert run.process.wait(200) == 2 and "its autoscaler can add no node" in run.output, run.output
