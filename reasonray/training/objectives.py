"""The losses of SFT and DPO, as functions of log-probabilities, and the contract that PPO's losses also keep."""

from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from reasonray.core.records import Example


class Objective(Protocol):
    """A step's loss is a mean of terms: one for each token in SFT, each pair in DPO, and each segment in PPO."""

    def num_terms(self, example: Example) -> int:
        """How many terms an example adds to the mean."""

    def loss(self, examples: list[Example], logprobs: Tensor, /) -> Tensor:
        """The sum of these examples' terms. `logprobs` has a value for each token under their loss masks, in order."""


class Likelihood:
    """SFT: the negative log-likelihood of each token."""

    def num_terms(self, example: Example) -> int:
        return sum(example.loss_mask)

    def loss(self, examples: list[Example], logprobs: Tensor) -> Tensor:
        return -logprobs.sum()


class Preference:
    """DPO (Rafailov et al. 2023). The reference is the model itself, scored before its first update.

    A pair's margin is the log-probability of its chosen side, less that of its rejected side.
    """

    def __init__(self, beta: float) -> None:
        self._beta = beta
        self.reference_margins: dict[str, float] = {}  # by example id

    def set_reference(self, pairs: list[Example], logprobs: Tensor) -> None:
        for pair, margin in zip(pairs, _margins(pairs, logprobs).tolist(), strict=True):
            self.reference_margins[pair.example_id] = margin

    def num_terms(self, example: Example) -> int:
        return 1

    def loss(self, pairs: list[Example], logprobs: Tensor) -> Tensor:
        reference = logprobs.new_tensor([self.reference_margins[pair.example_id] for pair in pairs])
        return -F.logsigmoid(self._beta * (_margins(pairs, logprobs) - reference)).sum()


def _margins(pairs: list[Example], logprobs: Tensor) -> Tensor:
    by_side = logprobs.split([sum(side.loss_mask) for pair in pairs for side in pair.sides])
    totals = torch.stack([side.sum() for side in by_side])  # chosen, rejected, chosen, rejected and so on
    return totals[::2] - totals[1::2]
