"""`eval`, `solve` and `diagnose` on the user's own run folders, and on other people's."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from reasonray.backends.ray.submit import submit
from reasonray.config.load import load_job
from tests.support.scripted_runs import ScriptedRun, script_inference

REWARD = """
from pathlib import Path
from shutil import copyfile
from lenient import SCORE

Path("loaded").touch()

def score(row, response):
    return SCORE
"""


@pytest.fixture(autouse=True)
def user(monkeypatch, tmp_path):
    def become(name):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / name))

    become("me")
    return become


@pytest.fixture(autouse=True)
def locally(monkeypatch):
    script_inference(monkeypatch)


@pytest.fixture
def job(job, tmp_path, command):
    (tmp_path / "reward.py").write_text(REWARD)
    (tmp_path / "lenient.py").write_text("SCORE = 1")
    return job | {"env": "reward.py:score", "rounds": 0}


def edit_job(folder, **changes):
    record = json.loads(Path(folder, "run.json").read_text())
    record["job"] |= changes
    Path(folder, "run.json").write_text(json.dumps(record))


def refused(result):
    return result[0] == 2 and "--trust" in result[2]


def test_a_strangers_code_is_run_only_with_trust(job, command, user):
    ScriptedRun(job).go()
    user("stranger")
    Path("loaded").unlink()
    assert refused(command("eval", "run")) and refused(command("solve", "run", "1 + 1?"))
    assert command("eval", "run", "--env", "math")[0] == 0 and not Path("loaded").exists()
    assert command("eval", "run", "--trust")[0] == 0 and Path("loaded").exists()


@pytest.mark.parametrize(("answer", "code"), [(True, 0), (False, 2)])
def test_a_terminal_is_asked(job, command, user, monkeypatch, answer, code):
    ScriptedRun(job).go()
    user("stranger")
    terminal, questions = SimpleNamespace(isatty=lambda: True), []
    monkeypatch.setattr("reasonray.cli.inference.sys", SimpleNamespace(stdin=terminal, stderr=terminal))
    monkeypatch.setattr("typer.confirm", lambda question, **_: questions.append(question) or answer)
    assert command("eval", "run")[0] == code and "reward.py:score" in questions[0]


def test_a_run_folder_cannot_have_a_file_read_as_its_template(job, command, tmp_path):
    ScriptedRun(job).go()
    (tmp_path / "private.txt").write_text("{{ secret }}")
    edit_job("run", chat_template=str(tmp_path / "private.txt"))
    code, _, error = command("eval", "run")
    assert code == 2 and "no run would have stored" in error


def test_an_own_run_may_move_and_its_reward_be_edited(job, command):
    ScriptedRun(job).go().folder.rename("moved")
    Path("lenient.py").write_text("SCORE = 0.0")
    code, out, _ = command("eval", "moved", "--json")
    assert (code, json.loads(out)["eval"]["accuracy"]) == (0, 0)


def test_a_folder_cannot_make_itself_the_users_own(job, command, tmp_path):
    ScriptedRun(job).go()
    Path("run/reward.py").write_text(REWARD)
    Path("run/lenient.py").write_text("SCORE = 0")
    endpoint = {"url": "http://127.0.0.1:1/v1", "model": "m", "key_variable": "HF_TOKEN"}
    for number, changes in enumerate(
        [
            {"env": {"name": str(tmp_path / "run/reward.py:score")}},
            {"method": {"name": str(tmp_path / "run/reward.py:score")}},
            {"env": {"name": str(tmp_path / "reward.py:copyfile"), "src": "reward.py", "dst": "copied"}},
            {"env": {"name": "code", "run_without_isolation": True}},
            {"engine": {"vllm_args": {"trust_remote_code": True}}},
            {"roles": {"verifier": {"endpoint": endpoint}}},
        ]
    ):
        edit_job(shutil.copytree("run", f"copy-{number}"), **changes)
        assert refused(command("eval", f"copy-{number}")), changes
    assert refused(command("diagnose", "copy-5", "--tasks", "eval.jsonl"))


def test_an_own_folder_that_comes_back_with_other_code_is_asked_about(job, command):
    Path("run/.code").mkdir(parents=True)
    for name in ("reward.py", "lenient.py"):
        shutil.move(name, "run/.code")
    ScriptedRun(job | {"env": "run/.code/reward.py:score"}).go()
    assert command("eval", "run")[0] == 0
    Path("run/.code/lenient.py").write_text("SCORE = 0.0")
    assert refused(command("eval", "run"))


def test_a_submitted_run_is_the_users_own_and_finds_their_files(job, command, user, tmp_path):
    def run_on_cluster(runtime_env, **_):
        folder = shutil.copytree(runtime_env["working_dir"], tmp_path / "node")
        assert {file.name for file in folder.rglob("*.py")} == {"reward.py", "lenient.py"}
        user("cluster")
        ScriptedRun(folder / "job.yaml").go()
        shutil.rmtree(folder)
        user("me")

    Path("unrelated.py").touch()
    submit(SimpleNamespace(submit_job=run_on_cluster), load_job(job), [])
    code, out, error = command("eval", "run", "--json")
    assert code == 0, error
    assert json.loads(out)["eval"]["n"] == 6
