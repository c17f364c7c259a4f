"""The attention of each row's last token to its slot of the key-value cache, for all rows at once.

A CPU is slow at thousands of products that have only a few rows each. But a query's scores are a weighted sum of the
rows of its transposed keys, and its output is one of its values. `embedding_bag` computes all such sums in one call,
and reads only the blocks that each query can see. So a short row does not pay for a long one in its batch.
"""

from dataclasses import dataclass
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from reasonray.engines.kv_cache import BLOCK, blocks_for, leading_tokens
from reasonray.models.kernels import AttentionSettings, attention_weights, unfused_attention

_Spans = tuple[tuple[int, int], ...]  # for each row: the first block that it sees, and the one after its last


class CachedAttention:
    """For one step. What layers with the same window need is worked out once."""

    def __init__(self, lengths: list[int], device: torch.device) -> None:
        """Row i has `lengths[i]` tokens in slot i, its last one included."""
        self._lengths = lengths
        self._width = blocks_for(max(lengths)) * BLOCK
        # How far each position lies behind its row's last token: [rows, 1, 1, 1, width].
        # It is negative past the row's end, where the slot holds zeros or what another row left.
        distances = torch.tensor(lengths, device=device)[:, None] - torch.arange(1, self._width + 1, device=device)
        self._distances = distances[:, None, None, None]
        self._visible_by_window: dict[int | None, tuple[Tensor, _Spans]] = {}

    def __call__(self, queries: Tensor, keys: Tensor, values: Tensor, settings: AttentionSettings) -> Tensor:
        """`queries` and the output are [1, heads, rows, head size]. `keys` and `values` are the cache's tensors."""
        attend = self._with_bags if queries.is_cpu else self._with_products
        # The query heads that share a key head act as that head's queries, so no key is repeated.
        grouped = queries[0].transpose(0, 1).unflatten(1, (keys.shape[1], -1))  # [rows, key heads, group, head size]
        return attend(grouped, keys, values, settings).flatten(1, 2).transpose(0, 1)[None]

    def _with_products(self, queries: Tensor, keys: Tensor, values: Tensor, settings: AttentionSettings) -> Tensor:
        mask, _ = self._visible(settings.window)
        keys = leading_tokens(keys[: len(queries)], self._width)
        values = leading_tokens(values[: len(queries)], self._width)
        if settings.fusable:
            return F.scaled_dot_product_attention(queries, keys, values, mask[:, 0], scale=settings.scale)
        output = unfused_attention(queries.flatten(1, 2)[:, :, None], keys, values, mask, settings)
        return output.view(*queries.shape[:3], -1)

    def _with_bags(self, queries: Tensor, keys: Tensor, values: Tensor, settings: AttentionSettings) -> Tensor:
        mask, spans = self._visible(settings.window)
        rows, heads, group, head_size = queries.shape
        bags = _bags(spans, heads, group, head_size, slot_blocks=keys.shape[2])

        query_of_each_block = (queries * settings.scale).reshape(-1, head_size).index_select(0, bags.queries)
        scores = _weighted_sums(keys.mT, bags.key_rows, bags.key_offsets, query_of_each_block)
        weights = attention_weights(scores.view(rows, heads, group, 1, self._width), mask, settings)
        weights_of_each_block = weights.reshape(-1, BLOCK).index_select(0, bags.cells).to(values.dtype)
        output = _weighted_sums(values, bags.value_rows, bags.value_offsets, weights_of_each_block)
        return output.view(rows, heads, group, -1).to(queries.dtype)

    def _visible(self, window: int | None) -> tuple[Tensor, _Spans]:
        """What each row's last token sees: as a mask of positions, and as a span of blocks."""
        if window not in self._visible_by_window:
            reach = window or self._width
            mask = (self._distances >= 0) & (self._distances < reach)
            spans = tuple((max(0, length - reach) // BLOCK, blocks_for(length)) for length in self._lengths)
            self._visible_by_window[window] = (mask, spans)
        return self._visible_by_window[window]


@dataclass(frozen=True)
class _Bags:
    """A cell is one query head of one row, with one block of the cache. Cells that are not visible have empty bags."""

    cells: Tensor  # the visible ones, as indices into [rows, key heads, group, blocks]
    queries: Tensor  # of each visible cell, as an index into [rows, key heads, group]
    key_rows: Tensor  # a bag for each cell, with the rows of its block's transposed keys
    key_offsets: Tensor
    value_rows: Tensor  # a bag for each query, with the values in all its visible blocks
    value_offsets: Tensor


@lru_cache(maxsize=4)  # layers with the same window share them, and so do steps until a row enters another block
def _bags(spans: _Spans, heads: int, group: int, head_size: int, slot_blocks: int) -> _Bags:
    first, end = torch.tensor(spans).T[:, :, None]
    num_blocks = int(end.max())
    blocks = torch.arange(num_blocks)
    visible = ((first <= blocks) & (blocks < end)).repeat_interleave(heads * group, dim=0)  # [queries, blocks]
    queries, own_blocks = visible.nonzero().T
    in_cache = (queries // group * slot_blocks + own_blocks).int()[:, None]  # among the blocks of all slots and heads
    return _Bags(
        cells=queries * num_blocks + own_blocks,
        queries=queries.contiguous(),
        key_rows=(in_cache * head_size + torch.arange(head_size, dtype=torch.int32)).flatten(),
        key_offsets=_offsets(visible.flatten() * head_size),
        value_rows=(in_cache * BLOCK + torch.arange(BLOCK, dtype=torch.int32)).flatten(),
        value_offsets=_offsets(visible.sum(1) * BLOCK),
    )


def _offsets(sizes: Tensor) -> Tensor:
    return (sizes.cumsum(0) - sizes).int()


def _weighted_sums(cache: Tensor, rows: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
    table = cache.view(-1, cache.shape[-1])
    sums, *_ = torch.embedding_bag(table, rows, offsets, per_sample_weights=weights.flatten())
    return sums
