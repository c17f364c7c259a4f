"""A project whose run the last release of format 1 wrote. Only the folders of its paths were removed."""

import json
import shutil
from pathlib import Path

import pytest

from reasonray import UserError
from reasonray.results.folder import RunFolder
from reasonray.store.files import Store
from reasonray.store.identity import begun_in
from tests.support.scripted_runs import ScriptedRun, sum_rows, write_jsonl


@pytest.fixture(autouse=True)
def project(tmp_path, tiny, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "project"))
    shutil.copytree(tiny, "model")
    # The model is built anew for each test session, and its files name the version of Transformers.
    model = ScriptedRun("job.yaml").prepared.models["generator"].weights.fingerprint()
    edit_record(lambda record: record["fingerprints"].update(model=model))


def edit_record(change):
    record = json.loads(Path("run/run.json").read_text())
    change(record)
    Path("run/run.json").write_text(json.dumps(record))


def test_it_resumes_with_a_new_key_and_then_holds_none():
    before = RunFolder("run")
    assert "not-a-real-key" not in before.job.model_dump_json()
    scores = [result.eval["eval"].accuracy for result in before.summary.rounds]
    run = ScriptedRun("job.yaml", "rounds=2", "env.api_key=another-key").go()
    assert run.backend.chunks and all("round-002" in chunk for chunk in run.backend.chunks)
    assert [result.eval["eval"].accuracy for result in run.summary.rounds[:2]] == scores
    assert begun_in(Store(str(run.folder))) == 1
    assert not [file for file in run.folder.rglob("*.*") if file.is_file() and b"-key" in file.read_bytes()]


def test_it_is_compared_by_what_it_recorded_and_then_by_everything():
    with Path("last_number.py").open("a") as helper:
        helper.write("# not recorded\n")
    ScriptedRun("job.yaml").go()
    Path("last_number.py").write_text("def last_number(text): return '0'\n")
    with pytest.raises(UserError, match="the modules of env changed"):
        ScriptedRun("job.yaml").go()


def test_what_it_recorded_still_counts():
    write_jsonl(Path("eval.jsonl"), sum_rows(500, 1))
    shutil.rmtree("run/episodes")
    with pytest.raises(UserError, match=r"tasks\.eval changed"):
        ScriptedRun("job.yaml").go()


def test_its_first_adapter_goes_by_its_path_once():
    adapter = shutil.copytree("run/adapters/generator/round-001", Path("first").resolve())
    (adapter / "adapter_config.json").write_text('{"r": 16}')
    (adapter / "probe.json").write_text("{}")
    other = shutil.copytree(adapter, Path("other"))
    edit_record(lambda record: record["job"].update(adapter=str(adapter)))
    with pytest.raises(UserError, match="the first weights changed"):
        ScriptedRun("job.yaml", f"adapter={other}").go()
    assert not ScriptedRun("job.yaml", "adapter=first").go().backend.chunks
    (adapter / "adapter_model.safetensors").write_bytes(b"retrained")
    with pytest.raises(UserError, match="the first weights changed"):
        ScriptedRun("job.yaml", "adapter=first").go()


def test_it_goes_on_without_partial_credit_also_from_its_own_job_file():
    assert not ScriptedRun("job.yaml").go().prepared.job.select.partial_credit
    assert not ScriptedRun("run/job.yaml", "env.api_key=another-key").go().prepared.job.select.partial_credit
