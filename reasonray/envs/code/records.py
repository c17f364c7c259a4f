"""`Problem` and `Test`: the one form into which every data set's tests are read."""

from dataclasses import dataclass, field


class UnclearTests(ValueError):
    """The program could supply what judges it. A run refuses the row, and `grade` gives it an `error`."""


@dataclass(frozen=True)
class Test:
    """One test. Feedback shows its `input` and `expected` when it is public and fails."""

    input: str
    expected: str
    code: str = ""  # run by the checker; without it, `input` is standard input and `expected` is standard output
    shown: bool = False  # the question gives it as an example
    movable: bool = True  # it needs no earlier test, so it may run first
    exact: bool = True  # `input` is one run or call of the program, and `expected` is its result
    source: str = ""  # what a question shows of it, if not its `code`


@dataclass(frozen=True)
class Problem:
    """A task's tests, and what must surround them and the program for them to run."""

    tests: list[Test]
    names: list[str] = field(default_factory=list)  # what the tests take from the program; none for standard input
    setup: str = ""  # run by the checker before the tests
    stub: str = ""  # the start of a function, which a reply may continue
    before: list[str] = field(default_factory=list)  # run before the program, in its process
    after: str = ""  # run after it, and before the tests
    classes: list[str] = field(default_factory=list)  # the task's own, whose instances cross as data
    by_value: bool = False  # the tests do not see changes to arguments
    reference: str = ""  # a right program, if the row has one
    given_away: bool = False  # the question holds every test
    other_reading: "Problem | None" = None  # where the stored results may also mean something else
