"""The one optimiser loop, and the state that it keeps from one request of a series to the next."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from reasonray.core.errors import DamagedFile
from reasonray.core.records import TrainResult
from reasonray.store import tables
from reasonray.training import checkpoint
from reasonray.training.algorithms import Algorithm, GroupRl, Supervised
from reasonray.training.checkpoint import Checkpoint
from reasonray.training.collective import all_sum
from reasonray.training.dataset import Dataset
from reasonray.training.model import TrainableModel
from reasonray.training.ppo.actor_critic import ActorCritic
from reasonray.training.requests import Diverged, GrpoStep, PpoStep, TrainProgress, TrainRequest
from reasonray.training.worker import Worker

Report = Callable[[TrainProgress], None]


class Learner:
    """A model with its objective and its optimiser. All workers call each method together."""

    def __init__(self, worker: Worker, request: TrainRequest, model: TrainableModel) -> None:
        """`model` holds the request's `start`."""
        self.model = model
        self._worker = worker
        self._module = model.scorer.model
        self._start = request.start
        self._checkpoint = request.checkpoint
        self._algorithm = _algorithm_for(request, model, partial(worker.pulse, "computing"))
        self._groups_by_model = [gradients.parameter_groups for gradients in self._algorithm.gradients]
        every_group = [group for groups in self._groups_by_model for group in groups]
        self._optimizer = torch.optim.AdamW(every_group, weight_decay=0.0, fused=True)
        self._state = Checkpoint()  # without tensors
        self._longest_example = 0
        self._saved_at = time.monotonic()

    def continues_with(self, request: TrainRequest) -> bool:
        """Whether the request is the next step of the series that this learner is in."""
        is_same_series = (request.checkpoint, request.start) == (self._checkpoint, self._start)
        return is_same_series and request.step is not None and request.step.after == self._state.step

    def learn(self, request: TrainRequest, dataset: Dataset, report: Report) -> TrainResult:
        """Update the model in place. What a checkpoint holds is not done again."""
        step = request.step
        if step is None:
            return self._optimise(request, dataset, report, resumes=True)

        if not self._state.step:
            self._catch_up(request)
        if self._state.step == step.number:  # the checkpoint was stored, and the result was lost
            return replace(self._result(request, dataset, epochs=1), saved=True)
        result = self._optimise(request, dataset, report)
        saved = self._save_if(step.ends_round or self._is_checkpoint_due(request))
        return replace(result, saved=saved)

    def close(self) -> None:
        self._algorithm.close()

    def _catch_up(self, request: TrainRequest) -> None:
        """Restore a series' checkpoint, and repeat the updates since from their stored examples."""
        assert request.step
        store = self._worker.store
        if saved := checkpoint.load(store, self._checkpoint):
            self._restore(saved)
        for earlier in request.step.unsaved:
            assert earlier.step
            if earlier.step.after == self._state.step:
                self._worker.pulse("loading")
                dataset = Dataset(tables.read_examples(store, earlier.files), self._worker)
                self._optimise(replace(earlier, settings=request.settings), dataset, lambda progress: None)
        if self._state.step not in (request.step.after, request.step.number):
            raise DamagedFile(
                f"{store.location(self._checkpoint)} does not lead to step {request.step.number}; "
                "delete it, and the updates are made again from their stored examples"
            )

    def _optimise(self, request: TrainRequest, dataset: Dataset, report: Report, resumes: bool = False) -> TrainResult:
        """A request's updates. One that `resumes` is a stage of its own, with checkpoints between its updates."""
        algorithm = self._algorithm
        saved = checkpoint.load(self._worker.store, self._checkpoint) if resumes else None
        schedule = algorithm.schedule(request, dataset, saved.batch_size if saved else None)
        done = len(saved.losses) if saved else 0
        algorithm.prepare(request, map(dataset.local_batch, schedule.updates[done:]))
        if saved:
            self._restore(saved)
        else:
            step = request.step.number if request.step else 0
            self._state = Checkpoint(schedule.batch_size, step=step, earlier_updates=self._state.updates)
        del saved  # in full fine-tuning it is three times as large as the model

        self._begin_training(dataset.max_length)
        total = len(schedule.updates)
        for update in range(done, total):
            batch = dataset.local_batch(schedule.updates[update])
            loss, tokens = algorithm.compute(batch)
            gradient_norms = [gradients.clip() for gradients in algorithm.gradients]
            if not math.isfinite(loss + sum(gradient_norms)):
                number = self._state.step or update + 1
                raise Diverged(f"training diverged at step {number}; use a lower {algorithm.rate_key}")
            rates = algorithm.learning_rates(request, update, total)
            for groups, rate in zip(self._groups_by_model, rates, strict=True):
                for group in groups:
                    group["lr"] = rate
            self._optimizer.step()
            self._state.losses.append(loss)
            self._state.tokens += tokens
            is_saved = resumes and self._save_if(self._is_checkpoint_due(request))
            report(TrainProgress(update + 1, total, loss, is_saved))
        self._module.eval()
        self._state.ratios = algorithm.ratios()
        return self._result(request, dataset, schedule.epochs)

    def _result(self, request: TrainRequest, dataset: Dataset, epochs: int) -> TrainResult:
        state = self._state
        return TrainResult(
            policy=request.trained_policy,
            examples=dataset.num_examples,
            batch_size=state.batch_size,
            epochs=epochs,
            tokens=state.tokens,
            losses=state.losses,
            micro_batch_tokens=self._algorithm.gradients[0].micro_batch_tokens,
            ratios=state.ratios,
        )

    def _begin_training(self, longest_example: int) -> None:
        if self._algorithm.uses_dropout:
            self._module.train()
        else:
            _train_without_dropout(self._module)
        if self._worker.device.type == "cuda" and longest_example > self._longest_example:
            self._longest_example = longest_example
            self._algorithm.gradients[0].choose_checkpointing(longest_example)

    def _restore(self, saved: Checkpoint) -> None:
        checkpoint.restore(saved, self._module, self._optimizer)
        self._state = replace(saved, tensors={})

    def _is_checkpoint_due(self, request: TrainRequest) -> bool:
        return time.monotonic() - self._saved_at >= request.settings.checkpoint_seconds

    def _save_if(self, due: bool) -> bool:
        """Workers' clocks differ, so all take a checkpoint when it is due on any. Returns whether they did."""
        worker = self._worker
        if not all_sum(torch.tensor(int(due), device=worker.device)):
            return False
        worker.pulse("storing")
        tensors = checkpoint.gather(self._module, self._optimizer, keep=worker.is_main)
        if worker.is_main:
            checkpoint.save(worker.store, self._checkpoint, replace(self._state, tensors=tensors))
        self._saved_at = time.monotonic()
        return True


def _algorithm_for(request: TrainRequest, model: TrainableModel, pulse: Callable[[], None]) -> Algorithm:
    match request.objective:
        case PpoStep(settings):
            return ActorCritic(model.scorer, model.peft_model, settings, request.settings.micro_batch_tokens, pulse)
        case GrpoStep():
            return GroupRl(request, model.scorer, pulse)
        case _:
            return Supervised(request, model.scorer, pulse)


def _train_without_dropout(model: Any) -> None:
    """Only gradient checkpointing needs training mode."""
    for module in model.modules():
        module.training = hasattr(module, "gradient_checkpointing")
