"""Programming problems, graded by running tests in the sandbox."""

from dataclasses import dataclass, field, replace
from random import Random
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from reasonray.core.errors import Unusable
from reasonray.core.records import Guidance, Message, Outcome, Task, Verdict
from reasonray.envs.base import Extended, Session
from reasonray.envs.code import rows
from reasonray.envs.code.problems import EXAMPLES, read_problem, split_question
from reasonray.envs.code.records import Problem, Test, UnclearTests
from reasonray.envs.code.replies import extract_program, fenced
from reasonray.envs.code.running import Failure, Runner
from reasonray.envs.code.variations import recites, variations
from reasonray.sandbox.checker import shorten
from reasonray.tasks.read import replies as stored_replies

__all__ = ["NO_PROGRAM", "Code", "extract_program"]

SYSTEM = "Solve the problem in Python. Reply with the whole program in one fenced code block."
NO_PROGRAM = Verdict(0.0, Outcome.UNPARSED, "No program was found. Put it in a fenced code block.")
MAX_SHOWN = 5  # failing tests in one piece of feedback
MAX_EXAMPLE = 1000  # characters of a test file that are added to a question
MAX_KEPT = 16  # tasks whose reading a worker keeps for their next samples
# Nothing, something true, and an argument that is spoiled. Tests that accept all three accept any program.
_IDLE_RESULTS = ("None", "object()", "[getattr(each, 'clear', int)() or each for each in args or [0]][0]")


@dataclass
class _Reading:
    """A task's problem, and what has been found out by running other programs on it."""

    task: Task
    problems: list[Problem]  # a program must pass one of them
    controls: dict[str, list[Failure]] = field(default_factory=dict)  # by program


class Code(Extended):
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
        self._public_tests = public_tests
        self._seconds = seconds
        self._memory_mb = memory_mb
        self._isolated = not run_without_isolation
        self._readings: dict[str, _Reading] = {}

    def prepare(self, task: Task) -> Task:
        """Add to the question what a program must know to meet the tests."""
        graded = bool(stored_replies(task))
        try:
            problem = read_problem(task)
        except UnclearTests:
            if graded:
                return task
            raise
        if problem.given_away and not graded and not (problem.reference and variations(problem)):
            raise Unusable("its question shows all of its tests; add another test, or a reference program")
        note = self._note(task, problem)
        return task if note in task.question else replace(task, question=f"{task.question}\n\n{note}")

    def _note(self, task: Task, problem: Problem) -> str:
        starter = str(task.row.get("starter_code") or "")
        entry_point = str(task.row.get("entry_point") or "").strip()
        if not task.row.get("test_list"):
            if starter.strip():
                return f"Start from this code.\n{fenced(starter)}"
            if problem.stub and entry_point in task.question:
                return ""
            if not problem.names:
                return "Read from standard input and write to standard output."
            if problem.after or entry_point.isidentifier():
                return f"Name the function {entry_point if entry_point in problem.names else problem.names[0]}."
        define = f"Define {', '.join(problem.names)}."
        examples = "\n".join(test.source or test.code for test in problem.tests[: self._first_public(problem)])
        if not examples or (len(examples) > MAX_EXAMPLE and not task.row.get("test_list")):
            return define
        if not any(name in task.question + examples for name in problem.names):
            return f"{EXAMPLES}\n{examples}\n{define}"
        return f"{EXAMPLES}\n{examples}"

    def _first_public(self, problem: Problem) -> int:
        """How many of the first tests are public. By default one is, if that leaves another hidden."""
        if self._public_tests is not None:
            return self._public_tests
        first, *others = problem.tests
        if first.code and not problem.reference:  # with one, a repeated test is varied
            others = [test for test in others if test.code != first.code]
        return int(first.shown or not all(test.shown for test in others))

    def identity(self, task: Task) -> tuple[str, str]:
        """Hidden tests are left out, since a problem is the same with a larger set of them."""
        statement, note = split_question(task.question)
        return statement, "".join(note.split())

    def start(self) -> None:
        self._runner = Runner(self._seconds, self._memory_mb, self._isolated)
        # A checker that cannot start would look like a wrong program, and zero every reward.
        problem = read_problem(Task("", "", row={"test_list": ["assert one() == 1"]}))
        for failure in self._runner.run("def one(): return 1", problem, problem.tests):
            if failure and not failure.timed_out:
                raise RuntimeError(f"a correct program fails in the sandbox: {failure.error}")

    def open(self, task: Task) -> Session:
        opening = [Message(role="system", content=SYSTEM), Message(role="user", content=task.question)]
        return _Attempts(self, task, opening)

    def guide(self, task: Task, replies: list[str], depth: int, rng: Random) -> Guidance | None:
        """The attempt after the `depth`-th is written anew, with the reference program in view."""
        if not task.solution or depth >= min(len(replies), self.attempts):
            return None
        return Guidance(depth, hint=f"This program is right. Write your own, and do not mention it.\n{task.solution}")

    def grade(self, task: Task, response: str) -> tuple[Verdict, bool]:
        """A reply's verdict, and whether it passed the public tests."""
        try:
            reading = self._read(task)
        except UnclearTests as error:
            return _cannot_judge(str(error)), True
        program = extract_program(response, reading.problems[0].names)
        if not program:
            return NO_PROGRAM, False
        results = []
        for problem in reading.problems:
            verdict, passed_public = self._judge(program, problem)
            if verdict.outcome != Outcome.WRONG:
                return self._fault_of_tests(reading, verdict) or verdict, passed_public
            results.append((verdict, passed_public))
        return max(results, key=lambda result: result[1])

    def _read(self, task: Task) -> _Reading:
        reading = self._readings.pop(task.id, None)
        if reading is None or reading.task != task:
            problem = read_problem(task)
            problems = [problem, problem.other_reading] if problem.other_reading else [problem]
            if problem.other_reading and problem.reference:
                problems = [each for each in problems if not self._failures(problem.reference, each)] or problems
            reading = _Reading(task, problems)
        self._readings[task.id] = reading
        if len(self._readings) > MAX_KEPT:
            del self._readings[next(iter(self._readings))]
        return reading

    def _failures(self, program: str, problem: Problem) -> list[Failure]:
        return [failure for failure in self._runner.run(program, problem, problem.tests) if failure]

    def _judge(self, program: str, problem: Problem) -> tuple[Verdict, bool]:
        public: list[Test] = []
        hidden: list[Test] = []
        first_public = self._first_public(problem)
        for number, test in enumerate(problem.tests):
            is_public = number < first_public or (test.shown and test.movable)
            (public if is_public else hidden).append(test)
        # Public tests go first, so that a program cannot carry a hidden input into the feedback.
        results = self._runner.run(program, problem, public + hidden, len(public))
        failures = [failure for failure in results if failure]
        if not failures and not (problem.given_away and recites(self._runner, program, problem)):
            return Verdict(1.0, Outcome.CORRECT, "All tests pass."), True
        outcome = Outcome.TIMEOUT if failures and failures[-1].timed_out else Outcome.WRONG
        shown = [_explain(test, failure) for test, failure in zip(public, results, strict=False) if failure]
        if not shown:
            how = "runs out of time on" if outcome == Outcome.TIMEOUT else "fails"
            return Verdict(0.0, outcome, f"No public test fails, but the program {how} a hidden test."), True
        return Verdict(0.0, outcome, "\n\n".join(["These public tests fail.", *shown[:MAX_SHOWN]])), False

    def _fault_of_tests(self, reading: _Reading, verdict: Verdict) -> Verdict | None:
        """An error in place of a pass that any program would get, or of a timeout that any program would get."""
        problem = reading.problems[0]
        if not problem.names:
            return None

        def control(program: str) -> list[Failure]:
            if program not in reading.controls:
                reading.controls[program] = self._failures(program, problem)
            return reading.controls[program]

        idle = [_idle_program(problem, result) for result in _IDLE_RESULTS]
        if verdict.outcome == Outcome.TIMEOUT:
            if any(failure.timed_out for failure in control(problem.reference or idle[0])):
                return _cannot_judge(f"they take more than {self._seconds:g} s whatever the reply; raise env.seconds")
        elif not any(test.exact for test in problem.tests) and not any(map(control, idle)):
            return _cannot_judge("they pass a program that does nothing")
        return None


@dataclass
class _Attempts:
    env: Code
    task: Task
    messages: list[Message]
    made: int = 0

    def step(self, action: str) -> str | Verdict:
        self.made += 1
        verdict, passed_public = self.env.grade(self.task, action)
        # Once the public tests pass, another try would tell of the hidden ones.
        if passed_public or verdict.outcome == Outcome.ERROR or self.made == self.env.attempts:
            return verdict
        return f"{verdict.feedback}\n\nReply with the whole corrected program."


def _idle_program(problem: Problem, result: str) -> str:
    return "".join(f"def {name}(*args, **named): return {result}\n" for name in problem.names)


def _cannot_judge(reason: str) -> Verdict:
    return Verdict(0.0, Outcome.ERROR, f"The task's tests cannot judge a program: {reason}.")


def _explain(test: Test, failure: Failure) -> str:
    parts = {"Input": test.input, "Expected": test.expected, "Actual": failure.actual, "Error": failure.error}
    return "\n".join(f"{label}: {shorten(text.strip())}" for label, text in parts.items() if text)
