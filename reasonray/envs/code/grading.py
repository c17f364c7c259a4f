"""From test results to a verdict: which tests are public, what feedback shows, and when the tests are at fault."""

from dataclasses import dataclass, field
from typing import NamedTuple

from reasonray.core.records import Outcome, Task, Verdict
from reasonray.envs.code.problems import read_problem
from reasonray.envs.code.records import Problem, Test, UnclearTests
from reasonray.envs.code.replies import extract_program
from reasonray.envs.code.running import Failure, Runner
from reasonray.envs.code.variations import recites
from reasonray.sandbox.checker import shorten

NO_PROGRAM = Verdict(0.0, Outcome.UNPARSED, "No program was found. Put it in a fenced code block.")
MAX_SHOWN = 5  # failing tests in one piece of feedback
MAX_CACHED = 16  # tasks whose problems a worker keeps for their next samples

# What programs that do no work return. Tests that accept all three accept any program.
_IDLE_RESULTS = (
    "None",
    "object()",  # something true
    "[getattr(each, 'clear', int)() or each for each in args or [0]][0]",  # the first argument, with all emptied
)


class Grade(NamedTuple):
    verdict: Verdict
    passed_public: bool


@dataclass
class _CachedTask:
    """A task's problem, and what has been found out by running control programs on it."""

    task: Task
    problems: list[Problem]  # the readings of its tests; a program must pass one of them
    control_failures: dict[str, list[Failure]] = field(default_factory=dict)  # by program


def count_public(problem: Problem, public_tests: int | None) -> int:
    """How many of the first tests are public. Unless `public_tests` says, one is, if that leaves another hidden."""
    if public_tests is not None:
        return public_tests
    first, *others = problem.tests
    if first.code and not problem.reference:  # a copy of the first hides nothing, unless a reference can vary it
        others = [test for test in others if test.code != first.code]
    another_is_hidden = any(not test.shown for test in others)
    return 1 if first.shown or another_is_hidden else 0


class Grader:
    """Grades replies, once `start` has opened its sandboxes."""

    def __init__(self, public_tests: int | None, seconds: float, memory_mb: int, isolated: bool) -> None:
        self._public_tests = public_tests
        self._seconds = seconds
        self._memory_mb = memory_mb
        self._isolated = isolated
        self._cache: dict[str, _CachedTask] = {}  # by task id, the least recently used first

    def start(self) -> None:
        self._runner = Runner(self._seconds, self._memory_mb, self._isolated)
        # A checker that cannot start would look like a wrong program, and zero every reward.
        problem = read_problem(Task("", "", row={"test_list": ["assert one() == 1"]}))
        for failure in self._failures("def one(): return 1", problem):
            if not failure.timed_out:
                raise RuntimeError(f"a correct program fails in the sandbox: {failure.error}")

    def grade(self, task: Task, response: str) -> Grade:
        try:
            cached = self._read(task)
        except UnclearTests as error:
            return Grade(_cannot_judge(str(error)), passed_public=True)
        program = extract_program(response, cached.problems[0].names)
        if not program:
            return Grade(NO_PROGRAM, passed_public=False)
        wrong = []
        for problem in cached.problems:
            grade = self._judge(program, problem)
            if grade.verdict.outcome != Outcome.WRONG:
                verdict = self._fault_of_tests(cached, grade.verdict) or grade.verdict
                return Grade(verdict, grade.passed_public)
            wrong.append(grade)
        return max(wrong, key=lambda grade: grade.passed_public)

    def _read(self, task: Task) -> _CachedTask:
        cached = self._cache.pop(task.id, None)
        if cached is None or cached.task != task:
            cached = _CachedTask(task, self._readings(read_problem(task)))
        self._cache[task.id] = cached
        if len(self._cache) > MAX_CACHED:
            oldest = next(iter(self._cache))
            del self._cache[oldest]
        return cached

    def _readings(self, problem: Problem) -> list[Problem]:
        """Where the tests can be read in two ways, a reference program settles which is meant."""
        if not problem.other_reading:
            return [problem]
        readings = [problem, problem.other_reading]
        if not problem.reference:
            return readings
        passed = [reading for reading in readings if not self._failures(problem.reference, reading)]
        return passed or readings

    def _failures(self, program: str, problem: Problem) -> list[Failure]:
        return [failure for failure in self._runner.run(program, problem, problem.tests) if failure]

    def _split_tests(self, problem: Problem) -> tuple[list[Test], list[Test]]:
        """The public tests, and the hidden ones."""
        public = []
        hidden = []
        num_public = count_public(problem, self._public_tests)
        for number, test in enumerate(problem.tests):
            if number < num_public or (test.shown and test.movable):
                public.append(test)
            else:
                hidden.append(test)
        return public, hidden

    def _judge(self, program: str, problem: Problem) -> Grade:
        public, hidden = self._split_tests(problem)
        # Public tests go first, so that a program cannot carry a hidden input into the feedback.
        results = self._runner.run(program, problem, public + hidden, len(public))
        failures = [failure for failure in results if failure]
        if not failures:
            only_recites = problem.given_away and recites(self._runner, program, problem)
            if not only_recites:
                return Grade(Verdict(1.0, Outcome.CORRECT, "All tests pass."), passed_public=True)

        outcome = Outcome.TIMEOUT if failures and failures[-1].timed_out else Outcome.WRONG
        explanations = [_explain(test, failure) for test, failure in zip(public, results, strict=False) if failure]
        if explanations:
            feedback = "\n\n".join(["These public tests fail.", *explanations[:MAX_SHOWN]])
            return Grade(Verdict(0.0, outcome, feedback), passed_public=False)
        how = "runs out of time on" if outcome == Outcome.TIMEOUT else "fails"
        feedback = f"No public test fails, but the program {how} a hidden test."
        return Grade(Verdict(0.0, outcome, feedback), passed_public=True)

    def _fault_of_tests(self, cached: _CachedTask, verdict: Verdict) -> Verdict | None:
        """An error in place of a pass that any program would get, or of a timeout that any program would get."""
        problem = cached.problems[0]
        if not problem.names:
            return None
        idle_programs = [_idle_program(problem, result) for result in _IDLE_RESULTS]
        if verdict.outcome == Outcome.TIMEOUT:
            failures = self._run_control(cached, problem.reference or idle_programs[0])
            if any(failure.timed_out for failure in failures):
                return _cannot_judge(f"they take more than {self._seconds:g} s whatever the reply; raise env.seconds")
            return None
        if any(test.exact for test in problem.tests):
            return None
        if any(self._run_control(cached, program) for program in idle_programs):
            return None
        return _cannot_judge("they pass a program that does nothing")

    def _run_control(self, cached: _CachedTask, program: str) -> list[Failure]:
        """The failures of a program that is known to be right or idle. It is run once for a task."""
        if program not in cached.control_failures:
            cached.control_failures[program] = self._failures(program, cached.problems[0])
        return cached.control_failures[program]


def _idle_program(problem: Problem, result: str) -> str:
    return "".join(f"def {name}(*args, **named): return {result}\n" for name in problem.names)


def _cannot_judge(reason: str) -> Verdict:
    return Verdict(0.0, Outcome.ERROR, f"The task's tests cannot judge a program: {reason}.")


def _explain(test: Test, failure: Failure) -> str:
    parts = {"Input": test.input, "Expected": test.expected, "Actual": failure.actual, "Error": failure.error}
    return "\n".join(f"{label}: {shorten(text.strip())}" for label, text in parts.items() if text)
