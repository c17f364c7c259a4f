"""The packed decoder's key-value cache: dense tensors with a slot for each row, which grow as they must."""

import math
from collections.abc import Sequence
from typing import Literal

from torch import Tensor

from reasonray.engines.decoders import Row

# The cache grows in steps of these sizes, so that it is seldom copied.
SLOT_STEP = 16
TOKEN_STEP = 64

_Part = tuple[int, Literal["keys", "values"]]  # a layer, and which of its two tensors


class KvCache:
    """Holds each layer's keys and values as [slots, key heads, capacity in tokens, head size]."""

    def __init__(self, rows: Sequence[Row]) -> None:
        """`rows` is the decoder's own list, read whenever the cache grows. Slot i belongs to `rows[i]`."""
        self._rows = rows
        self._tensors: dict[_Part, Tensor] = {}

    def bytes_per_token(self) -> int:
        """Known only after a forward pass has written to every layer."""
        return sum(tensor[0, :, 0].nbytes for tensor in self._tensors.values())

    def write(self, part: _Part, new: Tensor, slots: Tensor, positions: Tensor, length: int) -> Tensor:
        """Store a pack's keys or values, and return the whole tensor, which then has room for `length` tokens.

        `new` is [1, key heads, tokens, head size], and `slots` and `positions` say where each of its tokens goes.
        """
        if part not in self._tensors:
            self._tensors[part] = new.new_zeros(0, new.shape[1], 0, new.shape[3])
        tensor = self._with_room(part, length)
        tensor[slots, :, positions] = new[0].transpose(0, 1)
        return tensor

    def copy(self, source: int, target: int, length: int) -> None:
        """Copy the first `length` tokens of one slot to another, in every layer."""
        if not length:
            return
        for part in self._tensors:
            tensor = self._with_room(part, length)
            tensor[target, :, :length] = tensor[source, :, :length]

    def clear(self) -> None:
        self._tensors.clear()

    def _with_room(self, part: _Part, length: int) -> Tensor:
        old = self._tensors[part]
        old_slots, heads, old_capacity, head_size = old.shape
        if old_slots >= len(self._rows) and old_capacity >= length:
            return old

        # Sized for the current rows, so one side may shrink: many short rows and a later long one do not multiply.
        longest = max(len(row.tokens) for row in self._rows)
        slots = math.ceil(len(self._rows) / SLOT_STEP) * SLOT_STEP
        capacity = (longest // TOKEN_STEP + 1) * TOKEN_STEP
        if part[1] == "keys" and old.is_cpu:  # a CPU's attention reads keys transposed, so they lie that way in memory
            new = old.new_zeros(slots, heads, head_size, capacity).mT
        else:
            new = old.new_zeros(slots, heads, capacity, head_size)

        kept_slots = min(old_slots, slots)
        kept_tokens = min(old_capacity, capacity)
        new[:kept_slots, :, :kept_tokens] = old[:kept_slots, :, :kept_tokens]
        self._tensors[part] = new
        return new
