"""Jobs from Python that hold their rows and functions themselves."""

import functools
import io
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
from rich.console import Console

import reasonray
from reasonray import Outcome, Task, UserError, Verdict
from reasonray.config.load import load_job
from reasonray.config.schema import Plugin
from reasonray.driver.in_memory import as_files
from reasonray.driver.in_memory.pickling import content_digest
from reasonray.driver.notebook import NotebookDisplay
from reasonray.envs import OneAnswer
from reasonray.envs.runtime.load import build_env
from tests.support.scripted_runs import ScriptedRun, script_inference, sum_rows

ROWS = sum_rows(0, 12)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)


def loaded(**keys):
    return load_job(as_files({"model": "m", **keys}))


def test_the_same_rows_make_the_same_file_whatever_holds_them():
    data_set = datasets.Dataset.from_list(ROWS)
    with_numpy = [row | {"answer": np.int64(row["answer"])} for row in ROWS]
    holders = [ROWS, with_numpy, data_set, data_set.to_iterable_dataset(), pd.DataFrame(ROWS), {"path": ROWS}]
    holders.append(datasets.DatasetDict(train=data_set))
    (path,) = {loaded(tasks=holder).tasks.train.path for holder in holders}
    assert [json.loads(line) for line in Path(path).read_text().splitlines()] == ROWS


def test_rows_are_told_from_a_list_of_sources_and_from_other_lists():
    examples = [{"question": "1 + 1?", "response": "2"}]
    sources = [ROWS, {"path": ROWS[:3], "examples": examples, "env": lambda row, response: 1}, "sums.jsonl"]
    job = loaded(tasks={"train": sources, "eval": {"sums": ROWS}}, roles={"generator": {"examples": examples}})
    assert [Path(source.path).exists() for source in job.tasks.train] == [True, True, False]
    assert job.tasks.train[1].examples == job.roles["generator"].examples
    assert Path(job.tasks.eval["sums"].path).exists()

    data_set = datasets.Dataset.from_list(ROWS)
    job = loaded(tasks=datasets.DatasetDict(train=data_set, test=data_set.take(2)))
    assert Path(job.tasks.eval["eval"].path).read_text().count("\n") == 2


def holding_a_lock():
    lock = threading.Lock()
    return lambda row, response: lock.locked()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"tasks": []}, "tasks: holds no tasks"),
        ({"tasks": {"train": [ROWS[0], "2 + 2?"]}}, "tasks.train, row 2: a task is a dictionary"),
        ({"tasks": [{"question": object()}]}, "tasks, row 1: it holds a"),
        ({"tasks": datasets.DatasetDict(a=None, b=None)}, "which of the splits a, b"),
        ({"env": holding_a_lock()}, "env: function uses something that cannot be sent.*lock"),
        ({"env": {"name": "math", "parse": int}}, "env.parse: only `env` and `method`"),
    ],
)
def test_what_cannot_be_used_is_refused_by_its_key(keys, message):
    with pytest.raises(UserError, match=message):
        loaded(**{"tasks": ROWS} | keys)


def cell(code, **names):
    """The names that a notebook's cell defines."""
    defined = {"__name__": "__main__", "OneAnswer": OneAnswer, "Outcome": Outcome, "Verdict": Verdict, **names}
    exec(compile(code, "<cell>", "exec"), defined)
    return defined


def step(env):
    built = build_env(Plugin(name=as_files(env, "env")))
    built.start()
    return built.open(Task("1", "Which?", "a")).step("a")


CELL = """
def setup():
    return share

def with_state(row, response, state):
    return state

def scaled(row, response, by=1):
    return share * by

class Fixed(OneAnswer):
    def grade(self, task, response):
        return Verdict(share, Outcome.WRONG)
"""


def test_functions_classes_and_instances_use_the_values_of_the_moment():
    names = cell(CELL)
    for share in (0.25, 0.5):
        names["share"] = share
        for env in (names["with_state"], names["Fixed"], names["Fixed"]()):
            assert step(env).reward == share
        assert step([names["scaled"], names["with_state"]]).metrics == {"scaled": share, "with_state": share}
        assert step(functools.partial(names["scaled"], by=2)).reward == 2 * share


def test_a_digest_follows_the_code_and_its_values_and_not_its_place():
    def digests(code, share):
        names = cell(code, share=share)
        return {content_digest(names[name]) for name in ("scaled", "Fixed")}

    original = digests(CELL, 0.5)
    assert digests("# a comment\n" + CELL, 0.5) == original or sys.version_info >= (3, 13)  # classes know their line
    assert digests(CELL, 0.25).isdisjoint(original)
    assert digests(CELL.replace("share", "1 - share"), 0.5).isdisjoint(original)


SCRIPT = """
import dataclasses, os, re, sys
import helper, reasonray
from reasonray.driver.in_memory import as_files

if sys.argv[1] == "1":
    import reasonray.store.trust, os.path
WORDS = {"one", "two", "three", "four"}
NUMBER = re.compile(r"\\d+")

@dataclasses.dataclass
class Rule:
    share: float

def reward(row, response, rule=Rule(0.5)):
    if response in {"x", "y", "z"} or response in WORDS or NUMBER.match(os.path.basename(response)):
        return reasonray.Verdict(0, reasonray.Outcome.UNPARSED)
    return helper.half(rule.share)

print(as_files(reward, "env"))
"""


def test_a_scripts_function_is_the_same_in_every_process_and_brings_its_modules(tmp_path):
    def name(seed):
        variables = os.environ | {"PYTHONHASHSEED": seed, "PYTHONDONTWRITEBYTECODE": "1"}
        return subprocess.check_output([sys.executable, "script.py", seed], env=variables, text=True).strip()

    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "helper.py").write_text("def half(share):\n    return share / 2\n")
    first = name("0")
    assert name("1") == first
    (tmp_path / "helper.py").write_text("def half(share):\n    return share / 4\n")
    assert name("0") != first
    (tmp_path / "helper.py").unlink()
    assert build_env(Plugin(name=first)).open(Task("1", "Which?")).step("a").reward == 0.25


def test_a_run_resumes_only_with_the_same_rows_and_function(job, tmp_path, monkeypatch):
    def go(rows=ROWS, code="lambda row, response: float(str(row['answer']) in response)", place=""):
        env = eval(compile(code, f"<cell {place}>", "eval"), {"__name__": "__main__"})
        return ScriptedRun(as_files(job | {"tasks": rows, "env": env, "rounds": 1})).go()

    assert go().rows("examples")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "another machine"))
    assert not go(place="7").backend.requests
    with pytest.raises(UserError, match="the contents of tasks"):
        go(rows=ROWS[1:])
    with pytest.raises(UserError, match="the contents of env changed"):
        go(code="lambda row, response: 1.0")

    script_inference(monkeypatch)
    score = reasonray.evaluate(job["output"], tasks=sum_rows(50, 3), env=lambda row, response: 0.5)["eval"]
    assert (score.n, score.reward) == (3, 0.5)
    assert reasonray.compare(job["output"]).groups[0].runs[0].finished
    assert (reasonray.export(job["output"], tmp_path / "data", kind="chat") / "train.jsonl").exists()
    with pytest.raises(UserError, match="did you mean 'merged'"):
        reasonray.export(job["output"], tmp_path / "model", kind="merge")


METHOD = """
from reasonray.methods import Method
from reasonray.methods.rest import accepted

async def once(group):
    return [await group.play(prefill=opening)]

class Once(Method):
    async def round(self, r):
        await r.train("generator", accepted, await r.explore("once", once))
"""


def test_a_cells_method_runs_with_a_function_for_trl(job):
    def opens_well(completions, **kwargs):
        return [float(text.startswith("Well")) for text in completions]

    method = cell(METHOD, opening="Well, ")["Once"]
    run = ScriptedRun(as_files(job | {"method": method(), "env": opens_well, "rounds": 1})).go()
    assert [episode["reward"] for episode in run.rows("episodes", stage="once")] == [1] * 12


def test_a_failure_in_a_cells_function_names_its_line(job):
    from reasonray.driver.preflight import try_grading

    names = cell("\n\ndef reward(row, response):\n    return 1 / 0")
    with pytest.raises(UserError, match="line 4, in reward"):
        try_grading(ScriptedRun(as_files(job | {"env": names["reward"]})).prepared)


def test_progress_in_a_notebook_is_one_line_that_a_note_replaces():
    stream = io.StringIO()
    display = NotebookDisplay(None, Console(file=stream))
    display.tell_progress("10/20 tasks")
    display.tell_progress("done")
    display.note("x")
    assert stream.getvalue() == "\r10/20 tasks\rdone       \r    \rx\n"


def test_only_its_owner_can_read_a_pickled_function(tmp_path):
    folder = tmp_path / "cache/reasonray/from-python"
    folder.mkdir(mode=0o755, parents=True)
    job = loaded(tasks=ROWS, env=lambda row, response: 1)
    assert job.env.name.startswith(str(folder)) and folder.stat().st_mode & 0o077 == 0
