"""Runs a problem's tests on a program, in the sandbox."""

import json
import re
import socket
from collections.abc import Iterator
from dataclasses import dataclass

from reasonray.envs.code.records import Problem, Test
from reasonray.envs.code.replies import complete
from reasonray.sandbox.checker import same_json
from reasonray.sandbox.client import PATIENCE, Result, Sandbox
from reasonray.sandbox.remote import BAD_TESTS

_DECIMAL = re.compile(r"-?\d+\.\d+")
_NUMBER = re.compile(r"-?\d+(\.\d*)?(e[+-]?\d+)?")


@dataclass(frozen=True)
class Failure:
    """What a program gave on a test that it failed, and the error, if there was one."""

    actual: str = ""
    error: str = ""
    timed_out: bool = False


class Runner:
    """Holds two sandboxes: one for programs, and one for the checker, which runs tests that call a program."""

    def __init__(self, seconds: float, memory_mb: int, isolated: bool) -> None:
        self._seconds = seconds
        self._programs = Sandbox(memory_mb, isolated=isolated, patience=PATIENCE)
        self._checkers = Sandbox(memory_mb, isolated=isolated)

    def run(self, program: str, problem: Problem, tests: list[Test], num_public: int = 0) -> list[Failure | None]:
        """A failure, or None for a pass, for the first `num_public` tests, and for the others until one fails."""
        if problem.names:
            return list(self._run_checker(program, problem, tests, num_public))
        return list(self._run_on_stdin(program, tests, num_public))

    def try_input(self, program: str, problem: Problem, given: str, seconds: float) -> Result:
        """Run a program on standard input, or print the value of one call."""
        if problem.names:
            script = (
                f"from reasonray.sandbox.service import show\nshow({_program_parts(program, problem)!r}, {given!r})"
            )
            return self._programs.run(script, seconds)
        return self._programs.run(program, seconds, given)

    def _run_on_stdin(self, program: str, tests: list[Test], num_public: int) -> Iterator[Failure | None]:
        """Run the program afresh for each test, and compare what it prints."""
        failed = False
        for number, test in enumerate(tests, 1):
            result = self._programs.run(program, self._seconds, test.input)
            failure = None
            if result.limit or result.exit_code:
                failure = self._abnormal_end(result, result.stdout)
            elif not same_output(result.stdout, test.expected):
                failure = Failure(result.stdout or "no output")
            yield failure
            failed = failed or failure is not None
            if result.limit or (failed and number >= num_public):
                return

    def _run_checker(
        self, program: str, problem: Problem, tests: list[Test], num_public: int
    ) -> Iterator[Failure | None]:
        """Run the program and all the tests at once, in two processes that a channel joins."""
        serve_arguments = (_program_parts(program, problem), problem.classes, problem.by_value)
        test_code = [test.code for test in tests]
        check_arguments = (problem.names, problem.setup, test_code, num_public, problem.classes, problem.by_value)
        serve = f"from reasonray.sandbox.service import serve\nserve{serve_arguments!r}"
        check = f"from reasonray.sandbox.checker import check\ncheck{check_arguments!r}"

        checker_end, program_end = socket.socketpair()
        self._programs.start(serve, self._seconds, channel=program_end)
        # The checker waits for the program, so it needs all the time that a busy machine can give that.
        self._checkers.start(check, self._seconds * PATIENCE, channel=checker_end)
        checker_result = self._checkers.wait()
        program_result = self._programs.wait()

        if checker_result.exit_code == BAD_TESTS:
            raise RuntimeError(f"the task's tests cannot run: {checker_result.stderr[-1000:]}")
        *reports, last_line = checker_result.stdout.split("\n")
        for report in map(json.loads, reports):
            yield Failure(*report) if report else None
        if last_line != "done":
            yield self._abnormal_end(checker_result if checker_result.limit else program_result)

    def _abnormal_end(self, result: Result, output: str = "") -> Failure:
        if result.limit == "time":
            return Failure(output, f"The tests took more than {self._seconds:g} s.", timed_out=True)
        if result.limit:
            return Failure(output, f"The program broke the {result.limit} limit.")
        return Failure(output, result.stderr or f"The program ended early, with exit code {result.exit_code}.")


def _program_parts(program: str, problem: Problem) -> list[str]:
    """The pieces of source that the program's process runs, in order."""
    return [*problem.before, complete(problem.stub, problem.names, program), problem.after]


def same_output(actual: str, expected: str) -> bool:
    """Whether two outputs have the same words, whatever their spacing. Decimals need only be close."""
    actual_words = actual.split()
    expected_words = expected.split()
    if len(actual_words) != len(expected_words):
        return False
    pairs = zip(actual_words, expected_words, strict=True)
    return all(word == wanted or _close_decimals(word, wanted) for word, wanted in pairs)


def _close_decimals(actual: str, expected: str) -> bool:
    if not (_DECIMAL.fullmatch(expected) and _NUMBER.fullmatch(actual)):
        return False
    return same_json(float(actual), float(expected))
