"""The trainer's attention over a pack whose examples share prefixes, in a few calls and with no custom mask.

A pack holds a shared prefix once, and then the rest of each example. A mask over the whole pack would be right, but
its cost is the square of the pack's length, and it rules out the fastest kernels. So each layer gathers the queries,
keys and values of each sequence, its prefix included, into ordinary padded batches, runs plain causal attention on
those, and puts the outputs back in the pack's order. Only attention sees a prefix more than once, and autograd sums
the gradients of its copies.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from reasonray.models.kernels import AttentionSettings, causal_attention

MIN_LENGTH_SHARE = 0.75  # a batch takes sequences down to this share of its longest, which bounds the padding


@dataclass
class _Batch:
    rows: int
    length: int


class TreeAttention:
    def __init__(self, sequences: list[list[int]], device: torch.device) -> None:
        """Each sequence is given as the indices of its tokens in the pack."""
        self._batches: list[_Batch] = []
        to_batches: list[int] = []  # for each token of the batches, laid end to end: its index in the pack
        to_pack: dict[int, int] = {}  # the other way; any one copy of a prefix will do, as their outputs are equal
        for indices in sorted(sequences, key=len, reverse=True):
            if not self._batches or len(indices) < MIN_LENGTH_SHARE * self._batches[-1].length:
                self._batches.append(_Batch(rows=0, length=len(indices)))
            batch = self._batches[-1]
            batch.rows += 1
            start = len(to_batches)
            to_pack.update(zip(indices, range(start, start + len(indices)), strict=True))
            padding = indices[: batch.length - len(indices)]  # any tokens will do: causal attention hides the end
            to_batches += indices + padding
        self._to_batches = torch.tensor(to_batches, device=device)
        self._to_pack = torch.tensor([to_pack[index] for index in range(len(to_pack))], device=device)

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor, settings: AttentionSettings) -> Tensor:
        batches = zip(self._unpack(query), self._unpack(key), self._unpack(value), strict=True)
        outputs = [causal_attention(queries, keys, values, settings) for queries, keys, values in batches]
        tokens = torch.cat([output.transpose(1, 2).flatten(0, 1) for output in outputs])  # [tokens, heads, head size]
        return tokens.index_select(0, self._to_pack)[None].transpose(1, 2)

    def _unpack(self, packed: Tensor) -> list[Tensor]:
        """From [1, heads, tokens, head size] to a tensor of [rows, heads, length, head size] for each batch."""
        tokens = packed.transpose(1, 2).squeeze(0).index_select(0, self._to_batches)  # [tokens, heads, head size]
        parts = tokens.split([batch.rows * batch.length for batch in self._batches])
        return [
            part.unflatten(0, (batch.rows, batch.length)).transpose(1, 2)
            for part, batch in zip(parts, self._batches, strict=True)
        ]
