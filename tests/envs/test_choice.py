import json
from collections import Counter

import pytest

from reasonray import Task, UserError
from reasonray.config.schema import Source
from reasonray.envs.choice import Choice
from reasonray.envs.runtime.read import read_for
from reasonray.tasks.read import MAX_RESPONSE
from tests.envs.known_cases import CASES, misgraded
from tests.support.scripted_runs import write_jsonl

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
        {"choices": {"label": list("1234"), "text": CITIES}, "answerKey": "2"},
        {"choices": [{"text": v, "label": k} for k, v in zip("DCBA", CITIES[::-1], strict=True)], "answerKey": "B"},
        {"options": [{"id": n, "content": city} for n, city in enumerate(CITIES)], "answer": 1},
        {"options": [{"Text": city, "correct": city == "Paris"} for city in CITIES], "answer": "B"},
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
        ({"options": ["1", "2", "3"], "answer": 1}, "an option's number or the text of option A.*`index_from`"),
        ({"options": "0|5|9", "answer_idx": "0"}, "an option's number or the text"),
        ({"options": [{"name": "Rome"}, {"name": "Oslo"}], "answer": "A"}, "an object with a `text`"),
        ({"options": [["Rome"], ["Oslo"]], "answer": "A"}, "should be text"),
        ({"options": [{"label": "A", "text": city} for city in CITIES], "answer": "A"}, "the same label"),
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
                "The answer is A. Actually no, it's B.",
                "I don't think the answer is A. The answer is B.",
                "Answer: B\n\nA is in Italy, which is incorrect. C is too small.",
                "The correct answer is B) Paris. I am sure of it.",
                "Answer: B\nIt is in France, while Rome, the town, or Oslo are not.",
                "The answer is B rather than D.",
                r"\boxed{B, not A}",
                r"\boxed{\text{The answer is B}}",
                "<answer>(B) Paris</answer>",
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
                "They are:\nA. Rome\nB. Paris",
                "Answer: B/C",
                "The answer is B as well as C",
                "The answer is B, unless it is C.",
                "The answer is B. Actually, I think A is correct.",
                "Answer: B\nAnswer: C",
                "The answer is A or the answer is B.",
                "The answer is B, though D is also possible.",
                "The answer is B. It might also be (D).",
                "The answer is B. Alternatively, C.",
                "The answer is B. Wait, it's C.",
                "The answer is B. On second thought, D.",
                "The answer is B... no, C.",
                r"\boxed{B}. Or C.",
                r"\boxed{B}. I was wrong: it is C.",
                "The answer is C.\n\nIncorrect answer: B",
            ]
        ),
        *(("unparsed", r) for r in ["", "A hard one.", "Answer: B12", "Take B and think.", r"\boxed{}", r"\boxed{E}"]),
        *(
            ("unparsed", response)
            for response in [
                "The answer is not B.",
                "The answer isn't B.",
                "The answer is B. No, that's wrong.",
                "Answer: B is not correct",
                "I doubt the answer is B.",
                "I am not sure that the answer is B.",
                r"It is not \boxed{B}.",
            ]
        ),
        *(("unparsed", r) for r in ["B is in France, so no.", "They are:\nA. Rome: no\nB. Paris: no"]),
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
        ("MCQ(multiple)", "BC", "B or C", 0),
        ("Integer", "6", r"6 \text{ or } 7", 0),
        ("Integer", "6", r"6 \text{ million}", 0),
        ("Integer", "6", "9^{9^{9^{9}}}", 0),
        ("Numeric", "0.002", "0.009", 0),
        ("Numeric", "0.002", r"2 \times 10^{-3}", 1),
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


def test_known_hedges():
    assert misgraded(Choice(), CASES / "choice-hedges.jsonl") == []
    assert misgraded(Choice(), CASES / "choice-wordings.jsonl") == []


def test_numbered_answers_among_numbers_are_read_as_the_job_says():
    source = Source(path=str(CASES / "choice-number-key.parquet"))
    with pytest.raises(UserError, match="index_from"):
        read_for(Choice(), source)
    assert [task.answer for task in read_for(Choice(0), source)] == ["B", "C"]
    assert [task.answer for task in read_for(Choice("text"), source)] == ["A", "A"]


def test_a_number_past_the_last_option_is_a_text(task):
    assert task(options=[10, 20], answer=20).answer == "B"


def test_options_as_objects():
    (read,) = read_for(Choice(), Source(path=str(CASES / "choice-option-objects.jsonl")))
    assert (read.question, read.answer) == ("Which is a gas?\n\nA. Iron\nB. Neon", "B")


def test_a_small_number_is_asked_for_to_more_places(task):
    prompts = [Choice().open(task(type="Numeric", gold=gold)).messages[-1]["content"] for gold in ("2.5", "0.002")]
    assert "to two decimal places" in prompts[0] and "to 4 decimal places" in prompts[1]


def test_shuffled_options_are_the_same_task(task):
    def identity(**row):
        return Choice().identity(task(answer="A", **row))

    written = "Which? (A) Oslo (B) Rome (C) A small town (D) Paris"
    assert identity(options=CITIES) == identity(options=CITIES[::-1]) == identity(question=written)
    assert identity(options=CITIES) != identity(options=CITIES[:3])
    assert identity(options=CITIES) != identity(options=CITIES, question="Where?")
    assert identity(options=["-1", "2"]) != identity(options=["1", "2"])


@pytest.mark.parametrize(
    ("reply", "reward"),
    [("The answer is B (Iron)", 0), ("Answer: B. Iron", 0), ("The answer is B (Neon)", 1), ("B. Iron is a solid.", 1)],
)
def test_a_letter_beside_another_options_text_names_both(reply, reward):
    task = Choice().prepare(Task("1", "Which is a gas?", "B", row={"options": ["Iron", "Neon"]}))
    assert Choice().grade(task, reply).reward == reward
