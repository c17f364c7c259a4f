"""LM²'s loop, lessons and rewards, with a scripted engine."""

import itertools

import pytest

from reasonray import UserError
from reasonray.envs.diagnosis import verifier
from reasonray.envs.diagnosis.verifier import Diagnosis
from reasonray.methods.lm2 import decomposer
from reasonray.methods.lm2.loop import Loop
from tests.support.scripted_runs import ScriptedRun, trained_text, write_jsonl

SOCRATIC = "First? ** 2 + 3 = 5 now.\nSecond? ** 5 + 2 = 7 now.\n#### 7"
PASS, LEAD = "Final Judgement: correct", "adapters/decomposer/round-001"


def fail(*classes):
    return str(Diagnosis(False, None, frozenset(classes), "It is off."))


@pytest.fixture
def job(job, roomy, tmp_path):
    train = write_jsonl(tmp_path / "train.jsonl", [{"id": "a", "question": "Add 2, 3 and 2.", "answer": SOCRATIC}])
    held = write_jsonl(tmp_path / "eval.jsonl", [{"id": "b", "question": "Sum 2, 3 and 2.", "answer": SOCRATIC}])
    return job | {
        "model": roomy,
        "env": "math",
        "method": {"name": "lm2"},
        "tasks": {"train": str(train), "eval": str(held)},
        "rounds": 0,
        "sampling": {"samples": 1, "max_tokens": 60},
        "verifier": {"max_tokens": 250, "constrained": False},
        "roles": {role: {"system": role.upper()} for role in ("generator", "decomposer", "verifier")},
    }


def cast(questions, verdicts=()):
    """The decomposer asks these in turn. The solver echoes, and the verifier passes what `verdicts` does not name."""

    def script(prompt, adapter, rng):
        last = prompt.rpartition("Q: ")[2].partition("?")[0]
        if "DECOMPOSER" in prompt:
            turn = prompt.count("<|im_start|>assistant") - 1 + (decomposer.CONCEPTS not in prompt)
            return ["sums", *questions, "Done"][turn]
        if "VERIFIER" in prompt:
            return dict(verdicts).get(last, PASS)
        if "Q: " not in prompt:
            return "6"
        return "It is 7" if decomposer.FINAL in prompt else f"About {last}"

    return script


def final_prompt(run):
    (final,) = (e for e in run.rows("episodes", stage="eval") if e["outcome"] != "ungraded")
    return final["turns"][0]["messages"][-1]["content"]


def counts(run):
    return {what: n for what, n in run.summary.rounds[0].stages[0].counts.items() if n}


@pytest.mark.parametrize(("k", "classes", "reward"), [(1, {1, 5}, -0.315), (2, {9}, 0.81), (3, {2, 8}, -0.0729)])
def test_the_papers_rewards(k, classes, reward):
    assert Loop().reward(k, Diagnosis(9 in classes, classes=frozenset(classes))) == pytest.approx(reward)


@pytest.mark.parametrize(("feedback", "reward"), [("type", -0.05), ("position", -0.12), ("binary", -0.2)])
def test_the_ablations_rewards(feedback, reward):
    loop = Loop(feedback=feedback, gamma=1)
    assert loop.reward(1, Diagnosis(False, 2, frozenset({2, 6}))) == reward
    assert loop.reward(1, verifier.read(PASS)) == 1


def test_accepted_answers_are_built_on(job):
    run = ScriptedRun(job, script=cast(["A?", "B?"], {"B": fail(2, 8)})).go()  # a slip in the last step is kept
    assert (
        final_prompt(run)
        == f"Sum 2, 3 and 2.\nConcepts: sums\nQ: A?\nA: About A\nQ: B?\nA: About B\nQ: {decomposer.FINAL}"
    )
    assert counts(run) == {"sub-answers accepted": 2}
    score = run.summary.rounds[0].eval["eval"]
    assert (score.accuracy, score.measures["chain of thought"].accuracy) == (1, 0)


@pytest.mark.parametrize("verdict", [fail(1), fail(3), fail(4), fail(2, 5), fail(), "I cannot tell."])
def test_a_rejected_step_is_asked_again_and_the_solver_never_sees_it(job, verdict):
    run = ScriptedRun(job, script=cast(["A?", "B?"], {"A": verdict})).go()
    assert "Q: B?" in final_prompt(run) and "A?" not in final_prompt(run)
    assert (counts(run)["sub-answers rejected"], counts(run)["sub-answers accepted"]) == (1, 1)
    assert counts(run).get("verdicts that could not be read", 0) == ("Judgement" not in verdict)
    (lead,) = run.rows("episodes", stage="eval", role="decomposer")
    assert ("It is off." in lead["turns"][2]["messages"][0]["content"]) == ("Judgement" in verdict)


def test_after_its_retries_the_solver_answers_alone_and_every_token_is_counted(job):
    overrides = ["method.retries=1", "evaluation.procedures=[]", "tasks.train=null"]
    run = ScriptedRun(job, *overrides, script=cast(["A?", "B?", "B?", "C?"], {"B": fail(1)})).go()
    assert counts(run) == {"sub-answers accepted": 1, "sub-answers rejected": 2, "decompositions given up": 1}
    assert "Q:" not in final_prompt(run) and "Concepts" not in final_prompt(run)
    (stage,) = run.summary.rounds[0].stages
    for role, part in stage.roles.items():
        asked = [r for r, _ in run.backend.requests if role.upper() in run.backend.renderer.decode(r.prompt_ids)]
        assert part.prompt_tokens == sum(len(request.prompt_ids) for request in asked)
    assert len(stage.roles) == 3 and stage.outcomes["wrong"] == sum(stage.outcomes.values()) == 1


def test_the_switches(job):
    script = cast(["A?", "B?", "C?"], {"A": fail(1)})
    run = ScriptedRun(job, "method={name: lm2, verifier: none, concepts: false, max_steps: 2}", script=script).go()
    assert final_prompt(run) == f"Sum 2, 3 and 2.\nQ: A?\nA: About A\nQ: B?\nA: About B\nQ: {decomposer.FINAL}"
    assert not run.rows("episodes", role="verifier")


def test_socratic_lessons_then_ppo_on_the_decomposer_alone(job):
    overrides = ["rounds=1", "ppo={steps: 1}", "method.final_reward=2"]
    run = ScriptedRun(job, *overrides, script=cast(["A?", "B?", "C?"], {"B": fail(1, 5)})).go()
    assert [order.output for order in run.backend.orders] == [
        "adapters/verifier/round-001",
        LEAD,
        "adapters/decomposer/round-002-ppo-0001",
    ]
    assert (run.backend.orders[-1].start.adapter, run.backend.orders[-1].objective.settings.kl) == (LEAD, 0.01)
    assert not run.summary.rounds[-1].policies["generator"].trained
    (lesson,) = run.rows("examples", role="decomposer", round=1)
    assert trained_text(run, lesson) == (
        "<system\nDECOMPOSER>\n<user\nAdd 2, 3 and 2.\nConcepts?>\n<assistant\n[addition>]\n"
        "<user\nNext question?>\n<assistant\n[First?>]\n"
        "<user\nAnswer: 2 + 3 = 5 now.\nNext question?>\n<assistant\n[Second?>]\n"
        "<user\nAnswer: 5 + 2 = 7 now.\nNext question?>\n<assistant\n[Done>]"
    )
    markings = [verifier.read(trained_text(run, e)).correct for e in run.rows("examples", role="verifier")]
    assert sorted(markings) == [False, False, True, True] and "synthetic examples: 4" in run.shown
    (rewarded,) = run.rows("examples", role="decomposer", round=2)
    assert rewarded["segments"] == [len(text) + 1 for text in ("sums", "A?", "B?", "C?", "Done")]
    assert rewarded["rewards"] == pytest.approx([0, 0.9 / 2, -0.35 * 0.81, 0.81 / 2, 2])


@pytest.mark.parametrize(("options", "padding_pays"), [([], False), (["method.final_reward=0"], True)])
def test_only_the_papers_rewards_pay_for_more_questions(job, tmp_path, options, padding_pays):
    def earned(*questions):
        output = f"output={tmp_path / str(len(questions))}"
        run = ScriptedRun(job, *options, output, script=cast(list(questions))).go()
        (plan,) = run.rows("episodes", role="decomposer")
        return plan["reward"]

    assert (earned("A?", "B?", "C?") > earned("A?")) == padding_pays


def test_without_a_socratic_solution_it_learns_its_own_verified_traces(job, tmp_path):
    rows = [{"id": str(n), "question": f"Find {n}.", "answer": n} for n in (7, 8)]
    write_jsonl(tmp_path / "train.jsonl", rows)
    run = ScriptedRun(job, "rounds=1", "method.verifier=frozen", script=cast(["A?"])).go()
    assert [(e["task_id"], e["role"]) for e in run.rows("examples")] == [("7", "decomposer")]
    assert "model-labelled examples: 1" in run.shown


@pytest.mark.parametrize(("last", "plans"), [(7, 1), (8, 0)])
def test_a_teachers_plan_is_kept_only_if_it_ends_in_the_right_answer(job, last, plans):
    others = cast(["A?"])

    def script(prompt, adapter, rng):
        if "Break a problem" in prompt:
            return f"**Concepts:** sums\nQ1: How many?\nA1: It is {last}."
        if "Spoil step" in prompt:
            return "Step 1: It is 9.\nStep 2: So 10.\nStep 3: And 11.\nReason: Nine is made up."
        return others(prompt, adapter, rng)

    run = ScriptedRun(job, "rounds=1", "method.teacher=true", script=script).go()
    assert ["[How many?>]" in trained_text(run, e) for e in run.rows("examples", role="decomposer")] == [True] * plans
    assert any("Error Analysis: Nine is made up.>]" in trained_text(run, e) for e in run.rows("examples"))
    assert {e["label"] for e in run.rows("episodes", stage="label", role="verifier")} == {"model-labelled"}


def test_planted_errors_measure_the_verifier_and_chance_is_warned_of(job):
    run = ScriptedRun(job, "evaluation.procedures=[planted]", script=cast([])).go()
    found = run.summary.rounds[0].stages[-1].agreement
    assert (found.n, found.tpr, found.tnr, found.mcc) == (4, 1, 0, 0) and "no better than chance" in run.shown


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["method.verifier=none", "method.final_reward=0", "ppo={}"], "there is no reward"),
        (["rounds=1", "roles.decomposer.endpoint={url: 'http://127.0.0.1:1/v1', model: m}"], "cannot be trained"),
        (["method.rejecting=[9]"], "rejecting"),
    ],
)
def test_what_cannot_work_is_refused_before_it_starts(job, overrides, message):
    with pytest.raises(UserError, match=message):
        ScriptedRun(job, *overrides)


@pytest.mark.parametrize("has_teacher", [False, True])
def test_a_plan_is_learned_from_scores_that_name_no_right_answer(job, tmp_path, has_teacher):
    (tmp_path / "scores.py").write_text("def f(completions): return [2 + ('7' in text) for text in completions]")
    train = write_jsonl(tmp_path / "plain.jsonl", [{"id": "a", "question": "Add 2, 3 and 2."}])
    led = cast(["A?"])
    finals = itertools.cycle(["It is 7", "It is 6"])

    def script(prompt, adapter, rng):
        if "TEACHER" in prompt:
            return "Concepts: sums\nQ: A?\nA: It is 7"
        reply = led(prompt, adapter, rng)
        return next(finals) if reply == "It is 7" else reply

    job |= {"env": f"{tmp_path}/scores.py:f", "rounds": 1, "tasks": job["tasks"] | {"train": str(train)}}
    job["method"] |= {"verifier": "none", "teacher": has_teacher}
    if has_teacher:
        job["roles"]["teacher"] = {"system": "TEACHER"}
    run = ScriptedRun(job, "sampling.samples=2", script=script).go()
    (lesson,) = run.rows("examples")
    assert "[A?" in trained_text(run, lesson)
