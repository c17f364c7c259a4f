"""`solve` from Python. Its question has no known answer, and none is made up for it."""

import pytest

import reasonray
from reasonray import Outcome, UserError
from tests.support.scripted_runs import in_turn, script_inference

STRICT = """
from reasonray import Outcome, Verdict
from reasonray.envs import OneAnswer


class Strict(OneAnswer):
    def prepare(self, task):
        if task.answer is None:
            raise ValueError("no answer")
        return task

    def grade(self, task, response):
        right = response.lower() == task.answer.lower()
        return Verdict(float(right), Outcome.CORRECT if right else Outcome.WRONG)
"""


@pytest.fixture
def solve(roomy, monkeypatch, tmp_path):
    def ask(reply, *overrides, **options):
        script = reply if callable(reply) else lambda *_: reply
        backends = script_inference(monkeypatch, script)
        return reasonray.solve(roomy, "Which?", *overrides, **options), backends[0]

    monkeypatch.chdir(tmp_path)
    return ask


@pytest.mark.parametrize(
    ("env", "columns", "reply", "answer"),
    [
        ("math", {}, "So \\boxed{1/2}", "0.5"),
        ("math", {}, "So \\boxed{None}", "None"),
        ("choice", {"options": ["x", "y"]}, "\\boxed{A}", "A"),
        ("choice", {"options": ["x", "y"]}, "\\boxed{B}", "B"),
        ("choice", {"type": "numeric"}, "\\boxed{2.5}", "2.5"),
        ("hotpot", {"context": {"title": ["T"], "sentences": [["S."]]}}, "Action: Finish[Paris]", "paris"),
    ],
)
def test_the_answer_is_read_and_never_judged(solve, env, columns, reply, answer):
    solution, backend = solve(reply, f"env={env}", columns=columns)
    assert (solution.answer, solution.chosen.outcome, solution.chosen.reward) == (answer, Outcome.UNKNOWN, 0)
    assert backend.prepared.tasks.eval["question"][0].answer is None


def test_the_commonest_answer_that_the_verifier_passes_is_chosen(solve):
    attempts = in_turn({"Which?": ["So \\boxed{1}", "It is \\boxed{1}", "So \\boxed{2}"]})

    def script(prompt, adapter, rng):
        if "You mark" not in prompt:
            return attempts(prompt)
        return f"Final Judgement: {'correct' if 'boxed{2}' in prompt else 'wrong'}"

    varied = ["evaluation.samples=3", "evaluation.temperature=1", "verifier.constrained=false"]
    assert solve(script, *varied)[0].answer == "1"
    assert solve(script, *varied, procedure="best")[0].answer == "2"


def test_an_environment_that_needs_an_answer_still_gets_its_question_answered(solve, tmp_path, capfd):
    (tmp_path / "strict.py").write_text(STRICT)
    solution, _ = solve("Paris", "env=strict.py:Strict")
    assert (solution.text, solution.chosen.outcome) == ("Paris", Outcome.UNKNOWN)
    assert "--column answer=" in capfd.readouterr().err
    assert solve("Paris", "env=strict.py:Strict", columns={"answer": "paris"})[0].chosen.outcome == Outcome.CORRECT


def test_a_row_that_lacks_more_than_its_answer_is_refused(solve):
    with pytest.raises(UserError, match="no options"):
        solve("A", "env=choice")
