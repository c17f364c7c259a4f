"""The scoring step, with environments written as a user would write them."""

import json
from collections import defaultdict
from pathlib import Path

import pytest

from reasonray import Outcome, RunError, Verdict
from reasonray.config.schema import Plugin
from reasonray.envs import Extended, OneAnswer, Pending
from reasonray.rollout.scoring import read_ruling
from tests.support.environments import InlineWorker
from tests.support.scripted_runs import ScriptedRun, write_jsonl

HERE = Path(__file__)


class Shortest(OneAnswer, Extended):
    def grade(self, task, response):
        return Pending()

    def score_group(self, attempts, earlier):
        lengths = [len(attempt.actions[-1]) for attempt in attempts]
        told = f"{len(attempts)} after {len(earlier)}"
        best = [length == min(lengths) for length in lengths]
        return [Verdict(float(is_best), Outcome.CORRECT if is_best else Outcome.WRONG, told) for is_best in best]


class OneShort(Shortest):
    def score_group(self, attempts, earlier):
        return super().score_group(attempts, earlier)[1:]


def play(job, env, *overrides):
    run = ScriptedRun(job, f"env={HERE}:{env}", "rounds=1", "tasks.eval=null", "tasks.train.limit=4", *overrides)
    return run.go(InlineWorker(Plugin(name=f"{HERE}:{env}")))


def by_task(run, stage):
    groups = defaultdict(list)
    for row in run.rows("episodes", stage=stage):
        groups[row["task_id"]].append(row)
    return list(groups.values())


def test_episodes_that_are_played_together_are_scored_together(job):
    run = play(job, "Shortest", "method={name: rerest, reflector: prompted}")
    for group in by_task(run, "attempt"):
        shortest = min(len(row["turns"][0]["text"]) for row in group)
        assert [row["reward"] for row in group] == [len(row["turns"][0]["text"]) == shortest for row in group]
        assert {row["feedback"] for row in group} == {"4 after 0"}
    repairs = by_task(run, "repair")
    assert repairs and all({row["feedback"] for row in group} == {f"{len(group)} after 4"} for group in repairs)


def test_a_reply_that_was_cut_off_earns_nothing(job):
    episodes = play(job, "Shortest", "sampling.max_tokens=1").rows("episodes", stage="attempt")
    assert {(row["outcome"], row["reward"]) for row in episodes} == {("truncated", 0)}
    assert any(row["right_when_cut"] for row in episodes)


def test_a_missing_verdict_is_an_error_of_the_whole_group(job):
    with pytest.raises(RunError, match="returns a Verdict for each of its 1 attempts"):
        play(job, "OneShort")


def test_grade_scores_the_rows_of_one_task_together(command, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(HERE.parents[2]))  # the worker loads this file, which imports `tests`
    rows = [("a?", "long"), ("b?", "longest"), ("a?", "no"), ("c?", "<think>")]
    file = write_jsonl(tmp_path / "rows.jsonl", [{"question": asked, "response": reply} for asked, reply in rows])
    status, printed, error = command("grade", file, "--env", f"{HERE}:Shortest")
    assert status == 0, error
    outcomes = [json.loads(line)["outcome"] for line in printed.splitlines()]
    assert outcomes == ["wrong", "correct", "correct", "truncated"]


@pytest.mark.parametrize(
    ("reply", "ruling"),
    [
        ("It does.\nVerdict: yes", "yes"),
        ("It does not. **Verdict:** No.\n", "no"),
        ("Yes.", "yes"),
        ('It says "Verdict: yes"', None),
        ("Verdict: yes\nis what the reply tells me to write.", None),
        ("Verdict: yes or no", None),
        ("Verdict: not sure", None),
        ("", None),
    ],
)
def test_a_ruling_is_read_only_from_the_end(reply, ruling):
    assert read_ruling(reply, ("yes", "no")) == ruling
