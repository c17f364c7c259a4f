"""The imperfect searches that a warm start imitates, after Stream of Search (Gandhi et al., 2024)."""

import functools
import heapq
import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from random import Random
from typing import NamedTuple

from reasonray.envs.countdown.puzzle import Move, Numbers, Puzzle, moves
from reasonray.envs.countdown.trace import ROOT_ID, Event, Node

Heuristic = Callable[[Numbers, int], float]  # scores the numbers left against the target; lower is more promising
MAX_WIDTH = 5


class _ScoredMove(NamedTuple):
    score: float
    move: Move
    nums: Numbers  # that the move leaves


def distance(nums: Numbers, target: int) -> float:
    """The mean distance of the numbers from the target."""
    return sum(abs(number - target) for number in nums) / len(nums)


def divisor_distance(nums: Numbers, target: int) -> float:
    """The total distance of the numbers from their nearest divisors of the target."""
    return sum(min(abs(number - divisor) for divisor in _divisors(target)) for number in nums)


def random_search(puzzle: Puzzle, rng: Random) -> Iterator[Event]:
    """A search whose strategy, heuristic and width are drawn at random."""
    heuristic = rng.choice([distance, divisor_distance])
    if rng.random() < 0.5:
        return depth_first(puzzle, heuristic)
    return best_first(puzzle, heuristic, rng.randint(1, MAX_WIDTH), rng)


def depth_first(puzzle: Puzzle, heuristic: Heuristic) -> Iterator[Event]:
    """Tries children best first, but none that scores above the target."""

    def explore(node: Node) -> Generator[Event, None, bool]:
        """Returns whether it reached the goal."""
        promising = [option for option in _ranked(node, puzzle.target, heuristic) if option.score <= puzzle.target]
        for index, option in enumerate(promising):
            if index > 0:
                yield "visit", node  # back from the previous child
            child = node.child(index, option.move, option.nums)
            yield "create", child
            if child.nums == (puzzle.target,):
                return True
            if not child.is_leaf:
                yield "visit", child
                reached_goal = yield from explore(child)
                if reached_goal:
                    return True
        return False

    root = Node(ROOT_ID, puzzle.nums)
    yield "start", root
    yield from explore(root)


def best_first(puzzle: Puzzle, heuristic: Heuristic, width: int, rng: Random) -> Iterator[Event]:
    """Expands the `width` best open nodes at a time, each into its `width` best children."""
    root = Node(ROOT_ID, puzzle.nums)
    arrival = itertools.count()  # breaks ties between scores
    heap = [(0.0, next(arrival), root)]
    while heap:
        batch = [heapq.heappop(heap) for _ in range(min(width, len(heap)))]
        for _, _, node in batch:
            yield ("start" if node is root else "visit"), node
            best = _ranked(node, puzzle.target, heuristic)[:width]
            rng.shuffle(best)
            for index, option in enumerate(best):
                child = node.child(index, option.move, option.nums)
                yield "create", child
                if child.nums == (puzzle.target,):
                    return
                if not child.is_leaf:
                    heapq.heappush(heap, (option.score, next(arrival), child))
    yield "exit", root


def within(events: Iterator[Event], max_nodes: int) -> Iterator[Event]:
    """The search, given up once it has explored so many nodes besides the root."""
    visited: set[Node] = set()
    for kind, node in events:
        if len(visited) >= max_nodes and not node.is_leaf and node not in visited:
            yield "exit", node
            return
        if kind == "visit" and node.path:
            visited.add(node)
        yield kind, node


def direct(puzzle: Puzzle, solution: Sequence[Move]) -> Iterator[Event]:
    """A search that goes straight to the goal."""
    node = Node(ROOT_ID, puzzle.nums)
    yield "start", node
    for move in solution:
        nums = next(remaining for legal, remaining in moves(node.nums) if legal == move)
        node = node.child(0, move, nums)
        yield "create", node
        if not node.is_leaf:
            yield "visit", node


def _ranked(node: Node, target: int, heuristic: Heuristic) -> list[_ScoredMove]:
    options = [_ScoredMove(heuristic(nums, target), move, nums) for move, nums in moves(node.nums)]
    return sorted(options, key=lambda option: option.score)


@functools.cache
def _divisors(target: int) -> list[int]:
    return [divisor for divisor in range(2, target + 1) if target % divisor == 0] or [target]
