"""Programming problems, graded by running tests in the sandbox."""

import ast
import json
import re
import socket
import textwrap
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from random import Random
from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from reasonray.envs import code_problems
from reasonray.envs.base import Extended, Session
from reasonray.envs.code_problems import Problem, Test, fenced, read_problem
from reasonray.records import Guidance, Message, Outcome, Task, Verdict
from reasonray.sandbox.checker import same_json, shorten
from reasonray.sandbox.client import Result, Sandbox
from reasonray.sandbox.remote import BAD_TESTS

SYSTEM = "Solve the problem in Python. Reply with the whole program in one fenced code block."
NO_PROGRAM = Verdict(0.0, Outcome.UNPARSED, "No program was found. Put it in a fenced code block.")
MAX_SHOWN = 5  # failing tests in one piece of feedback

_BLOCK = re.compile(
    r"(?:^([ \t]*+)|(?<!`)(?=```\w*+[ \t]*+\n))(`{3,9}+|~{3,9}+)[ \t]*+(\w*+)[^\n`]*+\n"
    r"(.*?)(?:^[ \t]*+\2|\2[ \t]*+$|\Z)",
    re.MULTILINE | re.DOTALL,
)
_STATEMENT = re.compile(r"^[ \t]*((def|class|import|return|raise) |from \S+ import |while .*:|[\w.]+( ?=|\())", re.M)


@dataclass(frozen=True)
class Failure:
    actual: str = ""
    error: str = ""
    timed_out: bool = False


class Code(Extended):
    read_row = staticmethod(code_problems.read_row)

    def __init__(
        self,
        attempts: PositiveInt = 1,
        public_tests: NonNegativeInt = 1,
        seconds: PositiveFloat = 6.0,
        memory_mb: Annotated[int, Field(ge=64)] = 1024,
        run_without_isolation: bool = False,
    ) -> None:
        self.attempts, self._public_tests, self._seconds = attempts, public_tests, seconds
        self._memory_mb, self._isolated = memory_mb, not run_without_isolation

    def prepare(self, task: Task) -> Task:
        """Add to the question what a program must know to meet the tests."""
        problem, starter = read_problem(task), str(task.row.get("starter_code") or "")
        if task.row.get("test_list"):
            examples = "\n".join(test.code for test in problem.tests[: self._public_tests])
            note = f"It must pass tests such as:\n{examples}" if examples else f"Define {', '.join(problem.names)}."
        elif starter.strip():
            note = f"Start from this code.\n{fenced(starter)}"
        elif problem.names:
            note = "" if problem.stub else f"Name the function {problem.names[0]}."
        else:
            note = "Read from standard input and write to standard output."
        return task if note in task.question else replace(task, question=f"{task.question}\n\n{note}")

    def start(self) -> None:
        self._programs, self._checkers = (Sandbox(self._memory_mb, isolated=self._isolated) for _ in range(2))
        # A checker that cannot start would look like a wrong program, and zero every reward.
        verdict, _ = self.grade(Task("", "", row={"test_list": ["assert one() == 1"]}), "def one(): return 1")
        if verdict.outcome == Outcome.WRONG:
            raise RuntimeError(f"a correct program fails in the sandbox: {verdict.feedback}")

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
        problem = read_problem(task)
        if not (program := extract_program(response, problem.names)):
            return NO_PROGRAM, False
        public: list[Test] = []
        hidden: list[Test] = []
        for number, test in enumerate(problem.tests):
            (public if test.shown or number < self._public_tests else hidden).append(test)
        # Public tests go first, so that a program cannot carry a hidden input into the feedback.
        run = self._call if problem.names else self._feed
        results = list(run(program, problem, public + hidden, len(public)))
        failures = [failure for failure in results if failure]
        if not failures:
            return Verdict(1.0, Outcome.CORRECT, "All tests pass."), True
        outcome = Outcome.TIMEOUT if failures[-1].timed_out else Outcome.WRONG
        shown = [_explain(test, failure) for test, failure in zip(public, results, strict=False) if failure]
        if not shown:
            how = "runs out of time on" if outcome == Outcome.TIMEOUT else "fails"
            return Verdict(0.0, outcome, f"No public test fails, but the program {how} a hidden test."), True
        return Verdict(0.0, outcome, "\n\n".join(["These public tests fail.", *shown[:MAX_SHOWN]])), False

    def _feed(self, program: str, problem: Problem, tests: list[Test], public: int) -> Iterator[Failure | None]:
        deadline, failed = time.monotonic() + self._seconds, False
        for number, test in enumerate(tests, 1):
            result = self._programs.run(program, deadline - time.monotonic(), test.input)
            if result.limit or result.exit_code:
                failure: Failure | None = self._ending(result, result.stdout)
            else:
                failure = None if _same_output(result.stdout, test.expected) else Failure(result.stdout or "no output")
            yield failure
            failed = failed or failure is not None
            if result.limit or (failed and number >= public):
                return

    def _call(self, program: str, problem: Problem, tests: list[Test], public: int) -> Iterator[Failure | None]:
        parts = [problem.before, _complete(problem, program), problem.after]
        order = (problem.names, problem.setup, [test.code for test in tests], public)
        near, far = socket.socketpair()
        self._programs.start(f"from reasonray.sandbox.remote import serve\nserve({parts!r})", self._seconds, "", far)
        self._checkers.start(f"from reasonray.sandbox.checker import check\ncheck{order!r}", self._seconds, "", near)
        checked, ran = self._checkers.wait(), self._programs.wait()
        if checked.exit_code == BAD_TESTS:
            raise RuntimeError(f"the task's tests cannot run: {checked.stderr[-1000:]}")
        *lines, last = checked.stdout.split("\n")
        yield from (report and Failure(*report) for report in map(json.loads, lines))
        if last != "done":
            yield self._ending(checked if checked.limit else ran)

    def _ending(self, result: Result, output: str = "") -> Failure:
        if result.limit == "time":
            return Failure(output, f"The tests took more than {self._seconds:g} s.", timed_out=True)
        if result.limit:
            return Failure(output, f"The program broke the {result.limit} limit.")
        return Failure(output, result.stderr or f"The program ended early, with exit code {result.exit_code}.")


@dataclass
class _Attempts:
    env: Code
    task: Task
    messages: list[Message]
    made: int = 0

    def step(self, action: str) -> str | Verdict:
        self.made += 1
        verdict, passed_public = self.env.grade(self.task, action)
        if passed_public or self.made == self.env.attempts:  # another try would tell of the hidden tests
            return verdict
        return f"{verdict.feedback}\n\nReply with the whole corrected program."


def extract_program(response: str, names: list[str]) -> str | None:
    """The last block that looks most like the program, or else a reply that is itself code."""
    response = response.replace("\r\n", "\n")
    blocks = [
        (_likeness(code := re.sub(f"(?m)^{margin}", "", text), names), bool(language), number, code)
        for number, (margin, _, language, text) in enumerate(_BLOCK.findall(response))
        if text.strip() and language.lower() in ("", "py", "python", "python3")
    ]
    bare = response.partition("\n```")[0]
    if blocks and not (response.count("```") == 1 and _STATEMENT.match(bare)):  # that fence closes the program
        return max(blocks)[-1]
    return bare if _STATEMENT.search(bare) else None


def _likeness(code: str, names: list[str]) -> int:
    """Sets a program above the examples of its use and of its output that follow it."""
    if _defines(code, names):
        return 3
    working = r"\b(return|yield)\b" if names else r"\binput\(|\bstdin\b|\b(open|read)\(0"
    return 2 if re.search(working, code) else bool(_STATEMENT.search(code))


def _defines(code: str, names: list[str]) -> bool:
    return any(re.search(rf"\b(def|class) +{name}\b|^{name} *=", code, re.MULTILINE) for name in names)


def _complete(problem: Problem, code: str) -> str:
    """Put a bare function body under its signature. It may have lost its margin, or only its first line's."""
    if not problem.stub or _defines(code, problem.names):
        return code
    program = f"{problem.stub}\n{textwrap.indent(textwrap.dedent(code), '    ')}"
    try:
        ast.parse(program)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return f"{problem.stub}\n    {code.lstrip()}"
    return program


def _same_output(actual: str, expected: str) -> bool:
    ours, theirs = actual.split(), expected.split()
    return len(ours) == len(theirs) and all(a == b or _close(a, b) for a, b in zip(ours, theirs, strict=True))


def _close(actual: str, expected: str) -> bool:
    numbers = re.fullmatch(r"-?\d+\.\d+ -?\d+(\.\d*)?(e[+-]?\d+)?", f"{expected} {actual}")
    return bool(numbers) and same_json(float(actual), float(expected))


def _explain(test: Test, failure: Failure) -> str:
    parts = {"Input": test.input, "Expected": test.expected, "Actual": failure.actual, "Error": failure.error}
    return "\n".join(f"{label}: {shorten(text.strip())}" for label, text in parts.items() if text)
