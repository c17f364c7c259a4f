"""Reward functions on scales of their own: several at once, slow ones, and what a run learns from them."""

import json
from pathlib import Path

import pytest

from reasonray import Outcome
from reasonray.config.schema import Plugin, Source
from reasonray.envs import Attempt
from reasonray.envs.reward.conventions import Mark
from reasonray.envs.reward.scale import Scale
from reasonray.envs.runtime.grading import grade_rows
from reasonray.envs.runtime.load import build_env
from reasonray.envs.runtime.read import read_for
from reasonray.envs.runtime.sessions import SessionHost
from reasonray.envs.runtime.worker import Move
from tests.support.scripted_runs import ScriptedRun, in_turn, write_jsonl


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def grade(code, responses, names="f", **options):
    """Each response answers a question of its own, and all go to one worker."""
    Path("mine.py").write_text(code)
    plugin = Plugin(name=f"{Path('mine.py').resolve()}:{names}", **options)
    rows = [{"question": f"Question {number}", "response": text} for number, text in enumerate(responses)]
    tasks = read_for(build_env(plugin), Source(path=str(write_jsonl(Path("t.jsonl"), rows))), graded=True)
    return [verdict for _, verdict in grade_rows(plugin, tasks)]


SEVERAL = """
def number(completions, log_metric, **kwargs):
    log_metric("batch", len(completions))
    return [float(text) if text[-1].isdigit() else None for text in completions]
async def length(solution_str, **kwargs):
    return {"score": None if solution_str == "?" else -len(solution_str), "words": 1, "pred": 7, "note": "x"}
both = [number, length]
"""


@pytest.mark.parametrize("names", ["number, length", "both"])
def test_several_functions_are_weighed_and_none_leaves_one_out(names):
    summed, partial, skipped = grade(SEVERAL, ["40", "abc", "?"], names, reward_weights=[2, 0.5])
    assert (summed.reward, summed.outcome) == (79, "scored")
    assert summed.metrics == {"number": 40, "length": -2, "number/batch": 1, "length/words": 1}
    assert partial.reward == -1.5 and "number" not in partial.metrics
    assert skipped.outcome == "unknown"


def test_scores_keep_their_order_and_only_a_usual_scale_says_what_is_right():
    code = "def f(solution_str): return eval(solution_str)"
    verdicts = grade(code, ["-7", "-1", "0.5", "1", "2.5", "{'score': 0.8, 'acc': True}", "<think>1"])
    assert [verdict.reward for verdict in verdicts] == [-7, -1, 0.5, 1, 2.5, 0.8, 0]
    outcomes = ["scored", "wrong", "wrong", "correct", "scored", "correct", "truncated"]
    assert [verdict.outcome for verdict in verdicts] == outcomes


def test_only_a_jobs_one_function_with_a_positive_weight_says_what_is_right():
    formatted = Scale({"accuracy": 1, "format": 1}, None, is_bounded=False)
    for mark in (Mark(1), Mark(1, outcome=Outcome.CORRECT)):
        assert formatted.verdict({"accuracy": Mark(None), "format": mark}).outcome == "scored"
        penalty = Scale({"rude": -1}, None, is_bounded=False).verdict({"rude": mark})
        assert (penalty.reward, penalty.outcome) == (-1, "scored")


@pytest.mark.parametrize(
    ("reading", "outcomes"),
    [
        ("each[0]['content']", ["wrong", "correct"]),
        ("each[-1].get('content')", ["wrong", "correct"]),
        ("each[0]", ["error", "correct"]),  # it reads text, and goes on getting that
    ],
)
def test_an_empty_first_reply_does_not_hide_what_a_function_reads(reading, outcomes):
    Path("mine.py").write_text(f"def f(completions): return [{reading} == 'A' for each in completions]")
    env = build_env(Plugin(name=f"{Path('mine.py').resolve()}:f"))
    (task,) = read_for(env, Source(path=str(write_jsonl(Path("t.jsonl"), [{"question": "Which?"}]))))
    host = SessionHost(env, debugging=False)
    moves = [Move(reply, task, attempts=(Attempt(task, (reply,)),)) for reply in ("", "A")]
    assert [move.verdicts(host.play(move))[0].outcome for move in moves] == outcomes


def test_a_function_that_reads_messages_gets_them_from_rows_of_text():
    code = "def f(prompts, completions): return [c[0]['content'] == p[0]['role'] for p, c in zip(prompts, completions)]"
    assert [verdict.reward for verdict in grade(code, ["user", "other"])] == [1, 0]


@pytest.mark.parametrize(
    "code",
    [
        "import threading\nall_in = threading.Barrier(4)\ndef f(row, response): return all_in.wait(5) < 4",
        "import asyncio\nall_in = asyncio.Barrier(4)\nasync def f(completions): return [await all_in.wait() < 4]",
    ],
)
def test_calls_that_wait_overlap(code):
    assert [verdict.outcome for verdict in grade(code, "abcd")] == ["correct"] * 4


def test_a_function_that_uses_signals_or_fails_loses_nothing_by_the_overlap():
    code = """
import signal, time
calls = []
def f(solution_str):
    calls.append(solution_str)
    time.sleep(0.4 if len(calls) == 1 else 0)
    assert solution_str != "b"
    if solution_str == "d":
        return calls.count("d")
    try:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
    except Exception:
        return 0
    return 1
"""
    assert [verdict.outcome for verdict in grade(code, "abcd")] == ["correct", "error", "correct", "correct"]


def test_a_function_that_waits_for_a_child_process_keeps_to_the_main_thread():
    code = """
import subprocess, threading
def f(row, response):
    subprocess.run(["sleep", "0.15"])
    return threading.current_thread() is threading.main_thread()
"""
    assert [verdict.reward for verdict in grade(code, "abc")] == [1, 1, 1]


@pytest.mark.parametrize(
    "code",
    [
        "def setup(): return sqlite3.connect(':memory:')\ndef f(row, response, state): return asks(state)",
        "connection = functools.cache(sqlite3.connect)\ndef f(row, response): return asks(connection(':memory:'))",
    ],
)
def test_a_slow_function_keeps_its_connection(code):
    asking = """
import functools, sqlite3, time
pauses = [0.35]
def asks(database):
    time.sleep(pauses.pop() if pauses else 0)
    try:
        return database.execute("select 1").fetchone()[0]
    except sqlite3.Error:
        return 0
"""
    assert [verdict.reward for verdict in grade(asking + code, "abcd")] == [1, 1, 1, 1]


def test_a_function_with_state_overlaps_if_the_job_asks():
    code = "import threading\ndef setup(): return threading.Barrier(3)\n"
    code += "def f(row, response, state): return state.wait(5) < 3"
    assert [verdict.reward for verdict in grade(code, "abc", concurrency=3)] == [1, 1, 1]


def test_a_function_that_computes_is_not_threaded_for_a_slow_one_or_a_throttled_machine():
    code = """
import threading, time
from reasonray.envs.reward import calls
def slow(row, response):
    time.sleep(0.25)
    return 0
def computes(row, response):
    calls._processor_seconds = lambda: 0.0  # as if the process were given no processor
    end = time.monotonic() + (0.35 if response == "a" else 0)
    while time.monotonic() < end:
        pass
    return threading.current_thread() is threading.main_thread()
"""
    assert [verdict.reward for verdict in grade(code, "abc", "slow, computes")] == [1, 1, 1]


def run_on(job, code, replies, *overrides):
    Path("mine.py").write_text(code)
    tasks = write_jsonl(Path("own.jsonl"), [{"id": name, "question": f"Task {name}."} for name in replies])
    reply = in_turn({f"Task {name}.": texts for name, texts in replies.items()})
    job = job | {"env": "mine.py:f", "rounds": 1, "tasks": {"train": str(tasks)}}
    settings = ["sampling.samples=3", "sampling.max_tokens=12", *overrides]
    return ScriptedRun(job, *settings, script=lambda prompt, adapter, rng: reply(prompt)).go()


def trained_on(run):
    return sorted((example["task_id"], example["reward"]) for example in run.rows("examples"))


def test_rest_learns_from_each_tasks_best_and_truncation_never_pays(job):
    code = "def f(completions, **kwargs): return [float(text.split()[0]) for text in completions]"
    rambling = "5" + " and so on" * 9
    replies = {
        "spread": ["-3", "-2", "-9"],
        "tied": ["4", "4 too", "4 again"],
        "right is not best": ["1", "2", "0"],
        "partly right": ["0.2", "0.6", "0"],
        "all wrong": ["-1", "-1 too", rambling],
    }
    run = run_on(job, code, replies)
    assert trained_on(run) == [("partly right", 0.6), ("right is not best", 2), ("spread", -2)]
    (cut,) = run.rows("episodes", stage="attempt", outcome="truncated")
    assert cut["reward"] == -1


def test_trl_gets_the_whole_group_with_its_tokens_and_the_runs_progress(job):
    code = """
def f(completion_ids, trainer_state, log_metric, **kwargs):
    log_metric("group", len(completion_ids))
    log_metric("progress", trainer_state.global_step / trainer_state.max_steps)
    return [len(ids) == min(map(len, completion_ids)) for ids in completion_ids]
"""
    run = run_on(job, code, {"only": ["a b c", "a", "a b"]})
    assert [example["messages"][-1]["content"] for example in run.rows("examples")] == ["a"]
    stages = {stage.name: stage.metrics for stage in run.summary.rounds[1].stages}
    assert stages["attempt"] == {"group": 3, "progress": 0} and stages["validation"] == {"group": 1, "progress": 1}


def test_a_run_of_scores_is_judged_by_its_mean_reward(job):
    Path("mine.py").write_text("""
def brief(completions, **kwargs): return [-len(text) for text in completions]
def polite(completions, **kwargs): return ["please" in text for text in completions]
""")

    def script(prompt, adapter, rng):
        return "please" if adapter else rng.choice(["a longer reply", "the longest reply of all"])

    run = ScriptedRun(job | {"env": ["mine.py:brief", "mine.py:polite"], "rounds": 1}, script=script).go()
    summary = json.loads((run.folder / "summary.json").read_text())
    assert summary["best_round"] == 1 and summary["rounds"][1]["eval"]["eval"]["reward"] == -5
    assert summary["rounds"][1]["eval"]["eval"]["metrics"] == {"brief": -6, "polite": 1}
    assert "eval: mean reward" in run.shown and "  polite" in run.shown
    assert "accuracy" not in run.shown.lower() and "correct" not in run.shown


def test_grpo_keeps_the_order_of_negative_scores_and_leaves_out_what_has_none(job):
    code = """
def f(completions, trainer_state, **kwargs):
    assert (trainer_state.global_step, trainer_state.max_steps) in ((0, 1), (1, 1))
    return [None if text == "skip" else float(text.split()[0]) for text in completions]
"""
    replies = {"only": ["-2", "-5", "skip", "-1" + " and so on" * 9]}
    run = run_on(job, code, replies, "method=grpo", "sampling.samples=4")
    assert sorted((row["reward"], row["advantage"]) for row in run.rows("examples")) == [(-5, -1), (-5, -1), (-2, 2)]


def test_adaptive_sampling_stops_at_a_scored_reply_that_beats_another(job):
    code = "def f(completions): return [float(text) for text in completions]"
    run = run_on(job, code, {"only": ["2", "3", "4"]}, "sampling.samples=8", "sampling.enough=1")
    assert len(run.rows("episodes", stage="attempt")) == 2


def test_rest_can_do_without_partial_credit(job):
    code = "def f(row, response): return float(response)"
    replies = {"partly": ["0.2", "0.6", "0"], "right": ["1", "0", "0"]}
    assert trained_on(run_on(job, code, replies, "select.partial_credit=false")) == [("right", 1)]
