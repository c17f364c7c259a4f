import itertools
import json
import shutil
from contextlib import closing

import pytest

from reasonray import UserError
from reasonray.envs.runtime.worker import EnvWorker
from reasonray.store.files import Store
from tests.support import models
from tests.support.scripted_runs import PLUGINS, ScriptedRun, sum_rows, write_jsonl


class Crash(Exception):
    pass


def results(run):
    summary = json.loads((run.folder / "summary.json").read_text())
    for stage in (stage for result in summary["rounds"] for stage in result["stages"]):
        del stage["seconds"]
    return run.rows("episodes"), run.rows("examples"), summary


@pytest.mark.long
def test_a_crash_at_any_write_resumes_to_the_uninterrupted_result(job, tmp_path, monkeypatch):
    warm = write_jsonl(tmp_path / "warm.jsonl", [row | {"response": "1"} for row in sum_rows(50, 1)])
    job |= {"method": f"{PLUGINS}:TwoRoles", "warm_start": {"tasks": str(warm)}}
    run = ScriptedRun(job, "tasks.train.limit=3", "tasks.eval.limit=2")
    commit = Store._commit
    with closing(EnvWorker(run.prepared.job.env, run.prepared.job.limits)) as env:
        expected = results(run.go(env))
        for survive in itertools.count():
            shutil.rmtree(run.folder)
            writes = itertools.count()

            def crashing(store, scratch, name, writes=writes, survive=survive):
                if next(writes) >= survive:
                    raise Crash
                commit(store, scratch, name)

            with monkeypatch.context() as patch:
                patch.setattr(Store, "_commit", crashing)
                try:
                    run.go(env)
                    break
                except Crash:
                    pass
            committed = {str(file.relative_to(run.folder)) for file in run.folder.rglob("*.parquet")}
            trained = len(list(run.folder.glob("stages/*/train-*.json")))
            assert results(run.go(env)) == expected
            assert not committed & set(run.backend.chunks)
            assert len(run.backend.orders) == 5 - trained
    assert survive > 60


def test_raising_rounds_goes_on_and_lowering_them_is_refused(job):
    whole = results(ScriptedRun(job, f"output={job['output']}-whole").go())
    ScriptedRun(job, "rounds=1").go()
    run = ScriptedRun(job).go()
    assert results(run) == whole and all("round-002" in chunk for chunk in run.backend.chunks)
    assert not ScriptedRun(job).go().backend.chunks
    with pytest.raises(UserError, match="already reached round 2"):
        ScriptedRun(job, "rounds=1").go()


def test_resources_batching_retries_and_locations_may_change(job, tmp_path):
    ScriptedRun(job, "rounds=1").go()
    moved = [
        shutil.move(job["tasks"]["train"], tmp_path / "moved.jsonl"),
        shutil.move(job["output"], tmp_path / "moved"),
    ]
    changes = (
        "engine.max_batch=2 train.micro_batch_tokens=64 train.batch_size=8 train.workers=2 limits.retries=9 gpus=0"
    )
    run = ScriptedRun(job, f"tasks.train={moved[0]}", f"output={moved[1]}", *changes.split()).go()
    assert len(run.summary.rounds) == 3 and len(run.backend.orders) == 1


def test_the_folders_own_job_file_resumes_it(job):
    run = ScriptedRun(job, "rounds=1").go()
    assert len(ScriptedRun(run.folder / "job.yaml", "rounds=2").go().backend.orders) == 1


@pytest.mark.parametrize(
    ("override", "named"),
    [
        ("seed=1", "seed was 0 and is now 1"),
        ("sampling.temperature=1", "sampling.temperature was 0.8 and is now 1.0"),
        ("train.lora.rank=8", "train.lora.rank was 16"),
        ("roles.generator.system=Hi", 'roles.generator.system was unset and is now "Hi"'),
        ("tasks.eval.limit=3", "the contents of tasks.eval changed"),
        ("tasks.eval=null", "tasks.eval was added or removed"),
        (f"env={PLUGINS}:Unruly", "the contents of env changed"),
    ],
)
def test_a_change_of_meaning_is_refused_and_named(job, override, named):
    run = ScriptedRun(job, "rounds=1").go()
    before = (run.folder / "job.yaml").read_text()
    with pytest.raises(UserError) as error:
        ScriptedRun(job, override).go()
    assert named in str(error.value) and (run.folder / "job.yaml").read_text() == before


def test_changed_tasks_plugin_and_weights_are_refused(job, tmp_path):
    plugin = shutil.copy(PLUGINS, tmp_path / "mine.py")
    job |= {"env": f"{plugin}:LastNumber", "model": str(models.make_model(tmp_path / "model"))}
    ScriptedRun(job, "rounds=0").go()
    write_jsonl(tmp_path / "train.jsonl", [*sum_rows(0, 11), sum_rows(11, 1)[0] | {"answer": 0}])
    plugin.write_text(plugin.read_text().replace("[-1:]", "[:1]"))
    models.make_model(tmp_path / "model", initializer_range=0.2)
    with pytest.raises(UserError, match=r"of env changed.* of model changed.* of tasks\.train changed"):
        ScriptedRun(job).go()


def test_a_foreign_folder_and_a_newer_format_are_left_alone(job, tmp_path):
    with pytest.raises(UserError, match="holds files that are not a run"):
        ScriptedRun(job, f"output={tmp_path}").go()
    run = ScriptedRun(job, "rounds=0").go()
    record = json.loads((run.folder / "run.json").read_text())
    (run.folder / "run.json").write_text(json.dumps(record | {"format": 99}))
    with pytest.raises(UserError, match="newer reasonray"):
        ScriptedRun(job).go()


def test_how_to_train_may_change_until_something_is_trained(job):
    ScriptedRun(job, "rounds=0").go()
    assert ScriptedRun(job, "train.learning_rate=1e-6").go().backend.orders[0].settings.learning_rate == 1e-6
