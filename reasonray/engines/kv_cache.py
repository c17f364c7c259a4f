"""The packed decoder's key-value cache: dense tensors with a slot for each row, which grow as they must."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from reasonray.engines.decoders import Row

BLOCK = 32  # tokens

# The cache takes more than it needs, so that it is seldom copied. A share of the length keeps all copying linear in it.
SPARE_SHARE = 1 / 8
MIN_SPARE_TOKENS = 64
MAX_SPARE_SLOTS = 15
MAX_TOKENS_IN_SPARE_SLOTS = 8192  # so that a few long rows take no more slots than they use

_Part = tuple[int, Literal["keys", "values"]]  # a layer, and which of its two tensors
Snapshot = dict[_Part, Tensor]  # the first blocks of one slot, outside the cache


def blocks_for(length: float) -> int:
    return math.ceil(length / BLOCK)


class KvCache:
    """Holds each layer's keys and values as [slots, key heads, blocks, tokens of a block, head size]."""

    def __init__(self, rows: Sequence[Row], value_dtype: torch.dtype | None = None) -> None:
        """`rows` is the decoder's own list, read whenever the cache grows. Slot i belongs to `rows[i]`.

        With `value_dtype`, the values are rounded to it. Keys never are, since their scores are exponents.
        """
        self._rows = rows
        self._value_dtype = value_dtype
        self._tensors: dict[_Part, Tensor] = {}

    def bytes_per_token(self) -> int:
        """Known only after a forward pass has written to every layer."""
        return sum(tensor[0, :, 0, 0].nbytes for tensor in self._tensors.values())

    def write(self, part: _Part, new: Tensor, places: Sequence[Tensor], length: int) -> Tensor:
        """Store a pack's keys or values, and return the whole tensor, which then has room for `length` tokens.

        `new` is [1, key heads, tokens, head size]. `places` are its tokens' slots, blocks, and offsets in those.
        """
        if self._value_dtype and part[1] == "values":
            new = new.to(self._value_dtype)
        self._open(part, like=new[0])
        tensor = self._with_room(part, blocks_for(length))
        slots, blocks, offsets = places
        tensor[slots, :, blocks, offsets] = new[0].transpose(0, 1)
        return tensor

    def copy(self, source: int, target: int, length: int) -> None:
        """Copy the blocks of one slot's first `length` tokens to another slot, in every layer."""
        if not length:
            return
        blocks = blocks_for(length)
        for part in self._tensors:
            tensor = self._with_room(part, blocks)
            tensor[target, :, :blocks] = tensor[source, :, :blocks]

    def snapshot(self, slot: int, length: int) -> Snapshot:
        return {part: tensor[slot, :, : blocks_for(length)].clone() for part, tensor in self._tensors.items()}

    def restore(self, snapshot: Snapshot, slot: int, length: int) -> None:
        """Copy the blocks of a snapshot's first `length` tokens to a slot."""
        blocks = blocks_for(length)
        for part, kept in snapshot.items():
            self._open(part, like=kept)
            self._with_room(part, blocks)[slot, :, :blocks] = kept[:, :blocks]

    def clear(self) -> None:
        self._tensors.clear()

    def _open(self, part: _Part, like: Tensor) -> None:
        """`like` has the key heads first and the head size last."""
        if part not in self._tensors:
            self._tensors[part] = like.new_zeros(0, like.shape[0], 0, BLOCK, like.shape[-1])

    def _with_room(self, part: _Part, needed_blocks: int) -> Tensor:
        old = self._tensors[part]
        old_slots, heads, old_blocks, _, head_size = old.shape
        if old_slots >= len(self._rows) and old_blocks >= needed_blocks:
            return old

        # Sized for the current rows, so one side may shrink: many short rows and a later long one do not multiply.
        longest = max(len(row.tokens) for row in self._rows)
        blocks = blocks_for(longest + max(MIN_SPARE_TOKENS, SPARE_SHARE * longest))
        slot_step = 1 + min(MAX_SPARE_SLOTS, MAX_TOKENS_IN_SPARE_SLOTS // (blocks * BLOCK))
        slots = math.ceil(len(self._rows) / slot_step) * slot_step
        if part[1] == "keys" and old.is_cpu:  # a CPU's attention reads a block's keys transposed, so they lie that way
            new = old.new_zeros(slots, heads, blocks, head_size, BLOCK).mT
        else:
            new = old.new_zeros(slots, heads, blocks, BLOCK, head_size)

        kept_slots = min(old_slots, slots)
        kept_blocks = min(old_blocks, blocks)
        new[:kept_slots, :, :kept_blocks] = old[:kept_slots, :, :kept_blocks]
        self._tensors[part] = new
        return new


def leading_tokens(tensor: Tensor, length: int) -> Tensor:
    """From some slots of a cache's tensor to [slots, key heads, length, head size]."""
    return tensor[:, :, : blocks_for(length)].flatten(2, 3)[:, :, :length]
