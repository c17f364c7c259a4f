"""Countdown: reach a target from a few numbers, each used once."""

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
from reasonray.envs.countdown import compact, grader, trace
from reasonray.envs.countdown.generate import BUCKETS, Generator
from reasonray.envs.countdown.puzzle import Puzzle, solve
from reasonray.envs.countdown.search import direct, random_search, within
from reasonray.envs.countdown.splice import splice

DEFAULT_LIMIT = 1000
Range = tuple[NonNegativeInt, NonNegativeInt]  # both ends included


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
        self._form = compact if format == "compact" else trace
        self._searches, self._max_nodes = demonstrations == "search", max_nodes
        for name, (low, high) in (("numbers", numbers), ("targets", targets)):
            if low > high:
                raise ValueError(f"{name} is [lowest, highest], and {low} is above {high}")
        self._generator = Generator(size, numbers, targets, seed)

    def rows(self, source: Source, split: str) -> Iterator[dict[str, Any]] | None:
        if source.path != GENERATED:
            return None
        split = "test_seen" if split == "test" else split
        if split not in BUCKETS:
            raise ValueError(f"no split '{split}'; {suggest(split, BUCKETS)}")
        return self._generated(split, source.limit or DEFAULT_LIMIT)

    def read_row(self, row: dict[str, Any]) -> dict[str, Any]:
        if isinstance(nested := row.get("extra_info"), dict):  # Guided-ReST's layout
            row = row | {name: nested[name] for name in ("nums", "target", "solution") if name in nested}
        nums, target = _integers("nums", row.get("nums", row.get("numbers"))), _integers("target", row.get("target"))
        if len(nums) < 2 or len(target) != 1:
            raise ValueError(f"a puzzle has two or more `nums` and one `target`, not {nums} and {target}")
        if isinstance(steps := row.get("solution"), list):
            row = row | {"solution": "\n".join(map(str, steps))}
        question = row.get("question") or f"Numbers: {nums}\nTarget: {target[0]}"
        return row | {"question": question, "answer": target[0], "nums": nums, "target": target[0]}

    def identity(self, task: Task) -> tuple[str, str]:
        """The numbers in any order, and the target, however the question words them."""
        return "countdown", f"{sorted(task.row['nums'])} {task.row['target']}"

    def grade(self, task: Task, response: str) -> Verdict:
        return grader.grade(Puzzle(tuple(task.row["nums"]), task.row["target"]), response)

    def guide(self, task: Task, replies: list[str], depth: int, rng: Random) -> Guidance | None:
        puzzle = Puzzle(tuple(task.row["nums"]), task.row["target"])
        # A pass for each move, and one for a trace that lacks even its root.
        if depth > len(puzzle.nums) or not (solution := solve(*puzzle)):
            return None
        return Guidance(begin=splice(replies[0], puzzle, solution, self._form, rng))

    def _generated(self, split: str, limit: int) -> Iterator[dict[str, Any]]:
        count = 0
        for count, (puzzle, solution) in enumerate(self._generator.puzzles(split), 1):
            row = {"id": f"{split}-{count}", **puzzle._asdict(), "solution": list(solution)}
            if split == "warm_start":
                rng = Random(derive_seed(self._generator.seed, puzzle))
                events = random_search(puzzle, rng) if self._searches else direct(puzzle, solution)
                events = within(events, self._max_nodes) if self._max_nodes else events
                row["response"] = self._form.write(events, puzzle.target)
            yield row
            if count == limit:
                return
        raise ValueError(f"found {count} of {limit} puzzles for '{split}'; lower `limit`, or widen the ranges")


def _integers(column: str, value: Any) -> list[int]:
    """A list, a number, or either as the text of a spreadsheet's cell."""
    if value is None:
        raise ValueError(f"no `{column}`; a row has `nums` and `target`")
    items = value if isinstance(value, list | tuple) else re.findall(r"[^][()\s,;|'\"]+", str(value))
    found = [re.fullmatch(r"([0-9]{1,15})(\.0{1,2})?", str(item).strip()) for item in items]
    if not all(found):
        raise ValueError(f"`{column}` takes whole numbers, 0 or more, and holds {str(value)[:40]}")
    return [int(number[1]) for number in found if number]
