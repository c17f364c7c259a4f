"""Run folders with parts deleted or damaged never give a wrong result."""

import itertools
import json
import os
import shutil
from contextlib import closing

import pytest

from reasonray import UserError
from reasonray.envs.runtime.worker import EnvWorker
from reasonray.store.files import Store
from reasonray.store.identity import check_folder
from tests.support.scripted_runs import ScriptedRun, sum_rows, write_jsonl

PARTS = ("episodes", "examples", "stages", "allocations", "adapters", "summary.json")


@pytest.fixture
def run(job):
    return ScriptedRun(job, "rounds=1").go()


def delete(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def test_the_check_stands_while_any_result_is_left(run, job, tmp_path):
    other_tasks = f"tasks.eval={write_jsonl(tmp_path / 'other.jsonl', sum_rows(500, 7))}"
    changed = [ScriptedRun(job, "rounds=1", change).prepared for change in (other_tasks, "train.learning_rate=0.1")]
    prints = [prepared.fingerprints() for prepared in changed]
    for kept in itertools.chain(itertools.combinations(PARTS, 1), itertools.combinations(PARTS, len(PARTS) - 1)):
        copy = shutil.copytree(run.folder, tmp_path / "-".join(kept))
        for part in set(PARTS) - set(kept):
            delete(copy / part)
        store = Store(str(copy))
        if kept == ("allocations",):
            assert not check_folder(store, changed[0].job, prints[0])
            continue
        with pytest.raises(UserError, match=r"tasks\.eval changed"):
            check_folder(store, changed[0].job, prints[0])
        if kept != ("examples",):  # those were selected before any training
            with pytest.raises(UserError, match=r"train\.learning_rate was"):
                check_folder(store, changed[1].job, prints[1])


def test_weights_are_not_trained_again_under_their_old_scores(run, job):
    delete(run.folder / "stages")
    with pytest.raises(UserError, match=r"train-generator\.json is missing, and later work rests on it"):
        ScriptedRun(job, "rounds=1").go()


def test_deleted_weights_are_named(run, job):
    delete(run.folder / "adapters")
    with pytest.raises(UserError, match="adapters/generator/round-001 is missing"):
        ScriptedRun(job, "rounds=2").go()


def cut(file):
    os.truncate(file, 500)


def flip(file):
    content = bytearray(file.read_bytes())
    content[30:40] = bytes(255 - byte for byte in content[30:40])
    file.write_bytes(content)


@pytest.mark.parametrize("damage", [cut, flip, lambda file: file.write_bytes(b"")])
def test_an_unsealed_stage_plays_a_damaged_chunk_again(job, damage):
    run = ScriptedRun(job, "rounds=0").go()
    before, chunk = run.rows("episodes"), "episodes/round-000/eval/000000.parquet"
    delete(run.folder / "stages/round-000/eval.json")
    damage(run.folder / chunk)
    assert run.go().backend.chunks == [chunk] and run.rows("episodes") == before


@pytest.mark.parametrize(("damage", "problem"), [(cut, "damaged"), (os.remove, "missing")])
def test_a_sealed_chunk_that_is_needed_is_named(run, job, damage, problem):
    damage(run.folder / "examples/round-001/select-generator/000001.parquet")
    with pytest.raises(UserError, match=rf"select-generator/000001\.parquet is {problem}; restore it"):
        ScriptedRun(job, "rounds=2").go()


def test_nothing_of_the_users_is_deleted_or_overwritten(job, tmp_path):
    folder = tmp_path / "run"
    (folder / ".tmp").mkdir(parents=True)
    (folder / ".tmp/notes").write_text("mine")
    (folder / "status.json").write_text('{"mine": 1}')
    run = ScriptedRun(job, "rounds=0")
    with pytest.raises(UserError, match="holds files that are not a run"):
        run.go()
    (folder / "status.json").unlink()
    with closing(EnvWorker(run.prepared.job.env, run.prepared.job.limits)) as env:
        run.go(env).go(env)
    assert (folder / ".tmp/notes").read_text() == "mine"
    assert json.loads((folder / "summary.json").read_text())["finished"]
