"""`eval`, `solve` and `submit` with one task file that is split, and with a run that did not help."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from reasonray.backends.ray.submit import submit
from reasonray.config.load import load_job
from tests.support.scripted_runs import ScriptedRun, script_inference, sum_rows, sums, write_jsonl


def ruined(prompt, adapter, rng):
    return "no" if adapter else sums(prompt, adapter, rng)


@pytest.fixture
def runs(monkeypatch):
    return script_inference(monkeypatch, ruined)


@pytest.fixture
def job(job, tmp_path):
    tasks = write_jsonl(tmp_path / "all.jsonl", sum_rows(0, 100))
    return job | {"tasks": str(tasks), "rounds": 1, "seed": 3, "sampling": {"samples": 1, "max_tokens": 60}}


def test_eval_scores_the_held_out_part_with_the_start_if_training_did_not_help(job, command, runs):
    run = ScriptedRun(job, script=ruined).go()
    code, out, error = command("eval", "run", "--json")
    assert code == 0 and "Training did not help" in error
    assert runs[0].prepared.tasks.eval == run.prepared.tasks.eval
    assert json.loads(out)["eval"]["accuracy"] == run.summary.rounds[0].eval["eval"].accuracy > 0

    code, out, error = command("eval", "run", "--json", "--round", 1, "seed=4")
    assert json.loads(out)["eval"]["accuracy"] == 0 and "did not help" not in error
    assert runs[1].prepared.tasks.eval == run.prepared.tasks.eval

    code, out, error = command("solve", "run", "20 + 20?")
    assert code == 0 and "Training did not help" in error and not runs[2].requests[0][0].adapter


def test_submit_sends_the_file_once_and_the_cluster_splits_it_alike(job, tmp_path):
    client = SimpleNamespace(submit_job=lambda runtime_env, **_: shutil.copytree(runtime_env["working_dir"], node))
    node, here = tmp_path / "node", ScriptedRun(job).prepared.fingerprints()
    submit(client, load_job(job), [])
    Path(job["tasks"]).unlink()
    assert len(list(node.rglob("*.jsonl"))) == 1
    assert ScriptedRun(node / "job.yaml").prepared.fingerprints() == here


def test_eval_refuses_a_split_that_would_score_tasks_that_were_trained_on(job, command, runs):
    ScriptedRun(job).go()
    assert command("eval", "run", "tasks.eval.limit=5")[0] == 0
    code, _, error = command("eval", "run", "tasks.limit=60")
    assert code == 2 and "now splits otherwise" in error
