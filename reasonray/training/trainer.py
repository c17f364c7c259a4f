"""The trainer of one worker: it builds the model, runs the request's objective, and stores the result.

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
from reasonray.training.model import ModelBuilder, save_model
from reasonray.training.ppo.step import train_ppo_step
from reasonray.training.requests import Phase, PpoStep, TrainProgress, TrainRequest
from reasonray.training.supervised import train_supervised
from reasonray.training.worker import Worker


class Trainer:
    """Serves one request after another, and keeps the frozen base model loaded between them."""

    def __init__(self, store: Store, device: torch.device, pulse: Callable[[Phase], None] = lambda _: None) -> None:
        """Several workers must join their process group first. `pulse` hears what this one is doing."""
        rank = dist.get_rank() if dist.is_initialized() else 0
        world_size = dist.get_world_size() if dist.is_initialized() else 1
        self._worker = Worker(store, device, pulse, rank, world_size)
        self._builder = ModelBuilder(self._worker)
        self.dtype = ""  # of the last request's base weights

    def preload(self, weights: Weights) -> None:
        """Load a base model ahead of the first request that needs it."""
        self._builder.frozen_base(weights)

    def train(self, request: TrainRequest, table: pa.Table, report: Callable[[TrainProgress], None]) -> TrainResult:
        """Train on a table of examples, and store the new weights. All workers call this with the same table."""
        worker = self._worker
        worker.pulse("loading")
        dataset = Dataset(table, worker)
        model = self._builder.build(request)
        self.dtype = precision(model.scorer.model)

        if isinstance(request.objective, PpoStep):
            result = train_ppo_step(worker, request, request.objective, model, dataset, report)
        else:
            result = train_supervised(worker, request, model, dataset, report)

        worker.pulse("storing")
        save_model(worker, request, model, dataset.first_example())
        self._builder.release(model)
        return result
