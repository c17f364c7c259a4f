"""Solvable puzzles, in splits that share none."""

from collections.abc import Iterator
from dataclasses import dataclass
from random import Random

from reasonray.core.records import derive_seed
from reasonray.envs.countdown.puzzle import Move, Puzzle, solve

# Each puzzle hashes to one of ten buckets, so splits stay apart whatever their sizes, with nothing remembered.
BUCKETS = {
    "train": range(8),
    "warm_start": range(8),
    "validation": range(8, 9),
    "test_seen": range(9, 10),
    "test_unseen": range(10),
}
DRAWS, MISSES = 2000, 20  # give up on a target after so many draws, and on a split after so many targets in a row
REMEMBERED = 200_000


@dataclass(frozen=True)
class Generator:
    size: int
    numbers: tuple[int, int]
    targets: tuple[int, int]
    seed: int

    def target_pool(self, split: str) -> list[int]:
        """A tenth of the targets appear only in `test_unseen`."""
        targets = list(range(self.targets[0], self.targets[1] + 1))
        Random(derive_seed(self.seed, "targets")).shuffle(targets)
        unseen = len(targets) // 10
        return targets[:unseen] if split == "test_unseen" else targets[unseen:]

    def puzzles(self, split: str) -> Iterator[tuple[Puzzle, tuple[Move, ...]]]:
        """Distinct puzzles with their solutions, until the ranges hold no more."""
        rng, pool = Random(derive_seed(self.seed, split)), self.target_pool(split)
        taken: set[Puzzle] = set()
        misses = 0
        while pool and misses < MISSES:
            target, misses = rng.choice(pool), misses + 1
            for _ in range(DRAWS):
                puzzle = Puzzle(tuple(rng.randint(*self.numbers) for _ in range(self.size)), target)
                if puzzle in taken:
                    continue
                if len(taken) < REMEMBERED:  # refused ones too: in small ranges, most draws are repeats
                    taken.add(puzzle)
                ours = derive_seed(self.seed, sorted(puzzle.nums), target) % 10 in BUCKETS[split]
                if ours and (solution := solve(*puzzle)):
                    taken.add(puzzle)
                    misses = 0
                    yield puzzle, solution
                    break
