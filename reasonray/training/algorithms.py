"""What differs between objectives in the learner's one loop: how examples fall into updates, and the loss of one."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from reasonray.core.records import Example, Ratios
from reasonray.training import plan
from reasonray.training.dataset import Dataset
from reasonray.training.gradients import Gradients
from reasonray.training.logprobs import Scorer
from reasonray.training.objectives import Likelihood, PolicyGradient, Preference
from reasonray.training.requests import Dpo, GrpoStep, TrainRequest

# The default peak learning rates of SFT. DPO's are a tenth of them.
LORA_LEARNING_RATE = 5e-4
FULL_LEARNING_RATE = 1e-5


@dataclass(frozen=True)
class Schedule:
    batch_size: int
    epochs: int
    updates: list[plan.Step]


class Algorithm(ABC):
    """For each request, the learner calls `schedule` and `prepare`, and then `compute` for each update."""

    gradients: Sequence[Gradients]  # of each model that it trains, the policy's first
    rate_key: str  # where the job sets the learning rate
    uses_dropout = False  # it would move a probability ratio away from 1 with no update

    @abstractmethod
    def schedule(self, request: TrainRequest, dataset: Dataset, batch_size: int | None) -> Schedule:
        """`batch_size` is that of a checkpoint, if the request goes on from one."""

    @abstractmethod
    def prepare(self, request: TrainRequest, batches: Iterable[list[Example]]) -> None:
        """Whatever needs the weights from before the request's first update. `batches` are this worker's."""

    @abstractmethod
    def learning_rates(self, request: TrainRequest, update: int, updates: int) -> Sequence[float]:
        """One for each of `gradients`. Updates count from 0."""

    def compute(self, examples: list[Example]) -> tuple[float, int]:
        """Set one update's gradients, given this worker's examples. Returns its loss and tokens over all workers."""
        return self.gradients[0].compute(examples)

    def ratios(self) -> Ratios | None:
        """How the trainer's probabilities stood to the sampler's in the last request, if the loss compares them."""
        return None

    def close(self) -> None:  # noqa: B027
        """Take off the model whatever the algorithm has put on it, besides adapters."""


class Supervised(Algorithm):
    """SFT and DPO: epochs over a fixed set of examples."""

    rate_key = "train.learning_rate"
    uses_dropout = True

    def __init__(self, request: TrainRequest, scorer: Scorer, pulse: Callable[[], None]) -> None:
        self._preference = Preference(request.objective.beta) if isinstance(request.objective, Dpo) else None
        objective = self._preference or Likelihood()
        self.gradients = [Gradients(scorer, request.settings.micro_batch_tokens, objective, pulse)]

    def schedule(self, request: TrainRequest, dataset: Dataset, batch_size: int | None) -> Schedule:
        settings = request.settings
        batch_size = batch_size or settings.batch_size or plan.default_batch_size(dataset.num_examples)
        epochs = settings.epochs or plan.default_epochs(dataset.num_examples, batch_size, request.wanted_steps)
        return Schedule(batch_size, epochs, plan.plan_steps(dataset.groups, batch_size, epochs, request.seed))

    def prepare(self, request: TrainRequest, batches: Iterable[list[Example]]) -> None:
        """For DPO, score the pairs with the model as it stands, which is the reference."""
        if not self._preference:
            return
        for batch in batches:
            unscored = [pair for pair in batch if pair.example_id not in self._preference.reference_margins]
            self.gradients[0].score(unscored, self._preference.set_reference)

    def learning_rates(self, request: TrainRequest, update: int, updates: int) -> Sequence[float]:
        """A linear warm-up over the first twentieth of the updates, then a linear decay to a tenth."""
        warm_up = (update + 1) / math.ceil(updates / 20)
        decay = 1 - 0.9 * update / updates
        return [self._peak_rate(request) * min(warm_up, decay)]

    def _peak_rate(self, request: TrainRequest) -> float:
        if request.settings.learning_rate:
            return request.settings.learning_rate
        rate = FULL_LEARNING_RATE if request.settings.full else LORA_LEARNING_RATE
        return rate / 10 if self._preference else rate


class GroupRl(Algorithm):
    """One update for each batch of groups, at a constant learning rate."""

    rate_key = "grpo.learning_rate"

    def __init__(self, request: TrainRequest, scorer: Scorer, pulse: Callable[[], None]) -> None:
        self._objective = PolicyGradient()
        self._device = scorer.model.device
        self._sampled_tokens = 0
        self.gradients = [Gradients(scorer, request.settings.micro_batch_tokens, self._objective, pulse)]

    def schedule(self, request: TrainRequest, dataset: Dataset, batch_size: int | None) -> Schedule:
        return Schedule(dataset.num_examples, 1, [dataset.groups])

    def prepare(self, request: TrainRequest, batches: Iterable[list[Example]]) -> None:
        assert isinstance(request.objective, GrpoStep)
        self._sampled_tokens = request.objective.sampled_tokens
        self._objective.log_ratios.clear()

    def learning_rates(self, request: TrainRequest, update: int, updates: int) -> Sequence[float]:
        assert isinstance(request.objective, GrpoStep)
        return request.objective.learning_rates

    def compute(self, examples: list[Example]) -> tuple[float, int]:
        return self.gradients[0].compute(examples, self._sampled_tokens)

    def ratios(self) -> Ratios:
        return self._objective.ratios(self._device)
