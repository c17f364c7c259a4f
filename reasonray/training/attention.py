"""Attention over a pack whose examples share prefixes, in a few calls and with no mask."""

import torch
from torch import Tensor

from reasonray.models.kernels import causal_attention

SIMILAR = 0.75  # sequences down to this share of the longest are attended in one call


class TreeAttention:
    """Gathers each example's tokens, its prefix included, into batches of similar length.

    Padding comes last, where causal attention hides it. Only attention sees a prefix more than once.
    """

    def __init__(self, sequences: list[list[int]], device: torch.device) -> None:
        """A sequence is the places of one example's tokens in the pack."""
        self._shapes: list[list[int]] = []  # rows and length
        gather: list[int] = []
        back: dict[int, int] = {}
        for places in sorted(sequences, key=len, reverse=True):
            if not self._shapes or len(places) < SIMILAR * self._shapes[-1][1]:
                self._shapes.append([0, len(places)])
            self._shapes[-1][0] += 1
            back.update(zip(places, range(len(gather), len(gather) + len(places)), strict=True))
            gather += (places * 2)[: self._shapes[-1][1]]  # any tokens will do as padding
        self._gather = torch.tensor(gather, device=device)
        self._back = torch.tensor([back[place] for place in range(len(back))], device=device)

    def __call__(self, _: int, q: Tensor, k: Tensor, v: Tensor, scale: float | None, window: int | None) -> Tensor:
        batches = zip(self._batches(q), self._batches(k), self._batches(v), strict=True)
        outputs = [causal_attention(*qkv, scale, window) for qkv in batches]
        tokens = torch.cat([output.transpose(1, 2).flatten(0, 1) for output in outputs])
        return tokens.index_select(0, self._back)[None].transpose(1, 2)

    def _batches(self, packed: Tensor) -> list[Tensor]:
        tokens = packed.transpose(1, 2).squeeze(0).index_select(0, self._gather)
        parts = tokens.split([rows * length for rows, length in self._shapes])
        return [part.unflatten(0, shape).transpose(1, 2) for part, shape in zip(parts, self._shapes, strict=True)]
