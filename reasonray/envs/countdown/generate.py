"""Draws solvable puzzles, in splits that share none."""

from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

from reasonray.core.records import derive_seed
from reasonray.envs.countdown.puzzle import Move, Puzzle, solve

# Each puzzle hashes to one of ten buckets, so splits stay apart whatever their sizes, with nothing remembered.
_NUM_BUCKETS = 10
BUCKETS = {
    "train": range(8),
    "warm_start": range(8),
    "validation": range(8, 9),
    "test_seen": range(9, 10),
    "test_unseen": range(10),  # its targets set it apart
}
_MAX_DRAWS = 2000  # of numbers for one target
_MAX_FAILED_TARGETS = 20  # in a row, after which a split is taken to hold no more puzzles
_MAX_REMEMBERED = 200_000  # puzzles drawn, after which only the accepted ones are remembered


@dataclass(frozen=True)
class Generator:
    size: int  # how many numbers a puzzle has
    numbers: tuple[int, int]  # the lowest and the highest
    targets: tuple[int, int]
    seed: int

    def target_pool(self, split: str) -> list[int]:
        """A tenth of the targets appear only in `test_unseen`."""
        lowest, highest = self.targets
        targets = list(range(lowest, highest + 1))
        Random(derive_seed(self.seed, "targets")).shuffle(targets)
        num_unseen = len(targets) // 10
        return targets[:num_unseen] if split == "test_unseen" else targets[num_unseen:]

    def puzzles(self, split: str) -> Iterator[tuple[Puzzle, tuple[Move, ...]]]:
        """Distinct puzzles with their solutions, until the ranges hold no more."""
        rng = Random(derive_seed(self.seed, split))
        targets = self.target_pool(split)
        drawn: set[Puzzle] = set()
        failed_targets = 0
        while targets and failed_targets < _MAX_FAILED_TARGETS:
            if solved := self._draw(rng.choice(targets), split, drawn, rng):
                failed_targets = 0
                yield solved
            else:
                failed_targets += 1

    def _draw(self, target: int, split: str, drawn: set[Puzzle], rng: Random) -> tuple[Puzzle, tuple[Move, ...]] | None:
        """A new puzzle of this split with this target, and its solution. What is tried is added to `drawn`."""
        for _ in range(_MAX_DRAWS):
            nums = tuple(rng.randint(*self.numbers) for _ in range(self.size))
            puzzle = Puzzle(nums, target)
            if puzzle in drawn:
                continue
            if len(drawn) < _MAX_REMEMBERED:  # refused ones too: in small ranges, most draws are repeats
                drawn.add(puzzle)
            bucket = derive_seed(self.seed, sorted(nums), target) % _NUM_BUCKETS
            if bucket not in BUCKETS[split]:
                continue
            if solution := solve(nums, target):
                drawn.add(puzzle)
                return puzzle, solution
        return None
