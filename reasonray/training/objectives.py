"""The losses of SFT, DPO and group RL, as functions of log-probabilities, and the contract that PPO's also keep."""

import math
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from reasonray.core.records import Example, Ratios
from reasonray.training.collective import all_sum

RATIO_CAP = 5.0  # on a token's importance weight, as in ScaleRL (Khatri et al. 2025)


class Loss(Protocol):
    """A step's loss is a mean of terms: one for each token, or in DPO each pair, or in PPO each segment."""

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


class PolicyGradient(Likelihood):
    """Group RL with CISPO's loss: each token's log-likelihood, times its reply's advantage and its importance weight.

    The weight is the trainer's probability over the sampler's, so it corrects both for an engine that rounds in its own
    way and for a policy that is some updates old. It is capped and not clipped, so every token keeps a gradient.
    """

    def __init__(self) -> None:
        self.log_ratios: dict[str, Tensor] = {}  # by example id, so that a pass that is made again counts once

    def loss(self, examples: list[Example], logprobs: Tensor) -> Tensor:
        lengths = [self.num_terms(example) for example in examples]
        sampled = logprobs.new_tensor([logprob for example in examples for logprob in example.logprobs or ()])
        by_example = logprobs.new_tensor([example.advantage for example in examples])
        advantages = by_example.repeat_interleave(torch.tensor(lengths, device=logprobs.device))
        log_ratios = logprobs.detach() - sampled
        for example, own in zip(examples, log_ratios.split(lengths), strict=True):
            self.log_ratios[example.example_id] = own
        weights = log_ratios.exp().clamp(max=RATIO_CAP)
        return -(weights * advantages * logprobs).sum()

    def ratios(self, device: torch.device) -> Ratios:
        """Over all workers' `log_ratios`."""
        local = torch.cat([torch.empty(0, device=device), *self.log_ratios.values()])  # a worker may have none
        sums = [local.new_tensor(len(local)), local.abs().sum(), (local > math.log(RATIO_CAP)).sum()]
        tokens, distance, capped = all_sum(torch.stack(sums)).tolist()
        return Ratios(mismatch=distance / tokens, capped=capped / tokens)


def _margins(pairs: list[Example], logprobs: Tensor) -> Tensor:
    by_side = logprobs.split([sum(side.loss_mask) for pair in pairs for side in pair.sides])
    totals = torch.stack([side.sum() for side in by_side])  # chosen, rejected, chosen, rejected and so on
    return totals[::2] - totals[1::2]
