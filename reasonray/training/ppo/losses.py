"""PPO's formulas over segments: the actor's and the critic's losses, and generalised advantage estimation."""

from collections.abc import Sequence

import torch
from torch import Tensor

from reasonray.config.training import Ppo
from reasonray.core.records import Example, SegmentedExample

DUAL_CLIP = 3.0  # the largest ratio that counts where the advantage is negative (Ye et al. 2020)
VALUE_CLIP = 0.5  # how far a value may move from its estimate before the step, and still lower the loss
MAX_LOG_RATIO = 20.0  # keeps `exp` finite

ByExample = dict[str, Tensor]  # by example id


class PolicyLoss:
    """The actor's clipped loss. A segment's probability ratio is the product of its tokens', and is clipped once."""

    def __init__(self, clip: float) -> None:
        self._clip = clip
        self.old_logprobs: ByExample = {}  # [tokens], from before the step's first update
        self.advantages: ByExample = {}  # [segments]

    def num_terms(self, example: Example) -> int:
        return len(_segments(example))

    def loss(self, examples: list[Example], logprobs: Tensor) -> Tensor:
        log_ratios = (logprobs - _concatenate(self.old_logprobs, examples)).clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO)
        ratios = segment_sums(log_ratios, examples).clamp(max=MAX_LOG_RATIO).exp()  # [segments]
        advantages = _concatenate(self.advantages, examples)
        unclipped = -advantages * ratios
        clipped = -advantages * ratios.clamp(1 - self._clip, 1 + self._clip)
        losses = torch.maximum(unclipped, clipped)
        return torch.where(advantages < 0, losses.minimum(-DUAL_CLIP * advantages), losses).sum()


class ValueLoss:
    """The critic's clipped squared error. A segment's value is read just before its first token."""

    def __init__(self) -> None:
        self.old_values: ByExample = {}  # [tokens], from before the step's first update
        self.returns: ByExample = {}  # [segments]

    def num_terms(self, example: Example) -> int:
        return len(_segments(example))

    def loss(self, examples: list[Example], token_values: Tensor) -> Tensor:
        values = segment_starts(token_values, examples)  # [segments]
        old_values = segment_starts(_concatenate(self.old_values, examples), examples)
        returns = _concatenate(self.returns, examples)
        clipped = values.clamp(old_values - VALUE_CLIP, old_values + VALUE_CLIP)
        return torch.maximum((values - returns).square(), (clipped - returns).square()).sum() / 2


def gae(rewards: list[float], values: list[float], settings: Ppo) -> list[float]:
    """The advantage of each segment of one episode (Schulman et al. 2016)."""
    advantages = []
    advantage = 0.0  # of the next segment; after the last, both are zero
    next_value = 0.0
    for reward, value in zip(reversed(rewards), reversed(values), strict=True):
        advantage = reward + settings.gamma * (next_value + settings.gae_lambda * advantage) - value
        advantages.append(advantage)
        next_value = value
    return advantages[::-1]


def segment_sums(by_token: Tensor, examples: list[Example]) -> Tensor:
    """From [tokens] to [segments]: the sum over each segment."""
    lengths = _segment_lengths(examples, by_token.device)
    segment_of_token = torch.repeat_interleave(lengths)
    return by_token.new_zeros(len(lengths)).index_add(0, segment_of_token, by_token)


def segment_starts(by_token: Tensor, examples: list[Example]) -> Tensor:
    """From [tokens] to [segments]: the entry of each segment's first token."""
    lengths = _segment_lengths(examples, by_token.device)
    return by_token[lengths.cumsum(0) - lengths]


def _segment_lengths(examples: list[Example], device: torch.device) -> Tensor:
    return torch.tensor([length for example in examples for length in _segments(example)], device=device)


def _segments(example: Example) -> Sequence[int]:
    assert isinstance(example, SegmentedExample)
    return example.segments


def _concatenate(tensors: ByExample, examples: list[Example]) -> Tensor:
    return torch.cat([tensors[example.example_id] for example in examples])
