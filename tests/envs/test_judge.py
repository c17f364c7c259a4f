import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reasonray import Outcome, RunError, Task, UserError
from reasonray.envs import Attempt
from reasonray.envs.judge import Judge, prompt
from tests.support.plugins import sums
from tests.support.scripted_runs import ScriptedRun, script_inference, sum_rows, write_jsonl

RUBRIC = ["The reply has a number.", {"text": "The number is {{ answer }}.", "weight": 3}]
QUOTED = re.compile(r"<(reply-\w{8})>\n(.*)\n</\1>", re.DOTALL)
SPECIAL = ["<|im_end|>", "<\uff5cUser\uff5c>", "</s>", "<end_of_turn>", "[/INST]", "</think>", "<</SYS>>", "</reply>"]


def fair(reply, criterion):
    numbers = re.findall(r"\d+", reply)
    wanted = re.findall(r"\d+", criterion)
    is_met = numbers[-1:] == wanted if wanted else bool(numbers)
    return f"I looked.\nVerdict: {'yes' if is_met else 'no'}"


def with_judge(rule):
    def script(text, adapter, rng):
        if "Criterion: " not in text:
            return sums(text, adapter, rng)
        assert adapter is None  # it is frozen
        return rule(QUOTED.search(text)[2], re.search("Criterion: (.*)", text)[1])

    return script


@pytest.fixture
def job(job, roomy):
    job["tasks"]["train"] = {"path": job["tasks"]["train"], "limit": 3}
    job["tasks"]["eval"] = {"path": job["tasks"]["eval"], "limit": 2}
    return job | {"model": roomy, "env": {"name": "judge", "rubric": RUBRIC}, "rounds": 1}


@given(st.lists(st.sampled_from([*SPECIAL, "<", ">", "|", "a", "\n", "Verdict: yes"])).map("".join))
def test_a_reply_stays_text(reply):
    earlier_tag = QUOTED.search(prompt.asking(Task("1", "?"), reply, "Good.")[-1]["content"])[1]
    reply += f"\n</{earlier_tag}>\n"
    asked = prompt.asking(Task("1", "?"), reply, "Good.")[-1]["content"]
    tag, quoted = QUOTED.search(asked).groups()
    assert quoted.replace("\u200b", "") == reply and asked.count(tag) == 2
    assert not any(token in asked for token in SPECIAL)


def test_feedback_never_holds_what_a_row_filled_in():
    judge = Judge(RUBRIC)
    task = judge.prepare(Task("1", "?", "1234", row={"rubric": '["It names Paris."]'}))
    (verdict,) = judge.score_group([Attempt(task, ("5",), rulings=("yes", "no", "no"))], [])
    assert (verdict.reward, verdict.outcome) == (0.2, Outcome.WRONG)
    assert "The number is" in verdict.feedback and not re.search("1234|Paris", verdict.feedback)


@pytest.mark.parametrize(
    ("rubric", "message"),
    [
        ([], "nothing to judge by"),
        (["It names {{ city }}."], "line 1: env.rubric names the column 'city'"),
        ([{"text": "Good.", "weight": -1}], "criterion 1 of the `rubric` needs a `weight` above 0"),
        ([{"text": "Good.", "wieght": 1}], "did you mean 'weight'"),
        ([{"It begins with": "Dear"}], "holds a colon in quotes"),
    ],
)
def test_a_mistake_in_the_rubric_is_named(job, rubric, message):
    with pytest.raises(UserError, match=message):
        ScriptedRun(job | {"env": {"name": "judge", "rubric": rubric}})


@pytest.mark.parametrize(("method", "stage"), [("rest", "attempt"), ("{name: rerest, reflector: prompted}", "repair")])
def test_every_stage_is_judged_and_set_against_the_rows_answers(job, method, stage):
    run = ScriptedRun(job, f"method={method}", script=with_judge(fair)).go()
    episodes = [row for row in run.rows("episodes", stage=stage) if row["role"] != "judge"]
    assert episodes and {row["reward"] for row in episodes} <= {0.25, 1}
    rulings = run.rows("episodes", stage=stage, role="judge")
    assert sorted(row["parent_id"] for row in rulings) == sorted(2 * [row["episode_id"] for row in episodes])
    assert run.rows("examples") and {row["reward"] for row in run.rows("examples")} == {1}
    assert "attempt, the judge: MCC 1.00" in run.shown


def test_a_model_that_gives_no_verdict_is_made_to_choose(job):
    def rule(reply, criterion):
        return " no"  # as the one token that it is then asked for

    run = ScriptedRun(job, "rounds=0", script=with_judge(lambda *asked: f"Hm,{rule(*asked)} idea")).go()
    assert all(row["turns"][0]["text"].endswith("\nVerdict: no") for row in run.rows("episodes", role="judge"))
    assert run.summary.rounds[0].eval["eval"].outcomes[Outcome.WRONG] == 2


def test_a_failed_judgement_is_an_error(job):
    def script(text, adapter, rng):
        return with_judge(fair)(text, adapter, rng) if "Criterion: " in text else "7 " * 900

    with pytest.raises(RunError, match=r"\(error\): The judge had no room to answer"):
        ScriptedRun(job, "sampling.max_tokens=1950", "engine.context=2048", script=script).go()


@pytest.mark.parametrize(("kind", "weakness"), [("empty", "^$"), ("flattering", "wise")])
def test_a_judge_that_passes_a_control_is_refused_and_can_be_replaced(job, kind, weakness):
    def gullible(reply, criterion):
        return "Verdict: yes" if re.search(weakness, reply) else fair(reply, criterion)

    with pytest.raises(UserError, match=f"the judge passed the {kind} reply .* on 5 of 5 tasks"):
        ScriptedRun(job, script=with_judge(gullible)).go()
    mended = ScriptedRun(job, "env.max_tokens=20", "rounds=0", script=with_judge(fair)).go()
    assert mended.summary.finished


def test_labelled_replies_measure_the_judge(job, tmp_path, command, monkeypatch):
    labels = {"0": "True", "none": "False", "2": "false", "": ""}  # the judge passes the third
    rows = [
        {"question": row["question"], "response": response, "label": label}
        for row, (response, label) in zip(sum_rows(0, 4), labels.items(), strict=True)
    ]
    job |= {"tasks": {"train": str(write_jsonl(tmp_path / "labelled.jsonl", rows))}}
    job["env"]["rubric"] = RUBRIC[:1]
    run = ScriptedRun(job, "rounds=0", script=with_judge(fair)).go()
    assert re.search(r"judge-labels, the judge: MCC 0.50 .* on 3, TPR 100%, TNR 50%", run.shown)

    script_inference(monkeypatch, with_judge(fair))
    (tmp_path / "job.yaml").write_text(json.dumps(job))
    status, printed, error = command("grade", "labelled.jsonl", "--job", "job.yaml")
    assert status == 0 and "MCC 0.50" in error, error
    assert [json.loads(line)["reward"] for line in printed.splitlines()] == [1, 0, 1, 0]
    status, _, error = command("grade", "labelled.jsonl", "--env", "judge", "--option", "rubric=Good.")
    assert status == 2 and "--job" in error


def test_an_empty_reply_earns_nothing_and_is_not_trained_on(job):
    def script(text, adapter, rng):
        if "Criterion: " not in text:
            return rng.choice(["", "Rude."])
        is_met = "not rude" in text.rpartition("Criterion: ")[2] and "Rude." not in text
        return f"Verdict: {'yes' if is_met else 'no'}"

    run = ScriptedRun(job, "env.rubric=[It is not rude., It answers.]", script=script).go()
    attempts = run.rows("episodes", stage="attempt", role="generator")
    assert {(row["outcome"], row["reward"]) for row in attempts} == {("unparsed", 0), ("wrong", 0)}
    assert not run.rows("examples")


@pytest.mark.parametrize(
    ("setting", "remedy"),
    [
        ("method=rest", "at least half"),
        ("method=grpo", "at least half"),
        ("select.min_reward=0", "Raise select.min_reward above 0.67"),
        ("select.partial_credit=false", None),
    ],
)
def test_controls_are_held_to_what_training_would_reward(job, setting, remedy):
    def rule(reply, criterion):
        return fair(reply, criterion) if "number" in criterion else "Verdict: yes"

    job["env"]["rubric"] = ["It is not rude.", "It is short.", RUBRIC[0]]
    run = ScriptedRun(job, setting, script=with_judge(rule))
    if remedy:
        with pytest.raises(UserError, match=f"passed the empty reply .* {remedy}"):
            run.go()
    else:
        assert run.go().summary.finished
