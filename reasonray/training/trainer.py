"""The optimiser loop of one worker. It knows torch.distributed, and nothing of Ray."""

import math
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import peft
import pyarrow as pa
import pyarrow.compute as pc
import torch
import torch.distributed as dist

from reasonray.core.errors import RunError
from reasonray.core.records import Example, Policy, TrainResult
from reasonray.models.devices import dtype_name
from reasonray.models.find import Weights, load_tokenizer
from reasonray.models.loading import load_model
from reasonray.store.files import Store
from reasonray.training import checkpoint, plan
from reasonray.training.adapters import lora_config
from reasonray.training.fused import fuse_lora
from reasonray.training.gradients import Gradients, all_sum
from reasonray.training.logprobs import Scorer
from reasonray.training.objectives import Preference
from reasonray.training.ppo import ActorCritic
from reasonray.training.probing import make_probe
from reasonray.training.requests import Diverged, Dpo, Phase, PpoStep, TrainProgress, TrainRequest
from reasonray.training.sharding import shard_layers, whole


class Trainer:
    """Serves one order after another, and keeps the frozen base loaded between them."""

    def __init__(self, store: Store, device: torch.device, pulse: Callable[[Phase], None] = lambda _: None) -> None:
        """`pulse` hears of each forward pass, and of each wait that may rightly be long."""
        self._store, self._device, self._pulse = store, device, pulse
        self._rank, self._workers = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        self._frozen: dict[Weights, Scorer] = {}
        self.dtype = ""  # of the last order's base weights

    def preload(self, weights: Weights) -> Scorer:
        if weights not in self._frozen:
            self._frozen = {}  # free the last base first
            self._frozen = {weights: Scorer(load_model(weights, self._device))}
        return self._frozen[weights]

    def train(self, order: TrainRequest, table: pa.Table, report: Callable[[TrainProgress], None]) -> TrainResult:
        """Train on a table of examples, the same on every worker, and store the new weights."""
        self._pulse("loading")
        if isinstance(order.objective, PpoStep):
            return self._reinforce(order, order.objective, table, report)
        settings, saved = order.settings, checkpoint.load(self._store, order.checkpoint)
        groups = plan.group_rows(table["task_id"].to_pylist(), table["example_id"].to_pylist())
        count = sum(map(len, groups))
        batch_size = saved.batch_size if saved else settings.batch_size or plan.default_batch_size(count)
        epochs = settings.epochs or plan.default_epochs(count, batch_size)
        steps = plan.plan_steps(groups, batch_size, epochs, order.seed)
        lengths = _lengths(table)
        share = partial(self._share, table, lengths)

        scorer, model = self._build(order)
        dpo = Preference(order.objective.beta) if isinstance(order.objective, Dpo) else None
        gradients = Gradients(scorer, settings.micro_batch_tokens, dpo, partial(self._pulse, "computing"))
        if dpo:  # before a checkpoint is restored, while the weights are still the reference
            for step in steps[len(saved.losses) if saved else 0 :]:
                gradients.score([pair for pair in share(step) if pair.example_id not in dpo.reference], dpo.remember)
        peak = settings.learning_rate or (1e-5 if settings.full else 5e-4) / (10 if dpo else 1)
        optimizer = torch.optim.AdamW(gradients.groups, peak, weight_decay=0.0, fused=True)
        losses, tokens = checkpoint.restore(saved, scorer.model, optimizer) if saved else ([], 0)
        del saved
        scorer.model.train()
        if self._device.type == "cuda":
            gradients.fit_memory(max(lengths))
        due = time.monotonic() + settings.checkpoint_seconds
        for number in range(len(losses), len(steps)):
            loss, computed = gradients.compute(share(steps[number]))
            if not math.isfinite(loss + gradients.clip(1.0)):
                raise Diverged(f"training diverged at step {number + 1}; use a lower train.learning_rate")
            for group in optimizer.param_groups:
                group["lr"] = peak * schedule(number, len(steps))
            optimizer.step()
            losses.append(loss)
            tokens += computed
            if save := bool(all_sum(torch.tensor(int(time.monotonic() >= due), device=self._device))):
                self._pulse("storing")
                state = checkpoint.gather(scorer.model, optimizer, batch_size, losses, tokens, keep=self._rank == 0)
                if self._rank == 0:
                    checkpoint.save(self._store, order.checkpoint, state)
                due = time.monotonic() + settings.checkpoint_seconds
            report(TrainProgress(number + 1, len(steps), loss, save))
        scorer.model.eval()
        self._pulse("storing")

        self._save(model, scorer, order, _example(table, groups[0][0]))
        if not settings.full:
            model.unload()
        policy = Policy(order.output) if settings.full else Policy(order.start.base, order.output)
        return TrainResult(policy, count, batch_size, epochs, tokens, losses, gradients.budget)

    def _reinforce(
        self, order: TrainRequest, objective: PpoStep, table: pa.Table, report: Callable[[TrainProgress], None]
    ) -> TrainResult:
        """A step always ends in a checkpoint of actor, critic and optimiser, from which the next begins."""
        ppo = objective.settings
        groups = plan.group_rows(table["task_id"].to_pylist(), table["example_id"].to_pylist())
        lengths, steps = _lengths(table), plan.plan_steps(groups, ppo.batch_size, 1, order.seed)
        batches = [self._share(table, lengths, step) for step in steps]
        examples = [example for batch in batches for example in batch]
        scorer, model = self._build(order)
        learner = ActorCritic(scorer, model, ppo, order.settings.micro_batch_tokens, partial(self._pulse, "computing"))
        learner.score_reference(examples)
        losses: list[float] = []
        if objective.previous_checkpoint:
            self._pulse("loading")
            if not (saved := checkpoint.load(self._store, objective.previous_checkpoint)):
                raise RunError(f"{objective.previous_checkpoint} is missing, so PPO cannot go on")
            losses, _ = checkpoint.restore(saved, scorer.model, learner.optimizer)
        learner.estimate(examples)
        for module in scorer.model.modules():  # dropout stays off, or ratios would stray from 1 with no update
            module.training = hasattr(module, "gradient_checkpointing")
        if self._device.type == "cuda":
            learner.actor.fit_memory(max(lengths))
        tokens = 0
        for number, batch in enumerate(batches, 1):
            loss, computed = learner.update(batch)
            losses, tokens = [*losses, loss], tokens + computed
            report(TrainProgress(number, len(batches), loss))
        scorer.model.eval()
        self._pulse("storing")
        if self._rank == 0:
            state = checkpoint.gather(scorer.model, learner.optimizer, ppo.batch_size, losses, tokens, keep=True)
            checkpoint.save(self._store, order.checkpoint, state)
        learner.drop_critic()
        self._save(model, scorer, order, _example(table, groups[0][0]))
        model.unload()
        policy = Policy(order.start.base, order.output)
        return TrainResult(policy, len(table), ppo.batch_size, 1, tokens, losses[-len(batches) :], learner.actor.budget)

    def _share(self, table: pa.Table, lengths: list[int], step: list[plan.Group]) -> list[Example]:
        return [_example(table, row) for group in plan.share(step, lengths, self._rank, self._workers) for row in group]

    def _build(self, order: TrainRequest) -> tuple[Scorer, Any]:
        """The model to run, and the one to save: the same, or PEFT's wrapper of it."""
        settings, sharded = order.settings, order.settings.fsdp and self._workers > 1
        weights = self._base(order)
        if settings.full or sharded:  # either changes the base for good
            self._frozen = {}
            scorer = Scorer(load_model(weights, self._device, master_weights=settings.full, on_host=sharded))
        else:
            scorer = self.preload(weights)
        self.dtype = dtype_name(scorer.model.dtype)
        torch.manual_seed(order.seed)  # every worker draws the same new adapter
        if settings.full:
            model = scorer.model
        elif order.start.adapter:
            model = peft.PeftModel.from_pretrained(
                scorer.model, self._store.fetch(order.start.adapter), is_trainable=True
            )
        else:
            model = peft.get_peft_model(scorer.model, lora_config(settings, weights.revision))
        fuse_lora(scorer.model)
        if sharded:
            shard_layers(scorer.model, self._device, replicate_trainable=not settings.full)
        return scorer, model

    def _base(self, order: TrainRequest) -> Weights:
        return Weights(str(self._store.fetch(order.start.base))) if order.start.base else order.weights

    def _save(self, model: Any, scorer: Scorer, order: TrainRequest, example: Example) -> None:
        # Every worker takes part in gathering weights and in the probe, in case the model is sharded.
        first, full = self._rank == 0, order.settings.full
        weights = {name: whole(tensor, keep=first) for name, tensor in model.state_dict().items()} if full else None
        probe = None if full else make_probe(model, scorer, example)
        if not first:
            return
        with tempfile.TemporaryDirectory() as folder:
            if probe:
                model.save_pretrained(folder, save_embedding_layers=False)
                Path(folder, "README.md").unlink(missing_ok=True)  # a blank model card
                probe.write(Path(folder))
            else:
                model.save_pretrained(folder, state_dict=weights)
                load_tokenizer(self._base(order)).save_pretrained(folder)
            self._store.put_folder(Path(folder), order.output)


def schedule(step: int, steps: int) -> float:
    """A linear rise over the first twentieth, then a linear fall to a tenth."""
    return min((step + 1) / math.ceil(steps / 20), 1 - 0.9 * step / steps)


def _lengths(table: pa.Table) -> list[int]:
    rejected = pc.list_value_length(table["rejected_ids"]).fill_null(0)
    return pc.add(pc.list_value_length(table["input_ids"]), rejected).to_pylist()


def _example(table: pa.Table, row: int) -> Example:
    return Example(**table.slice(row, 1).to_pylist()[0])
