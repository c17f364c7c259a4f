import json
from collections import Counter

import pytest

from reasonray import UserError
from reasonray.config.schema import Source
from reasonray.envs.choice import Choice
from reasonray.envs.read import read_for
from reasonray.tasks.read import MAX_RESPONSE
from tests.support.local import write_jsonl

CITIES = ["Rome", "Paris", "A small town", "Oslo"]
LINES = "\n\nA. Rome\nB. Paris\nC. A small town\nD. Oslo"


@pytest.fixture
def task(tmp_path):
    def read(index_from=None, **row):
        path = write_jsonl(tmp_path / "t.jsonl", [{"question": "Which?"} | row])
        return read_for(Choice(index_from), Source(path=str(path)))[0]

    return read


@pytest.mark.parametrize(
    "row",
    [
        {"options": CITIES, "answer": "B"},
        {"options": CITIES, "answer": "(b)"},
        {"options": CITIES, "answer": "B. Paris"},
        {"choices": CITIES, "answer": ["paris"]},
        {"choices": CITIES, "answer": 1, "index_from": 0},
        {"choices": "|".join(CITIES), "Correct": "2", "index_from": 1},
        {"options": json.dumps(CITIES), "answer": "B"},
        {"options": [f"{letter}) {city}" for letter, city in zip("ABCD", CITIES, strict=True)], "answer": "B"},
        {"options": [{"key": k, "value": v} for k, v in zip("ABCD", CITIES, strict=True)], "answer_idx": "B"},
        {"choices": {"label": list("ABCD"), "text": CITIES}, "answerKey": "B"},
        dict(zip("ABCDE", [*CITIES, ""], strict=True)) | {"answer": "b"},
        {f"Option {n}": CITIES[n - 1] for n in (4, 3, 2, 1)} | {"answer": "Paris"},
        {"question": "Which?" + LINES, "answer": "Paris"},
        {"question": "Which?" + LINES, "options": CITIES, "answer": "B"},
    ],
)
def test_layouts_give_the_same_task(task, row):
    read = task(**row)
    assert (read.question, read.answer, list(read.row["options"].values())) == ("Which?" + LINES, "B", CITIES)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"options": CITIES}, "no answer"),
        ({"answer": "A"}, "no options"),
        ({"options": CITIES, "answer": "E"}, "'E' is not the letter or the text"),
        ({"options": CITIES, "answer": 1}, "`index_from` to 0 or 1"),
        ({"options": CITIES, "answer": 0, "index_from": 1}, "not among 4 options"),
        ({"options": ["O", "A", "B"], "answer": "A"}, "both a letter and the text of option B"),
        ({"options": "['Rome', 'Paris']", "answer": "A"}, "not valid JSON"),
        ({"type": "Numeric", "gold": "1,5"}, "plain number"),
    ],
)
def test_an_unclear_row_is_refused(task, row, message):
    with pytest.raises(UserError, match=f"line 1: .*{message}"):
        task(**row)


@pytest.mark.parametrize(
    ("outcome", "response"),
    [
        *(
            ("correct", response)
            for response in [
                "B",
                "b.",
                "<answer>B</answer>",
                '{"answer": "B"}',
                "The best choice is __B__.",
                "Answer - B",
                "A. Rome - no\nB. Paris - yes\n\n### Final Answer\n**B. Paris**",
                "B) Paris",
                "Paris",
                "**B. Paris**\n\nIt lies on the Seine.",
                "Rome is in Italy.\nB is correct.",
                "A. Rome: no\nB. Paris: yes\nB",
                r"Not \boxed{A}. On second thought, $\boxed{\text{(B) Paris}}$",
                "A is wrong, so the answer is B because it is.",
                "The answer is A. No: the answer is (B), since (A) is in Italy.",
                "**Final answer:**\n\n**Option B**\nA fine city.",
                "Answer: B\n\nThe other answers are A, C and D.\nIncorrect answer: A\nIncorrect option: D",
                "The answer is B (not A or C).",
                "The answer is B, and A is wrong.",
                "The answer is B because vitamins A, C and D grow there.",
            ]
        ),
        *(
            ("wrong", response)
            for response in [
                r"B looks right, but \boxed{D}",
                "The answer is a small town.",
                "The answer is B or C, I think.",
                "Answer: (B) Paris or (D) Oslo",
                r"\boxed{A} or \boxed{B}",
                r"\boxed{ABCD}",
                r"\boxed{B|A|C|D}",
                r"\boxed{B \quad C}",
                r"\boxed{B + C}",
                r"\boxed{B. Paris, D. Oslo}",
                r"\boxed{B. Oslo}",
                r"\boxed{B} or maybe \boxed{C}",
                "Answer: B. Paris or maybe A instead",
                "Answer: B because it is large, or maybe C",
                "Answer: B or Oslo",
                "Answer:\nB\nC",
                "The answer is C.\n\nIncorrect answer: B",
            ]
        ),
        *(("unparsed", r) for r in ["", "A hard one.", "Answer: B12", "Take B and think.", r"\boxed{}", r"\boxed{E}"]),
        *(("unparsed", r) for r in ["B is in France, so no.", "They are:\nA. Rome\nB. Paris"]),
    ],
)
def test_only_a_committed_choice_counts(task, outcome, response):
    verdict = Choice().grade(task(options=CITIES, answer="B"), response)
    assert (verdict.outcome, verdict.reward) == (outcome, outcome == "correct")


@pytest.mark.parametrize(
    ("kind", "gold", "given", "reward"),
    [
        ("MCQ(multiple)", "ABD", "D, B and A", 1),
        ("MCQ(multiple)", "ABD", r"A}, \boxed{D", 0.5),
        ("MCQ(multiple)", "ABD", "B", 0.25),
        ("MCQ(multiple)", "ABD", "AC", 0),
        ("MCQ(multiple)", "ABD", "ABCD", 0),
        (None, "ABCDE", "ABCD", 0.75),
        ("MCQ(multiple)", "BC", "B. q, C. r", 1),
        ("MCQ(multiple)", "BC", r"\{B, C\}", 1),
        ("MCQ(multiple)", "BC", r"B \& C", 1),
        ("Numeric", "2.50", r"x \neq 2.5", 0),
        ("Numeric", "2.50", "x>2.5", 0),
        ("Numeric", "2.50", r"x \approx 2.5", 1),
        ("Integer", "6", "x = 6.0", 1),
        ("Integer", "6", r"6\sqrt{2}", 0),
        ("Integer", "6", "5, 6", 0),
        ("Numeric", "0.5", "0.51", 1),
        ("Numeric", "0.5", "0.52", 0),
        ("Numeric", "-0.33", r"-\frac{1}{3} \text{ m}", 1),
        ("Numeric", "25", r"25\%", 1),
    ],
)
def test_only_full_marks_are_correct(task, kind, gold, given, reward):
    read = task(question="Which? (A) p (B) q (C) r (D) s (E) t", type=kind, gold=gold)
    verdict = Choice().grade(read, f"\\boxed{{{given}}}")
    assert (verdict.reward, verdict.outcome == "correct") == (reward, reward == 1)


@pytest.mark.parametrize("piece", [r"\boxed{", "answer ", " "])
def test_a_reply_that_rambles_to_the_limit_is_read(task, piece):
    response = "So " + piece * (MAX_RESPONSE // len(piece)) + "\nAnswer: B"
    assert Choice().grade(task(options=CITIES, answer="B"), response).outcome == "correct"


@pytest.mark.parametrize(
    ("file", "types"),
    [
        ("medqa/test.jsonl", {"mcq": 1273}),
        ("jeebench/dataset.json", {"mcq": 110, "mcq(multiple)": 186, "integer": 82, "numeric": 137}),
    ],
)
def test_published_exams(data, file, types):
    tasks = read_for(env := Choice(), Source(path=str(data / file)))
    assert Counter(task.row["answer_type"] for task in tasks) == types
    for task in tasks:
        other = ("B" if task.answer == "A" else "A") if "options" in task.row else float(task.answer) + 1
        verdicts = [env.open(task).step(f"\\boxed{{{given}}}") for given in (task.answer, other)]
        assert [verdict.outcome for verdict in verdicts] == ["correct", "wrong"]


@pytest.mark.parametrize(
    ("row", "response", "reward"),
    [
        ({"options": ["Iron", "Vitamin A"], "answer": "B"}, r"\boxed{B. Vitamin A}", 1),
        ({"options": CITIES, "answer": "BD"}, "The correct options are:\n- B\n- D\n\nA. Rome is not.", 1),
        ({"type": "Numeric", "gold": "2.5"}, r"So $x \geq 2.5$", 0),
        ({"type": "Numeric", "gold": "2.5"}, "The answer is 2.5 m, since x > 0.", 1),
        pytest.param({"type": "Numeric", "gold": "2.5"}, r"\boxed{" * 100_000 + "\nSo it is 2.5", 1, id="rambling"),
    ],
)
def test_statements_of_other_kinds(task, row, response, reward):
    assert Choice().grade(task(**row), response).reward == reward
