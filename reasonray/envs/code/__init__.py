"""Programming problems, graded by running tests in the sandbox.

A row becomes a task in `rows`, and a task becomes a `Problem` in `problems`. `notes` adds to the question what the
tests require. `replies` finds the program in a reply, `running` runs the tests on it, and `grading` gives the verdict.
"""

from dataclasses import dataclass, replace
from random import Random
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from reasonray.core.errors import Unusable
from reasonray.core.records import Guidance, Message, Outcome, Task, Verdict
from reasonray.envs.base import Extended, Session
from reasonray.envs.code import rows
from reasonray.envs.code.grading import NO_PROGRAM, Grade, Grader, count_public
from reasonray.envs.code.notes import note_for, split_question
from reasonray.envs.code.problems import read_problem
from reasonray.envs.code.records import UnclearTests
from reasonray.envs.code.replies import extract_program
from reasonray.envs.code.variations import variations
from reasonray.tasks.read import replies as stored_replies

__all__ = ["NO_PROGRAM", "Code", "extract_program"]

SYSTEM = "Solve the problem in Python. Reply with the whole program in one fenced code block."


class Code(Extended):
    """The `code` environment. docs/code.md describes its options."""

    read_row = staticmethod(rows.read_row)

    def __init__(
        self,
        attempts: PositiveInt = 1,
        public_tests: NonNegativeInt | None = None,
        seconds: PositiveFloat = 6.0,
        memory_mb: Annotated[int, Field(ge=64)] = 1024,
        run_without_isolation: bool = False,
    ) -> None:
        self.attempts = attempts
        self.several_turns = attempts > 1
        self._public_tests = public_tests
        self._grader = Grader(public_tests, seconds, memory_mb, isolated=not run_without_isolation)

    def prepare(self, task: Task) -> Task:
        """Add to the question what a program must know to meet the tests."""
        has_response = bool(stored_replies(task))  # such a row is only graded, so weak tests teach nothing
        try:
            problem = read_problem(task)
        except UnclearTests:
            if has_response:
                return task
            raise
        if problem.given_away and not has_response:
            can_make_hidden_tests = problem.reference and variations(problem)
            if not can_make_hidden_tests:
                raise Unusable("its question shows all of its tests; add another test, or a reference program")
        note = note_for(task, problem, count_public(problem, self._public_tests))
        if note in task.question:
            return task
        return replace(task, question=f"{task.question}\n\n{note}")

    def identity(self, task: Task) -> tuple[str, str]:
        """Hidden tests are left out, since a problem is the same with a larger set of them."""
        statement, note = split_question(task.question)
        return statement, "".join(note.split())

    def start(self) -> None:
        self._grader.start()

    def open(self, task: Task) -> Session:
        opening = [Message(role="system", content=SYSTEM), Message(role="user", content=task.question)]
        return _CodeSession(self, task, opening)

    def guide(self, task: Task, replies: list[str], depth: int, rng: Random) -> Guidance | None:
        """The attempt after the `depth`-th is written anew, with the reference program in view."""
        if not task.solution or depth >= min(len(replies), self.attempts):
            return None
        return Guidance(depth, hint=f"This program is right. Write your own, and do not mention it.\n{task.solution}")

    def grade(self, task: Task, response: str) -> Grade:
        return self._grader.grade(task, response)


@dataclass
class _CodeSession:
    """Lets the model correct its program while a public test fails, for up to `env.attempts` replies."""

    env: Code
    task: Task
    messages: list[Message]
    attempts_made: int = 0

    def step(self, action: str) -> str | Verdict:
        self.attempts_made += 1
        verdict, passed_public = self.env.grade(self.task, action)
        # Once the public tests pass, another try would tell of the hidden ones.
        if passed_public or verdict.outcome == Outcome.ERROR or self.attempts_made == self.env.attempts:
            return verdict
        return f"{verdict.feedback}\n\nReply with the whole corrected program."
