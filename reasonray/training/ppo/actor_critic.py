"""PPO's two models as two adapters on one frozen base, with one optimiser for both."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import peft
import torch
from torch import Tensor

from reasonray.config.schema import Ppo
from reasonray.core.records import Example, SegmentedExample
from reasonray.training.collective import all_sum
from reasonray.training.fused import fuse_lora
from reasonray.training.gradients import Gradients
from reasonray.training.logprobs import Scorer
from reasonray.training.plan import Pack
from reasonray.training.ppo.losses import ByExample, PolicyLoss, ValueLoss, gae, segment_starts, segment_sums
from reasonray.training.requests import Diverged

# The adapters' names in PEFT, which checkpoints also hold.
ACTOR = "default"
CRITIC = "critic"


class ActorCritic:
    """A step calls `score_reference`, then `estimate_advantages`, and then `update` for each batch."""

    def __init__(
        self,
        scorer: Scorer,
        peft_model: Any,
        settings: Ppo,
        micro_batch_tokens: int | None,
        pulse: Callable[[], None] = lambda: None,
    ) -> None:
        """The model holds the policy that PPO began from. The critic begins as a copy of it, with a new value head."""
        self._peft_model = peft_model
        self._model = scorer.model
        self._settings = settings
        self._add_critic()
        self._policy_loss = PolicyLoss(settings.clip)
        self._value_loss = ValueLoss()
        self._reference_logprobs: ByExample = {}
        self.actor = Gradients(scorer, micro_batch_tokens, self._policy_loss, pulse)
        with self._as_critic():
            self._critic = Gradients(_ValueScorer(scorer), micro_batch_tokens, self._value_loss, pulse)
        actor_groups = [group | {"lr": settings.learning_rate} for group in self.actor.parameter_groups]
        critic_groups = [group | {"lr": settings.critic_learning_rate} for group in self._critic.parameter_groups]
        self.optimizer = torch.optim.AdamW(actor_groups + critic_groups, weight_decay=0.0, fused=True)

    def score_reference(self, examples: list[Example]) -> None:
        """Score the policy that PPO began from, for the KL penalty. Call this before a checkpoint is restored."""
        if self._settings.kl:
            self._reference_logprobs = _scores(self.actor, examples)

    def estimate_advantages(self, examples: list[Example]) -> None:
        """Set the advantages and returns of this worker's examples. All workers must call this together."""
        old_logprobs = _scores(self.actor, examples)
        with self._as_critic():
            old_values = _scores(self._critic, examples)

        advantages: ByExample = {}
        returns: ByExample = {}
        for example in examples:
            assert isinstance(example, SegmentedExample)
            key = example.example_id
            values = segment_starts(old_values[key], [example])  # [segments]
            rewards = values.new_tensor(example.rewards)
            if self._settings.kl:
                log_ratios = old_logprobs[key] - self._reference_logprobs[key]
                rewards -= self._settings.kl * segment_sums(log_ratios, [example])
            advantages[key] = values.new_tensor(gae(rewards.tolist(), values.tolist(), self._settings))
            returns[key] = advantages[key] + values

        self._policy_loss.old_logprobs = old_logprobs
        self._policy_loss.advantages = _whiten(advantages, self._model.device)
        self._value_loss.old_values = old_values
        self._value_loss.returns = returns

    def update(self, examples: list[Example]) -> tuple[float, int]:
        """One optimiser step of both models. Returns the sum of their losses, and the actor's tokens."""
        policy_loss, tokens = self.actor.compute(examples)
        with self._as_critic():
            value_loss, _ = self._critic.compute(examples)
        loss = policy_loss + value_loss
        actor_norm = self.actor.clip()
        critic_norm = self._critic.clip()
        if not math.isfinite(loss + actor_norm + critic_norm):
            raise Diverged("PPO diverged; use a lower ppo.learning_rate")
        self.optimizer.step()
        return loss, tokens

    def drop_critic(self) -> None:
        """Leave the model with only the actor, which is what an engine serves."""
        self._peft_model.delete_adapter(CRITIC)
        del self._model.value_head

    def _add_critic(self) -> None:
        # Layer by layer: `add_adapter` would look for its targets anew, and take a shared expert's for the routed ones.
        config = copy.deepcopy(self._peft_model.peft_config[ACTOR])
        self._peft_model.peft_config[CRITIC] = config
        for layer in list(self._model.modules()):
            if isinstance(layer, peft.tuners.lora.LoraLayer):
                layer.update_layer(CRITIC, config.r, config.lora_alpha, config=config)
                layer.lora_A[CRITIC] = copy.deepcopy(layer.lora_A[ACTOR])
                layer.lora_B[CRITIC] = copy.deepcopy(layer.lora_B[ACTOR])
        self._peft_model.set_adapter(ACTOR)
        fuse_lora(self._model)

        hidden_size = self._model.get_output_embeddings().in_features
        value_head = torch.nn.Linear(hidden_size, 1, device=self._model.device).requires_grad_(False)
        for parameter in value_head.parameters():
            parameter.zero_()
        self._model.value_head = value_head  # as a module of the model, it is in the model's checkpoints

    @contextmanager
    def _as_critic(self) -> Iterator[None]:
        self._peft_model.set_adapter(CRITIC)  # this also freezes the actor
        self._model.value_head.requires_grad_(True)
        yield
        self._model.value_head.requires_grad_(False)
        self._peft_model.set_adapter(ACTOR)


class _ValueScorer(Scorer):
    """Gives the value before each target in place of its log-probability, so `Gradients` can train the critic too."""

    def __init__(self, scorer: Scorer) -> None:
        vars(self).update(vars(scorer))  # the same model, with no second trial

    def logprobs(self, pack: Pack) -> Tensor:
        hidden, _ = self.hidden_states(pack)
        with torch.autocast(hidden.device.type, enabled=False):
            return self.model.value_head(hidden.float())[:, 0]


def _scores(gradients: Gradients, examples: list[Example]) -> ByExample:
    """The actor's log-probabilities or the critic's values, for each token under each example's loss mask."""
    scores: ByExample = {}

    def receive(scored: list[Example], by_token: Tensor) -> None:
        parts = by_token.split([sum(example.loss_mask) for example in scored])
        for example, part in zip(scored, parts, strict=True):
            scores[example.example_id] = part

    gradients.score(examples, receive)
    return scores


def _whiten(advantages: ByExample, device: torch.device) -> ByExample:
    """Shift and scale to a mean of 0 and a standard deviation of 1 over all workers' segments."""
    local = torch.cat([torch.empty(0, device=device), *advantages.values()])  # a worker may have none
    count, total = all_sum(torch.stack([local.new_tensor(len(local)), local.sum()]))
    mean = total / count
    variance = all_sum((local - mean).square().sum()) / (count - 1).clamp(min=1)
    deviation = (variance + 1e-8).sqrt()
    return {key: (advantage - mean) / deviation for key, advantage in advantages.items()}
