"""The rules of Countdown, and an exact solver."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

Numbers = tuple[int, ...]


class Move(NamedTuple):
    left: int
    sign: str
    right: int
    result: int

    def __str__(self) -> str:
        return f"{self.left}{self.sign}{self.right}={self.result}"


class Puzzle(NamedTuple):
    nums: Numbers
    target: int


def moves(nums: Numbers) -> Iterator[tuple[Move, Numbers]]:
    """Every legal move, with the numbers that it leaves. Its result goes last."""
    for i, j in combinations(range(len(nums)), 2):
        rest = nums[:i] + nums[i + 1 : j] + nums[j + 1 :]
        for move in _combine(nums[i], nums[j]):
            yield move, (*rest, move.result)


def solve(nums: Numbers, target: int) -> tuple[Move, ...] | None:
    """The first solution that an exhaustive depth-first search finds."""
    if len(nums) == 1:
        return () if nums[0] == target else None
    if len(nums) == 2:  # most of the tree is dead ends, which this spots without building their moves
        a, b = nums
        if target not in (a + b, a * b, abs(a - b)) and a * target != b and b * target != a:
            return None
    for move, left in moves(nums):
        if (rest := solve(left, target)) is not None:
            return move, *rest
    return None


def _combine(a: int, b: int) -> list[Move]:
    high, low = (a, b) if a > b else (b, a)
    found = [Move(a, "+", b, a + b), Move(a, "*", b, a * b), Move(high, "-", low, high - low)]
    return [*found, Move(high, "/", low, high // low)] if low and high % low == 0 else found
