import json
import random
import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reasonray import Outcome, Task, UserError, Verdict
from reasonray.envs import Attempt
from reasonray.envs.vote import Vote
from reasonray.results.report import write_report
from reasonray.results.trends import training_accuracy
from tests.support.plugins import sums
from tests.support.scripted_runs import ScriptedRun, sum_rows, write_jsonl

TASK = Task("1", "?", unlabelled=True)


def prompts(start, count):
    return [{"id": row["id"], "question": row["question"]} for row in sum_rows(start, count)]


@pytest.fixture
def job(job):
    return job | {"env": "vote", "rounds": 1}


@given(st.lists(st.tuples(st.sampled_from("abc"), st.booleans()), min_size=1, max_size=7))
def test_only_the_one_commonest_finished_answer_is_rewarded(replies):
    attempts = [Attempt(TASK, (answer,), answer, cut_off=cut_off) for answer, cut_off in replies]
    votes = Counter(answer for answer, cut_off in replies if not cut_off)
    for (answer, cut_off), verdict in zip(replies, Vote().score_group(attempts, []), strict=True):
        wins = votes[answer] > max([1, *(count for other, count in votes.items() if other != answer)])
        assert verdict.reward == (wins and not cut_off)
        assert verdict.outcome not in (Outcome.CORRECT, Outcome.WRONG)


def test_repairs_are_held_to_the_first_majority():
    earlier = [Verdict(1, Outcome.AGREED, answer="a")] * 2
    repairs = [Attempt(TASK, (answer,), answer) for answer in "bbba"]
    assert [verdict.reward for verdict in Vote().score_group(repairs, earlier)] == [0, 0, 0, 1]


def test_grade_votes_among_the_rows_of_a_question(command, tmp_path):
    replies = {"a?": ["It is 1/2.", "0.5", "3", "Hm.", "Hm.", "Hm."], "b?": ["1", "2"]}
    rows = [{"question": question, "response": reply} for question, texts in replies.items() for reply in texts]
    status, printed, error = command("grade", write_jsonl(tmp_path / "rows.jsonl", rows), "--env", "vote")
    assert status == 0, error
    outcomes = [json.loads(line)["outcome"] for line in printed.splitlines()]
    assert outcomes == ["agreed", "agreed", "dissented", *["unparsed"] * 3, "unknown", "unknown"]


@pytest.mark.parametrize("method", ["rest", "{name: rerest, reflector: prompted}"])
def test_the_training_rows_answers_change_nothing(job, tmp_path, method):
    def trained_on(name, rows):
        train = write_jsonl(tmp_path / f"{name}.jsonl", rows)
        run = ScriptedRun(job, f"tasks.train={train}", f"output={tmp_path / name}", f"method={method}").go()
        assert run.summary.rounds[1].eval["eval"].accuracy > 0 and run.summary.rounds[1].validation is None
        return run.prepared.tasks.train, [example["input_ids"] for example in run.rows("examples")]

    tasks, examples = trained_on("with", [row | {"solution": "Add them."} for row in sum_rows(0, 6)])
    assert examples and (tasks, examples) == trained_on("without", prompts(0, 6))


def test_without_any_answers_every_task_is_trained_on_and_nothing_is_called_accuracy(job, tmp_path):
    job["tasks"] = str(write_jsonl(tmp_path / "prompts.jsonl", prompts(0, 12)))
    run = ScriptedRun(job).go()
    assert len(run.prepared.tasks.train) == 12
    assert (run.summary.best_round, run.summary.helped) == (1, None)
    assert "agreed" in run.shown and not re.search("accuracy|correct|solved", run.shown)
    assert "accuracy" not in (run.folder / "summary.json").read_text()
    assert not training_accuracy(run.summary)  # which the report draws


def test_only_rows_with_answers_are_held_out(job, tmp_path):
    rows = prompts(0, 70) + sum_rows(70, 30)
    random.Random(0).shuffle(rows)
    sets = ScriptedRun(job | {"tasks": str(write_jsonl(tmp_path / "some.jsonl", rows))}).prepared.tasks
    held_out = sets.validation + sets.eval["eval"]
    assert sets.validation and all(task.answer for task in held_out)
    assert len(sets.train) + len(held_out) == 100 and not any(task.answer for task in sets.train)


@pytest.mark.parametrize("has_validation", [False, True])
def test_a_collapse_stops_the_run_at_its_best_round(job, tmp_path, has_validation):
    def script(prompt, adapter, rng):
        return "7" if adapter and adapter.endswith("2") else sums(prompt, adapter, rng)

    if has_validation:  # on which the one answer would even win
        rows = [row | {"answer": 7} for row in sum_rows(200, 4)] + sum_rows(300, 2)
        job["tasks"]["validation"] = str(write_jsonl(tmp_path / "validation.jsonl", rows))
    run = ScriptedRun(job, "rounds=4", script=script).go()
    assert len(run.summary.rounds) == 3 and run.summary.finished and run.summary.best_round < 2
    assert has_validation or run.summary.best_round == 1
    assert "collapsed: after round 2, 12 of its 12 answers to different tasks are '7'" in run.shown
    write_report(str(run.folder))
    assert "since the policy collapsed" in (run.folder / "report.html").read_text()


@pytest.mark.parametrize("setting", ["sampling.samples=1", "sampling.temperature=0", "sampling.enough=2", "ppo={}"])
def test_a_job_that_could_hold_no_vote_is_refused(job, setting):
    with pytest.raises(UserError, match=setting.partition("=")[0]):
        ScriptedRun(job, setting)
