"""Losses, as functions of the log-probabilities of a pack's own tokens."""

from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from reasonray.core.records import Example


class Objective(Protocol):
    def count(self, example: Example) -> int:
        """How many terms it adds to the mean that is a step's loss."""

    def loss(self, examples: list[Example], logprobs: Tensor) -> Tensor:
        """The sum of their terms."""


class Likelihood:
    def count(self, example: Example) -> int:
        return sum(example.loss_mask)

    def loss(self, examples: list[Example], logprobs: Tensor) -> Tensor:
        return -logprobs.sum()


class Preference:
    """DPO (Rafailov et al. 2023). The reference is the model itself, scored before its first update."""

    def __init__(self, beta: float) -> None:
        self._beta = beta
        self.reference: dict[str, float] = {}  # each pair's margin

    def remember(self, examples: list[Example], logprobs: Tensor) -> None:
        self.reference |= zip((e.example_id for e in examples), _margins(examples, logprobs).tolist(), strict=True)

    def count(self, example: Example) -> int:
        return 1

    def loss(self, examples: list[Example], logprobs: Tensor) -> Tensor:
        reference = logprobs.new_tensor([self.reference[example.example_id] for example in examples])
        return -F.logsigmoid(self._beta * (_margins(examples, logprobs) - reference)).sum()


def _margins(pairs: list[Example], logprobs: Tensor) -> Tensor:
    sides = logprobs.split([sum(side.loss_mask) for pair in pairs for side in pair.sides])
    sums = torch.stack([side.sum() for side in sides])
    return sums[::2] - sums[1::2]
