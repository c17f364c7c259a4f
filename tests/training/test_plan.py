"""How examples are dealt to steps, workers and forward passes."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reasonray.training import plan
from tests.support.examples import random_examples, random_pairs


@given(st.integers(1, 40), st.integers(1, 20), st.integers(1, 3), st.integers(1, 9))
def test_every_example_trains_once_an_epoch_with_its_group(tasks, batch_size, epochs, workers):
    examples = random_examples(tasks)
    groups = plan.group_rows([e.task_id for e in examples], [e.example_id for e in examples])
    lengths = [len(e.input_ids) for e in examples]
    seen = []
    for step in plan.plan_steps(groups, batch_size, epochs, seed=0):
        shares = [group for rank in range(workers) for group in plan.worker_share(step, lengths, rank, workers)]
        assert step and sorted(shares) == sorted(step) and all(group in groups for group in step)
        seen += [row for group in shares for row in group]
    assert sorted(seen) == sorted(list(range(len(examples))) * epochs)


def test_the_plan_ignores_row_order_and_repeats_from_earlier_rounds():
    def steps(examples):
        groups = plan.group_rows([e.task_id for e in examples], [e.example_id for e in examples])
        return [[examples[row].example_id for g in step for row in g] for step in plan.plan_steps(groups, 4, 2, 0)]

    examples = random_examples(20)
    assert steps(random.Random(0).sample(examples + examples[:9], len(examples) + 9)) == steps(examples)


@given(st.integers(1, 20), st.integers(1, 200))
def test_packs_hold_everything_within_the_budget(tasks, budget):
    examples = random_examples(tasks)
    packs = plan.pack(examples, budget)
    assert sorted(e.example_id for p in packs for t in p for e in t.examples) == sorted(e.example_id for e in examples)
    for pack in packs:
        assert sum(tree.tokens for tree in pack) <= budget or [len(tree.examples) for tree in pack] == [1]


@pytest.mark.parametrize(("examples", "batch_size", "steps"), [(30, 4, 22), (100, 5, 20), (400_000, 128, 3125)])
def test_defaults_give_small_sets_enough_steps_and_large_ones_full_steps(examples, batch_size, steps):
    assert plan.default_batch_size(examples) == batch_size
    assert examples * plan.default_epochs(examples, batch_size) // batch_size == steps


def test_padded_passes_hold_every_pair_once_and_stay_within_their_tokens():
    pairs = random_pairs(12)
    packs = plan.pad(pairs, 200)
    assert sorted(tree.examples[0].example_id for pack in packs for tree in pack) == sorted(p.example_id for p in pairs)
    assert len(packs) < len(pairs) / 2
    for pack in packs:
        lengths = [len(sequence.input_ids) - 1 for tree in pack for sequence in tree.sequences]
        assert max(lengths) * len(lengths) <= min(200, sum(lengths) + 50)
