"""Long sequences: attention in blocks equals plain attention, and nothing grows with the square of the length."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from reasonray.engines.cached_attention import CachedAttention
from reasonray.engines.decoders import Row
from reasonray.engines.kv_cache import BLOCK, KvCache
from reasonray.models import kernels
from reasonray.models.kernels import AttentionSettings, causal_attention

HEADS = 4
KEY_HEADS = 2
HEAD_SIZE = 8


def random_inputs(num_queries, num_keys):
    torch.manual_seed(0)
    shapes = [(HEADS, num_queries), (KEY_HEADS, num_keys), (KEY_HEADS, num_keys)]
    return [torch.randn(1, *shape, HEAD_SIZE, requires_grad=True) for shape in shapes]


def plain_attention(query, key, value, settings):
    key, value = (tensor.repeat_interleave(HEADS // KEY_HEADS, dim=1) for tensor in (key, value))
    scores = query @ key.mT * settings.scale
    if settings.soft_cap:
        scores = (scores / settings.soft_cap).tanh() * settings.soft_cap
    positions = torch.arange(key.shape[2])
    distances = positions[-query.shape[2] :, None] - positions
    hidden = (distances < 0) | (distances >= (settings.window or len(positions)))
    return scores.masked_fill(hidden, -torch.inf).softmax(-1) @ value


@pytest.mark.parametrize("soft_cap", [None, 2.0])
@pytest.mark.parametrize("window", [None, 1, 5, 16, 49, 50])
@pytest.mark.parametrize("num_queries", [1, 16, 37, 50])
def test_attention_in_blocks_has_the_plain_outputs_and_gradients(num_queries, window, soft_cap, monkeypatch):
    monkeypatch.setattr(kernels, "QUERY_BLOCK", 16)
    monkeypatch.setattr(kernels, "MAX_SCORES", 2000)
    inputs = random_inputs(num_queries, 50)
    settings = AttentionSettings(0.3, window, soft_cap)
    results = []
    for attend in (causal_attention, plain_attention):
        output = attend(*inputs, settings)
        results.append([output, *torch.autograd.grad(output.square().sum(), inputs)])
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4)


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.size = max([self.size, *(leaf.numel() for leaf in tree_leaves(result) if torch.is_tensor(leaf))])
        return result


@pytest.mark.parametrize(("window", "cached"), [(100, 0), (None, 10)], ids=["a window", "a cached prefix"])
def test_no_tensor_of_attention_grows_faster_than_the_length(window, cached):
    def largest(length):
        inputs = random_inputs(length - cached, length)
        with LargestTensor() as tensors:
            causal_attention(*inputs, AttentionSettings(0.3, window)).sum().backward()
        return tensors.size

    assert largest(2048) <= 2 * largest(1024)


def write(cache, part, slot, tokens):
    """Store one row's [1, key heads, tokens, head size]."""
    positions = torch.arange(tokens.shape[2])
    places = (torch.full_like(positions, slot), positions // BLOCK, positions % BLOCK)
    return cache.write((0, part), tokens, places, len(positions))


@pytest.mark.parametrize("as_on_a_gpu", [False, True])
@pytest.mark.parametrize("soft_cap", [None, 2.0])
@pytest.mark.parametrize("window", [None, 1, BLOCK, BLOCK + 9])
@torch.no_grad()
def test_rows_of_any_lengths_attend_to_their_own_slots(window, soft_cap, as_on_a_gpu, monkeypatch):
    if as_on_a_gpu:
        monkeypatch.setattr(CachedAttention, "_with_bags", CachedAttention._with_products)
    lengths = [3 * BLOCK + 5, 1, BLOCK, BLOCK + 1, 4 * BLOCK]
    settings = AttentionSettings(0.3, window, soft_cap)
    cache = KvCache([Row([0] * length, None) for length in lengths])
    queries = []
    expected = []
    for slot, length in enumerate(lengths):
        query, key, value = random_inputs(1, length)
        write(cache, "values", slot, torch.full((1, KEY_HEADS, max(lengths), HEAD_SIZE), 99.0))  # an earlier row's
        keys = write(cache, "keys", slot, key)
        values = write(cache, "values", slot, value)
        queries.append(query + slot)
        expected.append(plain_attention(query + slot, key, value, settings))
    output = CachedAttention(lengths, torch.device("cpu"))(torch.cat(queries, dim=2), keys, values, settings)
    torch.testing.assert_close(output, torch.cat(expected, dim=2))


def test_a_long_row_is_copied_a_few_times_over_and_takes_little_more_than_it_needs():
    row = Row([], None)
    cache = KvCache([row])
    first_place = torch.zeros(3, 1, dtype=torch.long)
    capacities = []  # in tokens
    tensor = None
    while len(row.tokens) < 32768:
        row.tokens += [0] * BLOCK
        previous = tensor
        tensor = cache.write((0, "values"), torch.ones(1, 1, 1, 1), first_place, len(row.tokens))
        if tensor is not previous:
            capacities.append(tensor.numel())
    assert capacities[-1] < 1.2 * len(row.tokens)
    assert sum(capacities) < 20 * len(row.tokens)
