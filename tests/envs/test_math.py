import json

import pytest

from reasonray import Task
from reasonray.config.schema import Source
from reasonray.envs.math import Math
from reasonray.tasks.read import read_tasks

MATH = Math()


@pytest.mark.parametrize(
    ("answer", "response", "outcome"),
    [
        ("18", "9 * 2 = 18 dollars.", "correct"),
        ("18", "18 is close, but it is 19", "wrong"),
        ("18", "It is 17.\n#### 18", "correct"),
        ("18", r"\boxed{18}, after 3 tries", "correct"),
        ("18", r"\boxed{17} or \boxed{18}", "wrong"),
        ("1,200", "1200", "correct"),
        ("1200", "It costs $1,200.", "correct"),
        ("$5", "5", "correct"),
        ("007", "7", "correct"),
        ("-3", "3", "wrong"),
        ("3/4", "0.75", "correct"),
        ("1e-05", "0.00001", "correct"),
        (r"$\sqrt{8}$", r"$\boxed{2\sqrt{2}}$", "correct"),
        ("0.0000001", "0.0000004", "wrong"),
        ("1 200", "1200", "correct"),
        ("\uff11\uff12", "12", "correct"),
        ("€5", "5", "correct"),
        ("1½", "1.5", "correct"),
        ("1 1/2", "1.5", "correct"),
        ("2**3", "8", "correct"),
        ("no", r"\boxed{on}", "wrong"),
        ("Paris", r"\boxed{\text{paris}}", "correct"),
        ("18", "I cannot say.", "unparsed"),
        ("18", "", "unparsed"),
    ],
)
def test_grades(answer, response, outcome):
    verdict = MATH.grade(MATH.prepare(Task("1", "q", answer)), response)
    assert (verdict.outcome, verdict.reward) == (outcome, outcome == "correct")


def test_feedback_keeps_the_answer_secret():
    assert "4711" not in MATH.grade(Task("1", "q", "4711"), "5").feedback


@pytest.mark.parametrize(
    ("answer", "solution", "expected"),
    [
        ("2+2=<<2+2=4>>4\n#### 4", None, ("4", "2+2=4\n#### 4")),
        (
            None,
            r"\boxed{1}, no: $\boxed{\{\frac{1}{2}\}}$.",
            (r"\{\frac{1}{2}\}", r"\boxed{1}, no: $\boxed{\{\frac{1}{2}\}}$."),
        ),
        (None, r"So $\boxed 9$.", ("9", r"So $\boxed 9$.")),
    ],
)
def test_the_answer_is_taken_from_a_worked_solution(answer, solution, expected):
    task = MATH.prepare(Task("1", "q", answer, solution))
    assert (task.answer, task.solution) == expected


def test_gsm8k_as_published(data):
    tasks = read_tasks(Source(path=str(data / "gsm8k/test.jsonl")), MATH.prepare)
    assert len(tasks) == 1319 and tasks[0].answer == "18"
    assert all(task.answer.replace(",", "").removeprefix("-").isdigit() for task in tasks)


def test_agreement_with_gsm8k_labels(data):
    rows = map(json.loads, (data / "gsm8k/example_model_solutions.jsonl").read_text().splitlines())
    agreed = [
        MATH.grade(MATH.prepare(Task("1", "q", row["ground_truth"])), label["solution"]).reward == label["is_correct"]
        for row in rows
        for label in row.values()
        if isinstance(label, dict)
    ]
    assert len(agreed) == 800 and sum(agreed) >= 796


def test_every_math500_solution_is_accepted(data):
    tasks = read_tasks(Source(path=str(data / "math/math500_test.jsonl")), MATH.prepare)
    assert len(tasks) == 500
    assert [task.id for task in tasks if not MATH.grade(task, task.solution).reward] == []
    assert all(MATH.prepare(Task("1", t.question, t.answer)).answer == t.answer for t in tasks)
    # The full MATH set has no answer column.
    assert [t.id for t in tasks if MATH.prepare(Task("1", "q", None, t.solution)).answer != t.answer] == []


@pytest.mark.parametrize(
    ("answer", "right", "wrong"),
    [
        ("9 (apples)", "9", "8"),
        ("8 (m); 128 ( sq. m)", "8, 128", "8"),
        ("2 (x-1)", "2x - 2", "2"),
        ("Mr. Lee's team", r"\text{mr lee's team}", r"\text{Mr. Lee}"),
        ("3:30 p.m.", r"3:30 \text{ PM}", r"3:30 \text{ a.m.}"),
    ],
)
def test_units_and_answers_in_words(answer, right, wrong):
    verdicts = [MATH.grade(Task("1", "q", answer), f"So \\boxed{{{given}}}.") for given in (right, wrong)]
    assert [verdict.outcome for verdict in verdicts] == ["correct", "wrong"]


@pytest.mark.parametrize(("file", "count", "first"), [("svamp/SVAMP.json", 1000, "51"), ("asdiv/ASDiv.xml", 2305, "9")])
def test_svamp_and_asdiv(data, file, count, first):
    tasks = read_tasks(Source(path=str(data / file)), MATH.prepare)
    assert len(tasks) == count and all(task.row["body"].strip() in task.question for task in tasks)
    assert MATH.grade(tasks[0], f"It is {first}.").outcome == "correct"
