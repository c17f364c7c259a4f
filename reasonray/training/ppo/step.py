"""One step of PPO: a single pass over freshly sampled examples, from the last step's checkpoint to its own."""

from collections.abc import Callable
from functools import partial
from typing import Any

from reasonray.core.errors import RunError
from reasonray.core.records import TrainResult
from reasonray.training import checkpoint, plan
from reasonray.training.checkpoint import Checkpoint
from reasonray.training.dataset import Dataset
from reasonray.training.model import TrainableModel
from reasonray.training.ppo.actor_critic import ActorCritic
from reasonray.training.requests import PpoStep, TrainProgress, TrainRequest
from reasonray.training.worker import Worker


def train_ppo_step(
    worker: Worker,
    request: TrainRequest,
    objective: PpoStep,
    model: TrainableModel,
    dataset: Dataset,
    report: Callable[[TrainProgress], None],
) -> TrainResult:
    """Update the model's adapter in place, and store actor, critic and optimiser as the request's checkpoint."""
    settings = objective.settings
    module = model.scorer.model
    updates = plan.plan_steps(dataset.groups, settings.batch_size, epochs=1, seed=request.seed)
    batches = [dataset.local_batch(update) for update in updates]
    examples = [example for batch in batches for example in batch]

    pulse = partial(worker.pulse, "computing")
    actor_critic = ActorCritic(model.scorer, model.peft_model, settings, request.settings.micro_batch_tokens, pulse)
    actor_critic.score_reference(examples)
    earlier_losses: list[float] = []
    if objective.previous_checkpoint:
        earlier_losses = _restore(worker, objective.previous_checkpoint, module, actor_critic)
    actor_critic.estimate_advantages(examples)

    _train_without_dropout(module)
    if worker.device.type == "cuda":
        actor_critic.actor.choose_checkpointing(dataset.max_length)
    losses = []
    tokens = 0
    for number, batch in enumerate(batches, start=1):
        loss, batch_tokens = actor_critic.update(batch)
        losses.append(loss)
        tokens += batch_tokens
        report(TrainProgress(number, len(batches), loss))
    module.eval()

    worker.pulse("storing")
    if worker.is_main:  # PPO's model is never sharded, so the others take no part
        tensors = checkpoint.gather(module, actor_critic.optimizer, keep=True)
        # The losses of all steps, since their number is AdamW's step count.
        state = Checkpoint(settings.batch_size, earlier_losses + losses, tokens, tensors)
        checkpoint.save(worker.store, request.checkpoint, state)
    actor_critic.drop_critic()
    return TrainResult(
        policy=request.trained_policy,
        examples=dataset.num_rows,
        batch_size=settings.batch_size,
        epochs=1,
        tokens=tokens,
        losses=losses,
        micro_batch_tokens=actor_critic.actor.micro_batch_tokens,
    )


def _restore(worker: Worker, name: str, module: Any, actor_critic: ActorCritic) -> list[float]:
    """Go on from the step before. Returns the losses of all updates so far."""
    worker.pulse("loading")
    saved = checkpoint.load(worker.store, name)
    if saved is None:
        raise RunError(f"{name} is missing, so PPO cannot go on")
    checkpoint.restore(saved, module, actor_critic.optimizer)
    return saved.losses


def _train_without_dropout(model: Any) -> None:
    """Dropout would move ratios away from 1 with no update. Only gradient checkpointing needs training mode."""
    for module in model.modules():
        module.training = hasattr(module, "gradient_checkpointing")
