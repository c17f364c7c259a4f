"""Which examples go into which step, worker and forward pass. Importing this needs no torch."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass

from reasonray.core.records import Example

MIN_STEPS = 24  # a small set is repeated, up to three times, to give about this many
MAX_PADDING_SHARE = 0.25  # of the tokens that a padded pass may have

Group = list[int]  # the rows of one task's examples, which stay together so that they can share their prompt
Step = list[Group]  # what one optimiser step trains on


def default_batch_size(examples: int) -> int:
    """Small sets need many steps, and large ones need steps that fill their GPUs."""
    return min(128, max(4, round(math.sqrt(examples) / 2)))


def default_micro_batch(on_gpu: bool) -> int:
    """The tokens of a forward pass, where neither the job nor a memory estimate sets them."""
    return 8192 if on_gpu else 512


def default_epochs(examples: int, batch_size: int, wanted_steps: int | None = None) -> int:
    return min(3, max(1, round((wanted_steps or MIN_STEPS) * batch_size / examples)))


def group_rows(task_ids: Sequence[str], example_ids: Sequence[str]) -> list[Group]:
    """Distinct examples by task, in an order that does not depend on the order of the rows."""
    rows_by_task: dict[str, dict[str, int]] = {}
    for task_id, example_id, row in sorted(zip(task_ids, example_ids, range(len(task_ids)), strict=True)):
        row_by_example = rows_by_task.setdefault(task_id, {})
        row_by_example.setdefault(example_id, row)  # a repeat keeps its first row
    return [list(row_by_example.values()) for row_by_example in rows_by_task.values()]


def plan_steps(groups: list[Group], batch_size: int, epochs: int, seed: int) -> list[Step]:
    """Whole groups, shuffled into steps of about `batch_size` examples. The number of workers plays no part."""
    rng = random.Random(seed)
    num_examples = sum(len(group) for group in groups)
    steps_per_epoch = max(1, round(num_examples / batch_size))
    steps: dict[tuple[int, int], Step] = {}  # a large group may span a step's examples, and that step is left out
    for epoch in range(epochs):
        num_placed = 0
        for group in rng.sample(groups, len(groups)):
            step_in_epoch = num_placed * steps_per_epoch // num_examples
            steps.setdefault((epoch, step_in_epoch), []).append(group)
            num_placed += len(group)
    return list(steps.values())


def worker_share(step: Step, lengths: Sequence[int], rank: int, world_size: int) -> list[Group]:
    """One worker's groups of a step, which may be none. Each group, the largest first, goes to the least loaded."""
    sized_groups = [(sum(lengths[row] for row in group), group) for group in step]
    tokens_by_rank = [0] * world_size
    share = []
    for tokens, group in sorted(sized_groups, reverse=True):
        least_loaded = tokens_by_rank.index(min(tokens_by_rank))
        tokens_by_rank[least_loaded] += tokens
        if least_loaded == rank:
            share.append(group)
    return share


@dataclass
class Tree:
    """Examples that begin with the same `shared` tokens, which are computed once."""

    shared: int
    examples: list[Example]

    @property
    def tokens(self) -> int:
        """How many go through the model. A sequence's last token does not, since it is only ever a target."""
        return self.shared + sum(len(sequence.input_ids) - 1 - self.shared for sequence in self.sequences)

    @property
    def sequences(self) -> list[Example]:
        """The examples, with each preference pair as its two sides."""
        return [side for example in self.examples for side in example.sides]


Pack = list[Tree]  # what one forward pass computes


def pack(examples: list[Example], max_tokens: int) -> list[Pack]:
    """Forward passes of at most `max_tokens`. An example or a pair that is longer gets one to itself."""
    packs: list[Pack] = []
    room: list[int] = []  # left in each pack
    # Each tree, the largest first, goes into the first pack that has room for it.
    for tree in sorted(_trees(examples, max_tokens), key=lambda tree: tree.tokens, reverse=True):
        tokens = tree.tokens
        index = next((index for index, left in enumerate(room) if left >= tokens), None)
        if index is None:
            packs.append([tree])
            room.append(max_tokens - tokens)
        else:
            packs[index].append(tree)
            room[index] -= tokens
    return packs


def pad(examples: list[Example], max_tokens: int) -> list[Pack]:
    """Forward passes with a row for each sequence, of at most `max_tokens` with their padding. Nothing is shared."""

    def width(tree: Tree) -> int:
        return max(len(sequence.input_ids) for sequence in tree.sequences) - 1

    packs: list[Pack] = []
    size = 0  # of the last pass, with its padding
    tokens = 0  # and without
    for tree in sorted((Tree(0, [example]) for example in examples), key=width, reverse=True):
        if packs:
            size += width(packs[-1][0]) * len(tree.sequences)
            tokens += tree.tokens
            if size <= max_tokens and size - tokens <= MAX_PADDING_SHARE * max_tokens:
                packs[-1].append(tree)
                continue
        packs.append([tree])
        size = width(tree) * len(tree.sequences)
        tokens = tree.tokens
    return packs


def _trees(examples: list[Example], max_tokens: int) -> list[Tree]:
    """One tree for each prompt, or several where its examples would not fit in one forward pass."""
    trees_by_prompt: dict[tuple[int, ...], list[Tree]] = {}
    for example in examples:
        # The prompt's last token stays with each example, since it predicts that example's first target.
        shared = example.prefix_length - 1
        unshared_tokens = Tree(shared, [example]).tokens - shared
        trees = trees_by_prompt.setdefault(tuple(example.input_ids[:shared]), [])
        if not trees or trees[-1].tokens + unshared_tokens > max_tokens:
            trees.append(Tree(shared, []))
        trees[-1].examples.append(example)
    return [tree for trees in trees_by_prompt.values() for tree in trees]


def single_sequence_pack(ids: list[int]) -> Pack:
    """A forward pass of one sequence, with every token after the first under the loss."""
    example = Example(
        example_id="",
        episode_id="",
        task_id="",
        round=0,
        role="",
        reward=0,
        input_ids=ids,
        loss_mask=[False] + [True] * (len(ids) - 1),
        prefix_length=1,
    )
    return [Tree(0, [example])]
