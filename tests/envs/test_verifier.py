"""Reading verdicts, and planting the errors that a verifier learns from."""

import re
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.two_steps import problem
from reasonray.config.schema import Plugin, Source
from reasonray.envs.diagnosis import planting, verifier
from reasonray.envs.diagnosis.verifier import Diagnosis, read
from reasonray.envs.runtime.load import build_env
from reasonray.envs.runtime.read import read_for
from reasonray.methods.lm2 import decomposer


@pytest.mark.parametrize(
    ("said", "verdict"),
    [
        *((said, True) for said in ("correct", "**Correct**", "[correct]", "\n- Correct.", "The solution is correct")),
        *((said, False) for said in ("wrong", "Incorrect", "**Incorrect**", "INCORRECT.", "_incorrect_")),
        *((said, False) for said in ("not correct", "It isn\u2019t correct", "not entirely correct", "partly correct")),
        *((said, None) for said in ("", "correct or wrong", "corrected", "unsure", "not wrong", "neither is correct")),
    ],
)
@pytest.mark.parametrize("heading", ["Final Judgement:", "**Final Judgment**:", "### final judgement :"])
def test_incorrect_is_never_read_as_correct(heading, said, verdict):
    assert read(f"Step 1 is correct.\n{heading} {said}").correct is verdict
    assert verifier.judged(f"Final Decision: {said}") is verdict


@pytest.mark.parametrize(
    ("said", "step"), [("3", 3), ("Step 3.", 3), ("**Step 12**", 12), ("N/A", None), ("2.5", None)]
)
def test_the_step(said, step):
    assert read(f"Final Judgement: wrong\nFirst Error Step: {said}\nError Analysis: Step 7 follows.").step == step


def test_a_verdict_inside_the_reasoning_does_not_count():
    assert read("<think>Final Judgement: correct").correct is None
    assert read("<think>Final Judgement: correct</think>Final Judgement: wrong").correct is False


@given(st.integers(1, 99), st.frozensets(st.integers(1, 8), min_size=1))
def test_what_a_lesson_writes_is_read_back(step, classes):
    found = Diagnosis(False, step, classes, "It slips.")
    assert read(str(found)) == found


def test_a_steps_position_is_a_class():
    classes = [read(f"Final Judgement: wrong\nFirst Error Step: {n}", 6).classes for n in range(1, 7)]
    assert classes == [{5}, {6}, {6}, {7}, {7}, {8}]


def check_planting(question, steps, seed):
    """The class of the planted error, if there is one."""
    if not (planting.sound(steps) and (planted := planting.plant(question, steps, Random(seed)))):
        return None
    wrong, found = planted
    assert len(wrong) == len(steps) and found.correct is False
    assert [a == b for a, b in zip(wrong, steps, strict=True)].index(False) + 1 == found.step
    (kind,) = found.classes - {verifier.position(found.step, len(steps))}
    assert (planting.sound(wrong[: found.step]) is None) == (kind == verifier.CALCULATION)
    return kind


def test_an_error_is_in_the_named_step_and_later_steps_follow_from_it():
    kinds = set()
    for seed in range(200):
        row = problem(Random(seed))[1]
        steps = [answer for _, answer in decomposer.socratic(row["answer"]).pairs]
        kinds.add(check_planting(row["question"], steps, seed))
        wrong, found = planting.plant(row["question"], steps, Random(seed))
        if found.step == 1:
            assert re.search(r"= ([\d.]+)", wrong[0])[1] == re.search(r"has ([\d.]+)", wrong[1])[1]
    assert kinds == set(verifier.TYPES)


def test_most_real_solutions_take_an_error(data):
    tasks = read_for(build_env(Plugin(name="math")), Source(path=str(data / "gsm8k/train.jsonl"), limit=300))
    kinds = [check_planting(task.question, verifier.split_steps(task.solution), 0) for task in tasks]
    assert kinds.count(None) < len(kinds) / 3


@given(st.text("0123456789+-*/x=., $\n", max_size=40), st.integers(0, 9))
def test_no_text_breaks_the_planting(text, seed):
    steps = verifier.split_steps(f"So 2 + 3 = 5 then\n{text}")
    if planting.sound(steps):
        wrong, _ = planting.plant("?", steps, Random(seed))
        assert wrong != steps
