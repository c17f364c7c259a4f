"""The trainer of one worker: it finds each request a learner, and stores what that has learned.

It knows torch.distributed, and nothing of Ray.
"""

from collections.abc import Callable

import pyarrow as pa
import torch
import torch.distributed as dist

from reasonray.core.records import TrainResult
from reasonray.models.find import Weights
from reasonray.models.loading import precision
from reasonray.store.files import Store
from reasonray.training.dataset import Dataset
from reasonray.training.learner import Learner
from reasonray.training.model import ModelBuilder, save_model
from reasonray.training.requests import Phase, TrainProgress, TrainRequest
from reasonray.training.worker import Worker


class Trainer:
    """Serves one request after another, and keeps the frozen base between them, or in a series the whole learner."""

    def __init__(self, store: Store, device: torch.device, pulse: Callable[[Phase], None] = lambda _: None) -> None:
        """Several workers must join their process group first. `pulse` hears what this one is doing."""
        rank = dist.get_rank() if dist.is_initialized() else 0
        world_size = dist.get_world_size() if dist.is_initialized() else 1
        self._worker = Worker(store, device, pulse, rank, world_size)
        self._builder = ModelBuilder(self._worker)
        self._waiting: Learner | None = None  # for the next step of its series
        self.dtype = ""  # of the last request's base weights

    def preload(self, weights: Weights) -> None:
        """Load a base model ahead of the first request that needs it."""
        self._builder.frozen_base(weights)

    def train(self, request: TrainRequest, table: pa.Table, report: Callable[[TrainProgress], None]) -> TrainResult:
        """Train on a table of examples, and store the new weights. All workers call this with the same table."""
        worker = self._worker
        worker.pulse("loading")
        dataset = Dataset(table, worker)
        learner = self._learner_for(request)
        self.dtype = precision(learner.model.scorer.model)
        result = learner.learn(request, dataset, report)

        worker.pulse("storing")
        save_model(worker, request, learner.model, dataset.first_example())
        if request.step:
            self._waiting = learner
        else:
            self._release(learner)
        return result

    def _learner_for(self, request: TrainRequest) -> Learner:
        learner = self._waiting
        self._waiting = None  # so that a request that fails halfway leaves no learner behind
        if learner and learner.continues_with(request):
            return learner
        if learner:
            self._release(learner)
            del learner  # its memory is needed for the next one
        return Learner(self._worker, request, self._builder.build(request))

    def _release(self, learner: Learner) -> None:
        learner.close()
        self._builder.release(learner.model)
