"""PPO's two models as two adapters on one frozen base, which the learner updates together."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import peft
import torch
from torch import Tensor

from reasonray.config.training import Ppo
from reasonray.core.records import Example, SegmentedExample
from reasonray.training import plan
from reasonray.training.algorithms import Algorithm, Schedule
from reasonray.training.collective import all_sum
from reasonray.training.dataset import Dataset
from reasonray.training.gradients import Gradients
from reasonray.training.logprobs import Scorer
from reasonray.training.ppo.losses import ByExample, PolicyLoss, ValueLoss, gae, segment_starts, segment_sums
from reasonray.training.requests import PpoStep, TrainRequest

# The adapters' names in PEFT, which checkpoints also hold.
ACTOR = "default"
CRITIC = "critic"
REFERENCE = "reference"  # a frozen copy of the policy that PPO began from, if there is a KL penalty


class ActorCritic(Algorithm):
    """Each request is one pass over freshly sampled examples."""

    rate_key = "ppo.learning_rate"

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
        self._copy_actor(CRITIC)
        if settings.kl:
            self._copy_actor(REFERENCE)
        self._add_value_head()
        self._policy_loss = PolicyLoss(settings.clip)
        self._value_loss = ValueLoss()
        self._actor = Gradients(scorer, micro_batch_tokens, self._policy_loss, pulse)
        with self._using(CRITIC):
            self._critic = Gradients(_ValueScorer(scorer), micro_batch_tokens, self._value_loss, pulse)
        self.gradients = [self._actor, self._critic]

    def schedule(self, request: TrainRequest, dataset: Dataset, batch_size: int | None) -> Schedule:
        batch_size = self._settings.batch_size
        return Schedule(batch_size, 1, plan.plan_steps(dataset.groups, batch_size, epochs=1, seed=request.seed))

    def prepare(self, request: TrainRequest, batches: Iterable[list[Example]]) -> None:
        self.estimate_advantages([example for batch in batches for example in batch])

    def learning_rates(self, request: TrainRequest, update: int, updates: int) -> Sequence[float]:
        assert isinstance(request.objective, PpoStep)
        return request.objective.learning_rates

    def compute(self, examples: list[Example]) -> tuple[float, int]:
        """Returns the sum of both models' losses, and the actor's tokens."""
        policy_loss, tokens = self._actor.compute(examples)
        with self._using(CRITIC):
            value_loss, _ = self._critic.compute(examples)
        return policy_loss + value_loss, tokens

    def close(self) -> None:
        del self._model.value_head

    def estimate_advantages(self, examples: list[Example]) -> None:
        """Set the advantages and returns of this worker's examples. All workers must call this together."""
        old_logprobs = _scores(self._actor, examples)
        with self._using(CRITIC):
            old_values = _scores(self._critic, examples)
        reference_logprobs: ByExample = {}
        if self._settings.kl:
            with self._using(REFERENCE):
                reference_logprobs = _scores(self._actor, examples)

        advantages: ByExample = {}
        returns: ByExample = {}
        for example in examples:
            assert isinstance(example, SegmentedExample)
            key = example.example_id
            values = segment_starts(old_values[key], [example])  # [segments]
            rewards = values.new_tensor(example.rewards)
            if self._settings.kl:
                log_ratios = old_logprobs[key] - reference_logprobs[key]
                rewards -= self._settings.kl * segment_sums(log_ratios, [example])
            advantages[key] = values.new_tensor(gae(rewards.tolist(), values.tolist(), self._settings))
            returns[key] = advantages[key] + values

        self._policy_loss.old_logprobs = old_logprobs
        self._policy_loss.advantages = _whiten(advantages, self._model.device)
        self._value_loss.old_values = old_values
        self._value_loss.returns = returns

    def _copy_actor(self, name: str) -> None:
        # Layer by layer: `add_adapter` would look for its targets anew, and take a shared expert's for the routed ones.
        config = copy.deepcopy(self._peft_model.peft_config[ACTOR])
        self._peft_model.peft_config[name] = config
        for layer in list(self._model.modules()):
            if isinstance(layer, peft.tuners.lora.LoraLayer):
                layer.update_layer(name, config.r, config.lora_alpha, config=config)
                layer.lora_A[name] = copy.deepcopy(layer.lora_A[ACTOR])
                layer.lora_B[name] = copy.deepcopy(layer.lora_B[ACTOR])
        self._peft_model.set_adapter(ACTOR)

    def _add_value_head(self) -> None:
        hidden_size = self._model.get_output_embeddings().in_features
        value_head = torch.nn.Linear(hidden_size, 1, device=self._model.device).requires_grad_(False)
        for parameter in value_head.parameters():
            parameter.zero_()
        self._model.value_head = value_head  # as a module of the model, it is in the model's checkpoints

    @contextmanager
    def _using(self, adapter: str) -> Iterator[None]:
        self._peft_model.set_adapter(adapter)  # this also freezes the actor
        self._model.value_head.requires_grad_(adapter == CRITIC)
        yield
        self._model.value_head.requires_grad_(False)
        self._peft_model.set_adapter(ACTOR)


class _ValueScorer(Scorer):
    """Gives the value before each target in place of its log-probability, so `Gradients` can train the critic too."""

    def __init__(self, scorer: Scorer) -> None:
        vars(self).update(vars(scorer))  # the same model, with no second trial

    def logprobs(self, pack: plan.Pack) -> Tensor:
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
