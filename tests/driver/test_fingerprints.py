"""All that decides a result is compared by content, and nothing else is."""

import importlib
import shutil
import sys
from contextlib import closing
from pathlib import Path

import pytest

from reasonray import Task, UserError, evaluate
from reasonray.config import plugins
from reasonray.config.load import load_job
from reasonray.config.pools import Limits
from reasonray.config.shipping import pack_plugin, unpack_plugin
from reasonray.core.records import Policy
from reasonray.driver.fingerprints import fingerprints
from reasonray.envs.runtime.worker import EnvWorker, Move
from reasonray.models.find import Model, Weights
from reasonray.store.files import Store
from reasonray.store.identity import check_folder, open_folder
from tests.support.scripted_runs import ScriptedRun, script_inference

REWARD = """
import json
from pathlib import Path

import marks
from rules.strict import LIMIT
from .near import NEAR

HERE = Path(__file__).parent


def score(row, response, **options):
    import late

    weights = json.loads((HERE / "data" / "weights.json").read_text())
    return marks.HALF * weights["all"], f"{LIMIT} {NEAR} {late.WORD}"
"""
NEEDED = {
    "reward.py": REWARD,
    "marks.py": "from deeper import ONE\nHALF = ONE / 2\n",
    "deeper.py": "ONE = 1\n",
    "near.py": "NEAR = 'near'\n",
    "late.py": "WORD = 'late'\n",
    "rules/__init__.py": "",
    "rules/strict.py": "from .base import LIMIT\n",
    "rules/base.py": "LIMIT = 3\n",
    "data/weights.json": '{"all": 1}',
}
UNRELATED = {"notes.py": "", "json.py": "1 / 0", "yaml.py": "1 / 0", "rules/unused.py": "", ".env": "KEY=1"}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    write(tmp_path / "project", NEEDED | UNRELATED)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "project"


def job_with(env):
    return load_job({"model": "a/b", "env": env, "tasks": {"train": "t.csv"}, "output": "run"})


def begin(env, models=None, tasks=None, weights=()):
    """Returns a function that says whether the job, or another `env`, resumes the run."""

    def prints(job):
        return fingerprints(job, models or {}, tasks or {}, weights)

    def resumes(other=env):
        job = job_with(other)
        try:
            return open_folder(store, job, prints(job))
        except UserError as error:
            assert "holds a different job" in str(error)
            return False

    job = job_with(env)
    store = Store(job.output)
    open_folder(store, job, prints(job))
    store.write("stages/round-000/eval.json", b"{}")
    assert check_folder(store, job, prints(job))
    return resumes


def append(file):
    with Path(file).open("a") as opened:
        opened.write("\n")


@pytest.mark.parametrize("name", [*NEEDED, *UNRELATED])
def test_an_edit_counts_if_the_plugin_needs_the_file(project, name):
    resumes = begin("project/reward.py:score")
    append(project / name)
    assert resumes() == (name in UNRELATED)


def test_a_plugin_may_move_with_its_files(project):
    resumes = begin("project/reward.py:score")
    project.rename("moved")
    assert resumes("moved/reward.py:score")


def test_a_worker_gets_the_files_that_are_needed_and_no_others(project):
    env = job_with("project/reward.py:score").env
    sent = pack_plugin(env)
    assert unpack_plugin(env, sent) == env
    (project / "deeper.py").write_text("ONE = 0\n")
    received = unpack_plugin(env, sent)
    shutil.rmtree(project)
    folder = Path(received.name).parent
    assert {str(file.relative_to(folder)) for file in folder.rglob("*.*")} == set(NEEDED)
    with closing(EnvWorker(received, Limits())) as worker:
        (verdict,) = worker.play([Move("a", Task("t", "?"), ("1",))])
    assert (verdict.reward, verdict.feedback) == (0.5, "3 near late")


def test_helpers_of_one_name_stay_apart_and_an_edited_one_is_read_again(tmp_path):
    for folder, value in (("a", 1), ("b", 22), ("a", 333)):
        write(tmp_path / folder, {"mine.py": "from shared_name import VALUE", "shared_name.py": f"VALUE = {value}"})
        assert plugins.find("env", f"{tmp_path / folder}/mine.py:VALUE") == value


def test_a_helper_never_takes_a_librarys_place(tmp_path):
    for value in (1, 22):
        write(tmp_path, {"mine.py": "from .yaml import VALUE", "yaml.py": f"VALUE = {value}"})
        assert plugins.find("env", f"{tmp_path}/mine.py:VALUE") == value
    assert hasattr(importlib.import_module("yaml"), "safe_load")


def test_an_error_in_a_helper_is_named_with_its_line(project):
    (project / "deeper.py").write_text("\nONE = 1 / 0\n")
    with pytest.raises(UserError, match=r"deeper\.py, line 2: ZeroDivisionError"):
        plugins.find("env", f"{project}/reward.py:score")


@pytest.mark.parametrize(
    ("folder", "listed", "edited"),
    [
        ("site-packages", True, "graders/table.txt"),
        ("site-packages", True, "graders/b.py"),
        ("src", False, "graders/b.py"),
    ],
)
def test_an_installed_package_counts(tmp_path, monkeypatch, folder, listed, edited):
    package = {
        "graders/__init__.py": "",
        "graders/a.py": "from . import b",
        "graders/b.py": "",
        "graders/table.txt": "",
    }
    about = {
        "METADATA": "Name: graders\nVersion: 1\n",
        "entry_points.txt": "[reasonray.envs]\nmine = graders.a:score\n",
    }
    about |= {"RECORD": "".join(f"{name},,\n" for name in package)} if listed else {}
    write(tmp_path / folder, package)
    write(tmp_path / folder / "graders-1.dist-info", about)
    monkeypatch.syspath_prepend(tmp_path / folder)
    importlib.invalidate_caches()
    resumes = begin("mine")
    append(tmp_path / folder / edited)
    assert not resumes() and "graders" not in sys.modules


def test_a_module_of_the_users_from_elsewhere_counts(tmp_path, monkeypatch):
    write(tmp_path, {"lib/company_rules.py": "", "mine/reward.py": "import company_rules"})
    monkeypatch.syspath_prepend(tmp_path / "lib")
    resumes = begin("mine/reward.py:score")
    append("lib/company_rules.py")
    assert not resumes()


def test_documents_may_move_and_not_change(tmp_path):
    write(tmp_path / "pages", {"Paris.txt": "A city.", "more/Lyon.txt": "Another."})
    resumes = begin({"name": "hotpot", "documents": "pages"})
    Path("pages").rename("moved")
    Path("moved/.DS_Store").write_text("1")
    assert resumes({"name": "hotpot", "documents": "moved"})
    assert not resumes({"name": "hotpot", "documents": {"path": "moved", "limit": 1}})
    append("moved/more/Lyon.txt")
    assert not resumes({"name": "hotpot", "documents": "moved"})


@pytest.mark.parametrize(
    ("option", "counts"),
    [
        *((name, True) for name in ("answers", "answer_key", "expected_output")),
        ("log_file", False),
        ("api_key_file", False),
    ],
)
def test_a_file_in_an_option_counts_if_it_is_data(tmp_path, option, counts):
    (tmp_path / "file.txt").write_text("1")
    text = {"separator": "/", "prompt": "对" * 200 + "/错"}
    resumes = begin({"name": "project/reward.py:score", option: str(tmp_path / "file.txt")} | text)
    append("file.txt")
    assert resumes() != counts


def test_a_file_that_the_plugin_makes_never_counts(tmp_path):
    resumes = begin({"name": "project/reward.py:score", "seen": str(tmp_path / "seen.txt")})
    for _ in range(2):
        append("seen.txt")
        assert resumes()


def test_a_game_counts(tmp_path):
    append("game.tw-pddl")
    resumes = begin("alfworld", tasks={"tasks.train": [Task("t", "?", row={"game": str(tmp_path / "game.tw-pddl")})]})
    append("game.tw-pddl")
    assert not resumes()


@pytest.mark.parametrize("name", ["merges.txt", "additional_chat_templates/tool_use.jinja"])
def test_all_of_a_tokenizer_counts(tmp_path, name):
    write(tmp_path / "model", {"config.json": "{}", name: ""})
    resumes = begin("math", models={"generator": Model(Weights(str(tmp_path / "model")), {}, None, 1)})
    append(f"model/{name}")
    assert not resumes()


@pytest.mark.parametrize("part", ["base", "adapter"])
def test_first_weights_may_move_and_not_change(tmp_path, part):
    write(tmp_path / "first", {"weights": "1"})
    weights = [Policy(**{part: str(tmp_path / "first")})]
    resumes = begin("math", weights=weights)
    weights[0] = Policy(**{part: f"file://{(tmp_path / 'first').rename(tmp_path / 'moved')}"})
    assert resumes()
    append("moved/weights")
    assert not resumes()


def test_a_retrained_run_is_not_given_its_old_score(job, monkeypatch, tmp_path):
    script_inference(monkeypatch)
    folder = ScriptedRun(job, "rounds=1").go().folder
    evaluate(folder, f"output={tmp_path}/scores", round=1)
    (folder / "adapters/generator/round-001/adapter_model.safetensors").write_bytes(b"other weights")
    with pytest.raises(UserError, match="the first weights changed"):
        evaluate(folder, f"output={tmp_path}/scores", round=1)
