"""The imperfect searches that a warm start imitates, after Stream of Search (Gandhi et al., 2024)."""

import functools
import heapq
import itertools
from collections.abc import Callable, Generator, Iterator
from random import Random

from reasonray.envs.countdown.puzzle import Move, Numbers, Puzzle, moves
from reasonray.envs.countdown.trace import Event, Node

Heuristic = Callable[[Numbers, int], float]  # lower is more promising
MAX_WIDTH = 5


def distance(nums: Numbers, target: int) -> float:
    return sum(abs(n - target) for n in nums) / len(nums)


def divisor_distance(nums: Numbers, target: int) -> float:
    return sum(min(abs(n - divisor) for divisor in _divisors(target)) for n in nums)


def random_search(puzzle: Puzzle, rng: Random) -> Iterator[Event]:
    heuristic = rng.choice([distance, divisor_distance])
    if rng.random() < 0.5:
        return depth_first(puzzle, heuristic)
    return best_first(puzzle, heuristic, rng.randint(1, MAX_WIDTH), rng)


def depth_first(puzzle: Puzzle, heuristic: Heuristic) -> Iterator[Event]:
    """Tries children best first, but none that scores above the target."""

    def explore(node: Node) -> Generator[Event, None, bool]:
        promising = [option for option in _ranked(node, puzzle.target, heuristic) if option[0] <= puzzle.target]
        for index, (_, move, nums) in enumerate(promising):
            if index:
                yield "visit", node
            yield "create", (child := Node(f"{node.id},{index}", nums, (*node.path, move)))
            if len(nums) > 1:
                yield "visit", child
            if nums == (puzzle.target,) or (yield from explore(child)):
                return True
        return False

    yield "start", (root := Node("0", puzzle.nums))
    yield from explore(root)


def best_first(puzzle: Puzzle, heuristic: Heuristic, width: int, rng: Random) -> Iterator[Event]:
    """Expands the `width` best open nodes at a time, each into its `width` best children."""
    root, arrival = Node("0", puzzle.nums), itertools.count()
    heap = [(0.0, next(arrival), root)]
    while heap:
        for *_, node in [heapq.heappop(heap) for _ in range(min(width, len(heap)))]:
            yield "visit" if node.path else "start", node
            best = _ranked(node, puzzle.target, heuristic)[:width]
            rng.shuffle(best)
            for index, (score, move, nums) in enumerate(best):
                yield "create", (child := Node(f"{node.id},{index}", nums, (*node.path, move)))
                if nums == (puzzle.target,):
                    return
                if len(nums) > 1:
                    heapq.heappush(heap, (score, next(arrival), child))
    yield "exit", root


def within(events: Iterator[Event], nodes: int) -> Iterator[Event]:
    """The search, given up once it has explored so many nodes besides the root."""
    visited: set[Node] = set()
    for kind, node in events:
        if len(visited) >= nodes and len(node.nums) > 1 and node not in visited:
            yield "exit", node
            return
        visited |= {node} if kind == "visit" and node.path else set()
        yield kind, node


def direct(puzzle: Puzzle, solution: tuple[Move, ...]) -> Iterator[Event]:
    """A search that goes straight to the goal."""
    yield "start", (node := Node("0", puzzle.nums))
    for move in solution:
        nums = next(left for legal, left in moves(node.nums) if legal == move)
        yield "create", (node := Node(f"{node.id},0", nums, (*node.path, move)))
        if len(nums) > 1:
            yield "visit", node


def _ranked(node: Node, target: int, heuristic: Heuristic) -> list[tuple[float, Move, Numbers]]:
    scored = [(heuristic(nums, target), move, nums) for move, nums in moves(node.nums)]
    return sorted(scored, key=lambda option: option[0])


@functools.cache
def _divisors(target: int) -> list[int]:
    return [divisor for divisor in range(2, target + 1) if target % divisor == 0] or [target]
