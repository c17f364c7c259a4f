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
        may_be_quotient = a * target == b or b * target == a
        if not may_be_quotient and target not in (a + b, a * b, abs(a - b)):
            return None
    for move, remaining in moves(nums):
        later_moves = solve(remaining, target)
        if later_moves is not None:
            return move, *later_moves
    return None


def _combine(a: int, b: int) -> list[Move]:
    """The moves on two numbers whose result is a whole number, 0 or more."""
    high = max(a, b)
    low = min(a, b)
    legal = [Move(a, "+", b, a + b), Move(a, "*", b, a * b), Move(high, "-", low, high - low)]
    if low != 0 and high % low == 0:
        legal.append(Move(high, "/", low, high // low))
    return legal
