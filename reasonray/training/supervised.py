"""The optimiser loop of SFT and DPO: epochs over a fixed set of examples, with checkpoints to resume from."""

import math
import time
from collections.abc import Callable
from functools import partial

import torch

from reasonray.core.records import TrainResult
from reasonray.training import checkpoint, plan
from reasonray.training.checkpoint import Checkpoint
from reasonray.training.collective import all_sum
from reasonray.training.dataset import Dataset
from reasonray.training.gradients import Gradients
from reasonray.training.model import TrainableModel
from reasonray.training.objectives import Likelihood, Preference
from reasonray.training.requests import Diverged, Dpo, TrainProgress, TrainRequest
from reasonray.training.worker import Worker

# The default peak learning rates of SFT. DPO's are a tenth of them.
LORA_LEARNING_RATE = 5e-4
FULL_LEARNING_RATE = 1e-5


def train_supervised(
    worker: Worker,
    request: TrainRequest,
    model: TrainableModel,
    dataset: Dataset,
    report: Callable[[TrainProgress], None],
) -> TrainResult:
    """Update the model in place. If the request has a checkpoint, only the steps after it are taken."""
    settings = request.settings
    module = model.scorer.model
    saved = checkpoint.load(worker.store, request.checkpoint)
    batch_size = settings.batch_size or plan.default_batch_size(dataset.num_examples)
    losses: list[float] = []
    tokens = 0
    if saved:
        batch_size = saved.batch_size
        losses = saved.losses
        tokens = saved.tokens
    epochs = settings.epochs or plan.default_epochs(dataset.num_examples, batch_size)
    steps = plan.plan_steps(dataset.groups, batch_size, epochs, request.seed)

    # Before the checkpoint is restored, while the weights are still DPO's reference.
    gradients = _prepare_gradients(worker, request, model, dataset, steps[len(losses) :])
    peak_rate = _peak_learning_rate(request)
    optimizer = torch.optim.AdamW(gradients.parameter_groups, peak_rate, weight_decay=0.0, fused=True)
    if saved:
        checkpoint.restore(saved, module, optimizer)
    del saved  # in full fine-tuning it is three times as large as the model

    module.train()
    if worker.device.type == "cuda":
        gradients.choose_checkpointing(dataset.max_length)
    next_checkpoint_time = time.monotonic() + settings.checkpoint_seconds
    for step in range(len(losses), len(steps)):
        loss, step_tokens = gradients.compute(dataset.local_batch(steps[step]))
        gradient_norm = gradients.clip()
        if not math.isfinite(loss + gradient_norm):
            raise Diverged(f"training diverged at step {step + 1}; use a lower train.learning_rate")
        for group in optimizer.param_groups:
            group["lr"] = peak_rate * _learning_rate_factor(step, len(steps))
        optimizer.step()
        losses.append(loss)
        tokens += step_tokens

        checkpoint_due = _true_on_any_worker(time.monotonic() >= next_checkpoint_time, worker.device)
        if checkpoint_due:
            worker.pulse("storing")
            tensors = checkpoint.gather(module, optimizer, keep=worker.is_main)
            if worker.is_main:
                checkpoint.save(worker.store, request.checkpoint, Checkpoint(batch_size, losses, tokens, tensors))
            next_checkpoint_time = time.monotonic() + settings.checkpoint_seconds
        report(TrainProgress(step + 1, len(steps), loss, saved=checkpoint_due))
    module.eval()
    return TrainResult(
        request.trained_policy, dataset.num_examples, batch_size, epochs, tokens, losses, gradients.micro_batch_tokens
    )


def _prepare_gradients(
    worker: Worker, request: TrainRequest, model: TrainableModel, dataset: Dataset, steps: list[plan.Step]
) -> Gradients:
    """For DPO, this also scores the pairs of these steps with the model as it stands, which is the reference."""
    micro_batch_tokens = request.settings.micro_batch_tokens
    pulse = partial(worker.pulse, "computing")
    if not isinstance(request.objective, Dpo):
        return Gradients(model.scorer, micro_batch_tokens, Likelihood(), pulse)

    preference = Preference(request.objective.beta)
    gradients = Gradients(model.scorer, micro_batch_tokens, preference, pulse)
    for step in steps:
        unscored = [pair for pair in dataset.local_batch(step) if pair.example_id not in preference.reference_margins]
        gradients.score(unscored, preference.set_reference)
    return gradients


def _peak_learning_rate(request: TrainRequest) -> float:
    if request.settings.learning_rate:
        return request.settings.learning_rate
    rate = FULL_LEARNING_RATE if request.settings.full else LORA_LEARNING_RATE
    return rate / 10 if isinstance(request.objective, Dpo) else rate


def _learning_rate_factor(step: int, num_steps: int) -> float:
    """A linear warm-up over the first twentieth of the steps, then a linear decay to a tenth."""
    warm_up = (step + 1) / math.ceil(num_steps / 20)
    decay = 1 - 0.9 * step / num_steps
    return min(warm_up, decay)


def _true_on_any_worker(condition: bool, device: torch.device) -> bool:
    """Workers' clocks differ, and they must all take a checkpoint at the same step."""
    return bool(all_sum(torch.tensor(int(condition), device=device)))
