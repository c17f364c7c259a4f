"""One step of PPO, in which an action is a segment of tokens. Actor and critic are adapters on one base."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import peft
import torch
from torch import Tensor

from reasonray.config.schema import Ppo
from reasonray.core.records import Example
from reasonray.training.fused import fuse_lora
from reasonray.training.gradients import Gradients, all_sum
from reasonray.training.logprobs import Scorer
from reasonray.training.plan import Tree
from reasonray.training.requests import Diverged

DUAL_CLIP, VALUE_CLIP, LOG_LIMIT = 3.0, 0.5, 20.0

ByExample = dict[str, Tensor]


class Clipped:
    """The actor's loss. A segment's ratio is the product of its tokens', and is clipped once."""

    def __init__(self, clip: float) -> None:
        self._clip, self.old, self.advantages = clip, ByExample(), ByExample()

    def count(self, example: Example) -> int:
        return len(example.segments or ())

    def loss(self, examples: list[Example], logprobs: Tensor) -> Tensor:
        change = (logprobs - _joined(self.old, examples)).clamp(-LOG_LIMIT, LOG_LIMIT)
        ratio, advantage = _sums(change, examples).clamp(max=LOG_LIMIT).exp(), _joined(self.advantages, examples)
        loss = torch.maximum(-advantage * ratio, -advantage * ratio.clamp(1 - self._clip, 1 + self._clip))
        return torch.where(advantage < 0, loss.minimum(-DUAL_CLIP * advantage), loss).sum()


class ValueLoss:
    """The critic's loss, at the token before each segment."""

    def __init__(self) -> None:
        self.old, self.targets = ByExample(), ByExample()

    def count(self, example: Example) -> int:
        return len(example.segments or ())

    def loss(self, examples: list[Example], logprobs: Tensor) -> Tensor:
        values, old = _firsts(logprobs, examples), _firsts(_joined(self.old, examples), examples)
        targets, near = _joined(self.targets, examples), values.clamp(old - VALUE_CLIP, old + VALUE_CLIP)
        return torch.maximum((values - targets).square(), (near - targets).square()).sum() / 2


class _Values(Scorer):
    """Scores each position with a value, in place of its next token's log-probability."""

    def __init__(self, scorer: Scorer) -> None:
        self.model, self.packs = scorer.model, scorer.packs

    def logprobs(self, pack: list[Tree]) -> Tensor:
        hidden = self.states(pack)[0].float()
        with torch.autocast(hidden.device.type, enabled=False):
            return self.model.value_head(hidden)[:, 0]


class ActorCritic:
    def __init__(
        self,
        scorer: Scorer,
        model: Any,
        settings: Ppo,
        micro_batch_tokens: int | None,
        pulse: Callable[[], None] = lambda: None,
    ) -> None:
        """`model` is PEFT's wrapper with the policy that PPO began from. The critic begins as a copy of it."""
        self._model, self._base, self._settings = model, scorer.model, settings
        model.add_adapter("critic", copy.deepcopy(model.peft_config["default"]))
        first = peft.get_peft_model_state_dict(model, save_embedding_layers=False)
        peft.set_peft_model_state_dict(model, first, "critic")
        model.set_adapter("default")
        fuse_lora(scorer.model)
        width = scorer.model.get_output_embeddings().in_features
        scorer.model.value_head = torch.nn.Linear(width, 1, device=scorer.model.device).requires_grad_(False)
        for parameter in scorer.model.value_head.parameters():
            parameter.zero_()
        self._policy, self._value = Clipped(settings.clip), ValueLoss()
        self.actor = Gradients(scorer, micro_batch_tokens, self._policy, pulse)
        with self._as_critic():
            self._critic = Gradients(_Values(scorer), micro_batch_tokens, self._value, pulse)
        rates = (self.actor, settings.learning_rate), (self._critic, settings.critic_learning_rate)
        groups = [group | {"lr": rate} for gradients, rate in rates for group in gradients.groups]
        self.optimizer = torch.optim.AdamW(groups, weight_decay=0.0, fused=True)
        self._reference = ByExample()

    def score_reference(self, examples: list[Example]) -> None:
        """Before the last step's weights are restored."""
        if self._settings.kl:
            self.actor.score(examples, _keep(self._reference))

    def estimate(self, examples: list[Example]) -> None:
        """Advantages and value targets for this worker's examples, whitened over all workers'."""
        self.actor.score(examples, _keep(self._policy.old))
        with self._as_critic():
            self._critic.score(examples, _keep(self._value.old))
        advantages, settings = self._policy.advantages, self._settings
        for example in examples:
            name = example.example_id
            values = _firsts(self._value.old[name], [example])
            rewards = values.new_tensor(example.rewards)
            if settings.kl:
                rewards -= settings.kl * _sums(self._policy.old[name] - self._reference[name], [example])
            advantages[name] = values.new_tensor(gae(rewards.tolist(), values.tolist(), settings))
            self._value.targets[name] = advantages[name] + values
        every = torch.cat([self.actor.flat.new_empty(0), *advantages.values()])
        n, total = all_sum(torch.stack([every.new_tensor(len(every)), every.sum()]))
        spread = (all_sum((every - total / n).square().sum()) / (n - 1).clamp(min=1) + 1e-8).sqrt()
        advantages |= {name: (advantage - total / n) / spread for name, advantage in advantages.items()}

    def update(self, examples: list[Example]) -> tuple[float, int]:
        """Returns the two losses' sum, and the tokens."""
        loss, tokens = self.actor.compute(examples)
        with self._as_critic():
            loss += self._critic.compute(examples)[0]
        if not math.isfinite(loss + self.actor.clip(1.0) + self._critic.clip(1.0)):
            raise Diverged("PPO diverged; use a lower ppo.learning_rate")
        self.optimizer.step()
        return loss, tokens

    def drop_critic(self) -> None:
        self._model.delete_adapter("critic")
        del self._base.value_head

    @contextmanager
    def _as_critic(self) -> Iterator[None]:
        self._model.set_adapter("critic")  # this also freezes the other
        self._base.value_head.requires_grad_(True)
        yield
        self._base.value_head.requires_grad_(False)
        self._model.set_adapter("default")


def gae(rewards: list[float], values: list[float], settings: Ppo) -> list[float]:
    advantages, following = [0.0], 0.0
    for reward, value in zip(reversed(rewards), reversed(values), strict=True):
        advantages.append(reward + settings.gamma * (following + settings.gae_lambda * advantages[-1]) - value)
        following = value
    return advantages[:0:-1]


def _keep(kept: ByExample) -> Callable[[list[Example], Tensor], None]:
    def keep(examples: list[Example], scores: Tensor) -> None:
        parts = scores.split([sum(example.loss_mask) for example in examples])
        kept.update(zip((example.example_id for example in examples), parts, strict=True))

    return keep


def _joined(kept: ByExample, examples: list[Example]) -> Tensor:
    return torch.cat([kept[example.example_id] for example in examples])


def _lengths(by_token: Tensor, examples: list[Example]) -> Tensor:
    return torch.tensor([n for example in examples for n in example.segments or ()], device=by_token.device)


def _sums(by_token: Tensor, examples: list[Example]) -> Tensor:
    lengths = _lengths(by_token, examples)
    return by_token.new_zeros(len(lengths)).index_add(0, torch.repeat_interleave(lengths), by_token)


def _firsts(by_token: Tensor, examples: list[Example]) -> Tensor:
    lengths = _lengths(by_token, examples)
    return by_token[lengths.cumsum(0) - lengths]
