"""Which examples go into which step, worker and forward pass."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

from reasonray.core.records import Example

MIN_STEPS = 24  # a small set is repeated, up to three times, to give about this many

Group = list[int]  # the rows of one task's examples


def default_batch_size(examples: int) -> int:
    """Small sets need many steps, and large ones need steps that fill their GPUs."""
    return min(128, max(4, round(math.sqrt(examples) / 2)))


def default_micro_batch(on_gpu: bool) -> int:
    return 8192 if on_gpu else 512


def default_epochs(examples: int, batch_size: int) -> int:
    return min(3, max(1, round(MIN_STEPS * batch_size / examples)))


def group_rows(task_ids: Sequence[str], example_ids: Sequence[str]) -> list[Group]:
    """Distinct examples by task, in an order that does not depend on the order of the rows."""
    groups: dict[str, dict[str, int]] = {}
    for task, example, row in sorted(zip(task_ids, example_ids, range(len(task_ids)), strict=True)):
        groups.setdefault(task, {}).setdefault(example, row)
    return [list(rows.values()) for rows in groups.values()]


def plan_steps(groups: list[Group], batch_size: int, epochs: int, seed: int) -> list[list[Group]]:
    """Whole groups, shuffled into steps of about `batch_size` examples. Workers play no part in it."""
    rng, total = random.Random(seed), sum(map(len, groups))
    per_epoch = max(1, round(total / batch_size))
    steps: dict[tuple[int, int], list[Group]] = {}
    for epoch in range(epochs):
        placed = 0
        for group in rng.sample(groups, len(groups)):
            steps.setdefault((epoch, placed * per_epoch // total), []).append(group)
            placed += len(group)
    return list(steps.values())


def share(step: list[Group], lengths: Sequence[int], rank: int, workers: int) -> list[Group]:
    """One worker's groups of a step, balanced by tokens. It may be none."""
    loads, mine = [0] * workers, []
    for size, group in sorted(((sum(lengths[row] for row in group), group) for group in step), reverse=True):
        lightest = loads.index(min(loads))
        loads[lightest] += size
        if lightest == rank:
            mine.append(group)
    return mine


@dataclass
class Tree:
    """Examples that begin with the same `shared` tokens, which are computed once."""

    shared: int
    examples: list[Example]

    @property
    def tokens(self) -> int:
        # An example's last token is only ever a target.
        return self.shared + sum(len(side.input_ids) - 1 - self.shared for side in self.sequences)

    @property
    def sequences(self) -> list[Example]:
        return [side for example in self.examples for side in example.sides]


def pack(examples: list[Example], budget: int) -> list[list[Tree]]:
    """Forward passes of at most `budget` tokens. An example or a pair that is longer gets one to itself."""
    by_prompt: dict[tuple[int, ...], list[Tree]] = {}
    for example in examples:
        # The prompt's last token stays with each example, since it predicts that example's first target.
        shared = example.prefix_length - 1
        trees = by_prompt.setdefault(tuple(example.input_ids[:shared]), [])
        if not trees or trees[-1].tokens + Tree(shared, [example]).tokens - shared > budget:
            trees.append(Tree(shared, []))
        trees[-1].examples.append(example)

    packs: list[list[Tree]] = []
    room: list[int] = []
    for tree in sorted((tree for trees in by_prompt.values() for tree in trees), key=lambda tree: -tree.tokens):
        place = next((i for i, left in enumerate(room) if left >= tree.tokens), len(packs))
        if place == len(packs):
            packs.append([])
            room.append(budget)
        packs[place].append(tree)
        room[place] -= tree.tokens
    return packs


def bare_pack(ids: list[int]) -> list[Tree]:
    """A forward pass of one sequence, with every token after the first under the loss."""
    return [Tree(0, [Example("", "", "", 0, "", 0, ids, [False] + [True] * (len(ids) - 1), 1)])]
