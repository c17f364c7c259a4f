"""A local run's trainer. It works in a thread, so that the event loop can show progress and hear a signal."""

import asyncio
import logging
import threading
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from reasonray.backends import gpus, trainer_memory
from reasonray.backends.faults import Failed, give_up
from reasonray.backends.local.memory import release_memory
from reasonray.backends.local.plan import LocalPlan
from reasonray.backends.threads import in_background
from reasonray.core.errors import RunError, UserError
from reasonray.core.records import TrainResult
from reasonray.driver.observations import Gpu, WorkerReport
from reasonray.driver.prepare import Prepared
from reasonray.models.find import Weights
from reasonray.store import tables
from reasonray.store.files import Store
from reasonray.training.requests import Phase, TrainProgress, TrainRequest

if TYPE_CHECKING:
    from reasonray.training.trainer import Trainer

log = logging.getLogger(__name__)

STOP_SECONDS = 5  # to wait for the forward pass that is running when the run is stopped


class _Stopped(BaseException):
    """Unwinds the trainer's thread. Not an Exception, which the trainer might take for a fault of its own."""


class Training:
    """Nothing is imported or loaded before the first request."""

    def __init__(self, prepared: Prepared, plan: LocalPlan, store: Store) -> None:
        self.reports: list[WorkerReport] = []  # after the last request
        self._plan = plan
        self._store = store
        self._shapes = prepared.shapes
        self._micro_batch_tokens: dict[Weights, int] = {}  # what each model last trained with, perhaps after halving
        self._trainer: Trainer | None = None  # it keeps the frozen base between requests
        self._stopping = threading.Event()

    async def train(self, request: TrainRequest, report: Callable[[TrainProgress], None]) -> TrainResult:
        loop = asyncio.get_running_loop()

        def on_step(progress: TrainProgress) -> None:
            self._raise_if_stopping("computing")
            loop.call_soon_threadsafe(report, progress)

        work = asyncio.wrap_future(in_background(partial(self._train, request, on_step)))
        try:
            return await asyncio.shield(work)
        except asyncio.CancelledError:
            self._stopping.set()
            await asyncio.wait([work], timeout=STOP_SECONDS)
            work.cancel()
            raise
        except (UserError, RunError):
            raise
        except Exception as error:  # in one process there is no lost worker, so a retry would fail in the same way
            log.exception("training failed")
            raise give_up("training", Failed("exception", error), "train.micro_batch_tokens") from error

    def unload(self) -> None:
        if self._trainer:
            self._trainer = None
            release_memory()

    def _train(self, request: TrainRequest, on_step: Callable[[TrainProgress], None]) -> TrainResult:
        trainer = self._trainer or self._new_trainer()
        self._trainer = trainer
        if tokens := self._micro_batch_tokens.get(request.weights):
            request = trainer_memory.with_micro_batch(request, tokens)
        request = trainer_memory.sized_to_gpu(request, self._shapes.get(request.weights), 1, self._free_bytes)
        result = trainer.train(request, tables.read_examples(self._store, request.files), on_step)
        self._micro_batch_tokens[request.weights] = result.micro_batch_tokens
        peak_bytes = trainer_memory.peak_bytes(self._device)
        self.reports = [WorkerReport(self._device.type, trainer.dtype, peak_bytes, self._gpu_as_found, self._driver)]
        return result

    def _new_trainer(self) -> "Trainer":
        from reasonray.models.devices import pick_device
        from reasonray.training.trainer import Trainer

        plan = self._plan.resources
        self._driver = gpus.check_driver() if plan.trainer.gpus else ""
        self._gpu_as_found: Gpu | None = None
        if plan.take_turns:
            release_memory()  # of engines that were stopped
            self._gpu_as_found = gpus.wait_until_free(self._plan.gpu_ids)
        self._device = pick_device(plan.trainer.gpus)
        self._free_bytes = trainer_memory.free_gpu_bytes(self._device)
        return Trainer(self._store, self._device, self._raise_if_stopping)

    def _raise_if_stopping(self, phase: Phase) -> None:
        if self._stopping.is_set():
            raise _Stopped
