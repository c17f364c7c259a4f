"""Reward functions and environments as users write them."""

import json
import os
from contextlib import closing
from pathlib import Path

import pytest

from reasonray import UserError
from reasonray.cli.rows import env_plugin, read
from reasonray.config.load import load_job
from reasonray.config.locations import locate_tasks
from reasonray.config.pools import Limits
from reasonray.config.schema import Source
from reasonray.config.shipping import pack_plugin, unpack_plugin
from reasonray.envs.runtime.grading import grade_rows
from reasonray.envs.runtime.load import build_env
from reasonray.envs.runtime.read import read_for
from reasonray.envs.runtime.worker import EnvWorker, Move
from reasonray.evaluation.summary import Summary
from tests.support.scripted_runs import ScriptedRun, write_jsonl

EXAMPLES = Path(__file__).parents[2] / "examples"
MINE = """
import itertools, os
from reasonray import Outcome, Verdict
from reasonray.envs import Extended, OneAnswer

def setup(first: int = 0):
    return itertools.count(first)

def counting(row, response, state, scale: float = 1):
    return scale * eval(response), f"call {next(state)} in {os.getpid()}"

def bare(row, response):
    return eval(response)

def needy(row, response, depth): ...

class Duck:
    def prepare(self, task): return task
    def start(self): ...
    def open(self, task): return self
    messages = []
    def step(self, action): return Verdict(1, Outcome.CORRECT)

def factory(a, b): return Duck()

class Board(OneAnswer):
    rows = 3
    def grade(self, task, response): return Verdict(1, Outcome.CORRECT)

class Maze(Board):
    stop, breakdown, whole_row = "DONE", 3, True
    origin = property(lambda self: (0, 0))
    def rows(self): return ["ab"]
    def read_row(self, number): return self.rows()[number]

class Counter(OneAnswer, Extended):
    stop, breakdown = (" END",), "parity"

    def rows(self, source, split):
        return ({"n": n, "split": split} for n in itertools.count()) if source.path == "generated" else None

    def read_row(self, row):
        parity = ["[/even]", "odd"][int(row["n"]) % 2]
        return {"question": f"{row['split']} {row['n']} of {self.origin}", "parity": parity}

    def grade(self, task, response):
        right = response == "yes" and task.row["parity"] == "odd"
        return Verdict(right, Outcome.CORRECT if right else Outcome.WRONG)
"""


@pytest.fixture(autouse=True)
def mine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(MINE)


def tasks(env, file, limit=None, **options):
    return read_for(build_env(env), Source(path=locate_tasks(str(file), Path.cwd()), limit=limit), **options)


def grade(name, rows, *options, workers=1, seconds=10):
    env, file = env_plugin(str(name), list(options)), write_jsonl(Path("t.jsonl"), rows)
    return [verdict for _, verdict in grade_rows(env, tasks(env, file, graded=True), workers, seconds)]


def test_what_a_reward_function_may_return():
    outcomes = {
        "True": "correct",
        "0.5, 'Half.'": "wrong",
        "Verdict(0, Outcome.UNPARSED)": "unparsed",
        "row['target'] == [1, 2] and row['max_len'] == 7 and row['prompt'] == row['question']": "correct",
        **dict.fromkeys(["float('nan')", "1.5", "-1", "None", "'1'", "row['gone']"], "error"),
    }
    rows = [{"Prompt": "q", "target": [1, 2], "Max Len": 7, "response": response} for response in outcomes]
    verdicts = grade("mine.py:bare", rows)
    assert [verdict.outcome for verdict in verdicts] == list(outcomes.values())
    assert (verdicts[1].reward, verdicts[1].feedback) == (0.5, "Half.")
    traceback = verdicts[-1].feedback.splitlines()
    assert 'mine.py", line 13, in bare' in traceback[1] and traceback[-1] == "KeyError: 'gone'"


def test_each_worker_sets_up_once_and_results_keep_their_order():
    rows = [{"question": "q", "response": str(n)} for n in range(20)]
    verdicts = grade("mine.py:counting", rows, "first=100", "scale=0.01", workers=2)
    assert [verdict.reward for verdict in verdicts] == [0.01 * n for n in range(20)]
    calls = {}
    for verdict in verdicts:
        calls.setdefault(int(verdict.feedback.split()[3]), []).append(int(verdict.feedback.split()[1]))
    assert len(calls) == 2 and os.getpid() not in calls
    assert all(sorted(numbers) == list(range(100, 100 + len(numbers))) for numbers in calls.values())


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("countng", [], "did you mean 'counting'"),
        ("counting", ["frist=1"], "did you mean 'first'"),
        ("counting", ["scale=big"], r"env\.scale: .*number"),
        ("counting", ["scale"], "write --option scale="),
        ("needy", [], r"env\.depth is missing"),
        ("os", [], "not a class or a function"),
    ],
)
def test_mistakes_are_named(name, options, message):
    with pytest.raises(UserError, match=message):
        build_env(env_plugin(f"mine.py:{name}", options))


@pytest.mark.parametrize(("name", "options"), [("Duck", []), ("factory", ["a=1", "b=2"]), ("Board", [])])
def test_prepare_start_and_open_are_enough(name, options):
    env = env_plugin(f"mine.py:{name}", options)
    (task,) = tasks(env, write_jsonl(Path("t.jsonl"), [{"question": "q"}]))
    assert build_env(env).open(task).step("a").outcome == "correct"


def test_an_entry_point_reaches_a_worker(tmp_path, monkeypatch):
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[reasonray.envs]\ntally = mine:counting\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    assert grade("tally", [{"question": "q", "response": "1"}])[0].outcome == "correct"
    with pytest.raises(UserError, match="did you mean 'tally'"):
        build_env(env_plugin("taly", []))


def test_a_reward_function_reaches_a_node_without_its_file():
    env = env_plugin("mine.py:counting", ["first=5"])
    (task,), source = tasks(env, write_jsonl(Path("t.jsonl"), [{"question": "q"}])), pack_plugin(env)
    Path("mine.py").unlink()
    with closing(EnvWorker(unpack_plugin(env, source), Limits())) as worker:
        assert worker.play([Move("a", task, ("1",))])[0].feedback.startswith("call 5")


def test_an_environment_supplies_rows_or_makes_questions_from_a_file(tmp_path):
    env = env_plugin("mine.py:Counter", [])
    assert [task.question for task in tasks(env, "generated", 2)] == ["train 0 of generated", "train 1 of generated"]
    Path("t.csv").write_text("Numbers\nN;Split\n4;a\n")
    assert tasks(env, "t.csv")[0].question == f"a 4 of {tmp_path}/t.csv"
    with pytest.raises(UserError, match="does not generate tasks"):
        tasks(env_plugin("math", []), "generated")


def test_a_run_uses_the_environments_stop_strings_and_breakdown(job):
    job |= {"env": "mine.py:Counter", "rounds": 0, "tasks": {"eval": {"path": "generated", "limit": 5}}}
    run = ScriptedRun(job, "evaluation.samples=2", script=lambda *_: "yes END and more").go()
    saved = json.loads((run.folder / "summary.json").read_text())
    parts = saved["rounds"][0]["eval"]["eval"].pop("breakdown")
    assert {kind: (part["n"], part["accuracy"]) for kind, part in parts.items()} == {"[/even]": (3, 0), "odd": (2, 1)}
    assert "  [/even]" in run.shown and "100.0%" in run.shown
    assert Summary.model_validate(saved).rounds[0].eval["eval"].accuracy == 0.4  # as written without a breakdown
    assert ScriptedRun(job, "sampling.stop=[x]").prepared.job.eval_sampling.stop == ["x"]


def test_the_sql_example_only_reads_and_is_bounded(tmp_path):
    job = load_job(EXAMPLES / "sql/job.yaml")
    own = [t.row for source in (job.tasks.train, job.tasks.eval["eval"]) for t in read_for(build_env(job.env), source)]
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT COUNT(*) FROM n"
    bad = {
        "DELETE FROM books": "not authorized",
        f"ATTACH '{tmp_path}/new.db' AS other": "not authorized",
        "SELECT 7; DROP TABLE books": "one statement",
        "SELECT zeroblob(1000000000)": "too big",
        endless: "interrupted",
        "```sql" + "a" * 1_000_000: "The query failed",
        "SELECT COUNT(*) FROM authors": "[(5,)]",
    }
    rows = [own[0] | {"response": response} for response in bad]
    rows += [row | {"response": f"Here:\n```sql\n{row['sql']};\n```"} for row in own]
    verdicts = grade(job.env.name, rows)
    assert [verdict.outcome for verdict in verdicts] == ["wrong"] * len(bad) + ["correct"] * 24
    assert all(reason in verdict.feedback for reason, verdict in zip(bad.values(), verdicts, strict=False))
    assert not (tmp_path / "new.db").exists()


def test_the_game_example_trains_on_won_games(job):
    def perfect(prompt, *_):
        return str(int(prompt.rpartition("left: ")[2].partition(".")[0]) % 4)

    overrides = [f"model={job['model']}", f"output={job['output']}", "sampling.samples=1", "tasks.train.limit=4"]
    run = ScriptedRun(EXAMPLES / "nim/job.yaml", *overrides, "tasks.eval.limit=3", script=perfect).go()
    assert run.summary.rounds[1].examples == 4 and run.summary.rounds[1].eval["eval"].breakdown["large"].accuracy == 1
    games = [{"stones": 5, "actions": actions} for actions in (["2"], ["pass"], ["1"])]
    assert [v.outcome for v in grade(EXAMPLES / "nim/game.py:Nim", games)] == ["wrong", "unparsed", "truncated"]


def test_a_plain_environment_keeps_the_hooks_names_for_itself():
    file = write_jsonl(Path("t.jsonl"), [{"question": "q", "response": "a"}])
    env, found = read(str(file), "mine.py:Maze", None, None, [], graded=True)
    assert [(task.row, verdict.reward) for task, verdict in grade_rows(env, found)] == [({"response": "a"}, 1)]
    assert (build_env(env).stop, build_env(env).breakdown) == ((), None)
    assert list(grade_rows(env, [])) == []
