"""The `countdown` environment: reach a target from a few numbers, each used once.

- `puzzle` has the rules and a solver, and `generate` draws puzzles.
- `search` runs imperfect searches, which `trace` or `compact` writes out as text for a model to imitate.
- `grader` has `reading` find the steps in a reply, and `replay` check them.
- `splice` steers a failed search toward the solution, for guided attempts.
"""

import re
from collections.abc import Iterator
from random import Random
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from reasonray.config.locations import GENERATED
from reasonray.config.schema import Source
from reasonray.core.errors import suggest
from reasonray.core.records import Guidance, Task, Verdict, derive_seed
from reasonray.envs.base import Extended, OneAnswer
from reasonray.envs.countdown import compact, grader, search, trace
from reasonray.envs.countdown.generate import BUCKETS, Generator
from reasonray.envs.countdown.puzzle import Move, Puzzle, solve
from reasonray.envs.countdown.splice import splice

DEFAULT_LIMIT = 1000
Range = tuple[NonNegativeInt, NonNegativeInt]  # both ends included

_CELL_ITEM = re.compile(r"[^][()\s,;|'\"]+")  # an item of `[3, 5, 11]`, `3 5 11` or `3|5|11`
_WHOLE_NUMBER = re.compile(r"(?P<digits>[0-9]{1,15})(\.0{1,2})?")  # a spreadsheet may write 3 as 3.0


class Countdown(OneAnswer, Extended):
    system = (
        "Combine the numbers with + - * / to reach the target. Use each number exactly once. Every intermediate "
        "result must be a whole number, 0 or more. End your reply with 'Answer:' and one expression."
    )

    def __init__(
        self,
        size: Annotated[int, Field(ge=2, le=6)] = 4,
        numbers: Range = (1, 99),
        targets: Range = (10, 100),
        seed: int = 0,
        format: Literal["full", "compact"] = "full",
        demonstrations: Literal["search", "solution"] = "search",
        max_nodes: PositiveInt | None = None,
    ) -> None:
        if format == "compact" and size > 5:
            raise ValueError("the compact format names at most 52 children of a node, which is enough for size 5")
        for name, (low, high) in (("numbers", numbers), ("targets", targets)):
            if low > high:
                raise ValueError(f"{name} is [lowest, highest], and {low} is above {high}")
        self._format: trace.TraceFormat = compact if format == "compact" else trace
        self._demonstrations = demonstrations
        self._max_nodes = max_nodes
        self._generator = Generator(size, numbers, targets, seed)

    def rows(self, source: Source, split: str) -> Iterator[dict[str, Any]] | None:
        if source.path != GENERATED:
            return None
        split = "test_seen" if split == "test" else split
        if split not in BUCKETS:
            raise ValueError(f"no split '{split}'; {suggest(split, BUCKETS)}")
        return self._generated(split, source.limit or DEFAULT_LIMIT)

    def read_row(self, row: dict[str, Any]) -> dict[str, Any]:
        nested = row.get("extra_info")  # Guided-ReST's layout
        if isinstance(nested, dict):
            row = row | {name: nested[name] for name in ("nums", "target", "solution") if name in nested}
        nums = _integers("nums", row.get("nums", row.get("numbers")))
        targets = _integers("target", row.get("target"))
        if len(nums) < 2 or len(targets) != 1:
            raise ValueError(f"a puzzle has two or more `nums` and one `target`, not {nums} and {targets}")
        target = targets[0]
        if isinstance(row.get("solution"), list):
            row = row | {"solution": "\n".join(map(str, row["solution"]))}
        question = row.get("question") or f"Numbers: {nums}\nTarget: {target}"
        return row | {"question": question, "answer": target, "nums": nums, "target": target}

    def identity(self, task: Task) -> tuple[str, str]:
        """The numbers in any order, and the target, however the question words them."""
        return "countdown", f"{sorted(task.row['nums'])} {task.row['target']}"

    def grade(self, task: Task, response: str) -> Verdict:
        return grader.grade(_puzzle(task), response)

    def guide(self, task: Task, replies: list[str], depth: int, rng: Random) -> Guidance | None:
        """Begins the reply with the failed search, steered one move further along a solution."""
        puzzle = _puzzle(task)
        if depth > len(puzzle.nums):  # a pass for each move, and one for a trace that lacks even its root
            return None
        solution = solve(puzzle.nums, puzzle.target)
        if not solution:
            return None
        return Guidance(begin=splice(replies[0], puzzle, solution, self._format, rng))

    def _generated(self, split: str, limit: int) -> Iterator[dict[str, Any]]:
        count = 0
        for count, (puzzle, solution) in enumerate(self._generator.puzzles(split), start=1):
            row = {"id": f"{split}-{count}", **puzzle._asdict(), "solution": list(solution)}
            if split == "warm_start":
                row["response"] = self._demonstration(puzzle, solution)
            yield row
            if count == limit:
                return
        raise ValueError(f"found {count} of {limit} puzzles for '{split}'; lower `limit`, or widen the ranges")

    def _demonstration(self, puzzle: Puzzle, solution: tuple[Move, ...]) -> str:
        """The reply that a warm start imitates."""
        if self._demonstrations == "search":
            rng = Random(derive_seed(self._generator.seed, puzzle))
            events = search.random_search(puzzle, rng)
        else:
            events = search.direct(puzzle, solution)
        if self._max_nodes:
            events = search.within(events, self._max_nodes)
        return self._format.write(events, puzzle.target)


def _puzzle(task: Task) -> Puzzle:
    return Puzzle(tuple(task.row["nums"]), task.row["target"])


def _integers(column: str, value: Any) -> list[int]:
    """The whole numbers in a cell, which holds a list, one number, or the text of either."""
    if value is None:
        raise ValueError(f"no `{column}`; a row has `nums` and `target`")
    items = value if isinstance(value, list | tuple) else _CELL_ITEM.findall(str(value))
    integers = []
    for item in items:
        number = _WHOLE_NUMBER.fullmatch(str(item).strip())
        if not number:
            raise ValueError(f"`{column}` takes whole numbers, 0 or more, and holds {str(value)[:40]}")
        integers.append(int(number["digits"]))
    return integers
