"""What runs inside Ray Train's workers."""

import resource
import socket
import sys
import time
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from typing import Any

import pyarrow as pa
import ray
import ray.train
import torch
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.collective import broadcast_from_rank_zero
from ray.train.torch import TorchConfig, TorchTrainer

from reasonray.backends.ray import gpus
from reasonray.backends.ray.actors import KEEP_MEMORY, share_cores
from reasonray.backends.ray.fit import Arrival, FitSpec, Pulse
from reasonray.backends.ray.nodes import bundle
from reasonray.core.errors import RunError, UserError
from reasonray.driver.observations import Gpu, WorkerReport
from reasonray.models import memory
from reasonray.training.collective import all_sum, join
from reasonray.training.requests import PassTooLarge, Phase, TrainProgress, TrainRequest

PULSE_SECONDS = 2  # between two pulses of one phase, at least


class _Backend(Backend):
    share_cuda_visible_devices = True


@dataclass
class _Config(TorchConfig):
    """Leaves the process group to `_join`.

    Ray Train's own listens on every interface, and picks NCCL for GPUs that may be only logical.
    """

    @property
    def backend_cls(self) -> type[Backend]:
        return _Backend


def torch_trainer(name: str, spec: FitSpec, mailbox: Any, storage: str) -> Any:
    need = spec.need
    return TorchTrainer(
        _work,
        train_loop_config={"spec": spec, "mailbox": mailbox},
        torch_config=_Config(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=need.most,
            use_gpu=bool(need.gpus),
            resources_per_worker={"CPU": 0, **bundle(need, need.gpus)} if need.gpus else {"CPU": spec.cpus},
        ),
        run_config=ray.train.RunConfig(
            name=name,
            storage_path=storage,
            worker_runtime_env=None if need.gpus else KEEP_MEMORY,
            # Workers that Ray Train restarted would wait for an order that is gone, so `Training` starts a new
            # fit instead. It also resizes one that cannot be placed, if fewer workers would do.
            failure_config=ray.train.FailureConfig(
                max_preemption_failures=0, controller_failure_limit=1 if need.most > need.least else -1
            ),
        ),
    )


def _work(config: dict[str, Any]) -> None:
    mailbox, context = config["mailbox"], ray.get_runtime_context()
    ray.get(mailbox.tell.remote(Arrival(context.get_node_id(), context.current_actor)))
    try:
        _Worker(config["spec"], mailbox).serve()
    except (UserError, RunError, PassTooLarge) as error:  # Ray Train would hide these inside its own
        ray.get(mailbox.tell.remote(error))
        raise


class _Worker:
    def __init__(self, spec: FitSpec, mailbox: Any) -> None:
        from reasonray.models.devices import pick_device

        context = ray.train.get_context()
        self._spec = spec
        self._mailbox = mailbox
        self._rank = context.get_world_rank()
        self._workers = context.get_world_size()
        self._store = spec.shared.verify()
        self._last_pulse: tuple[Phase | None, float] = (None, 0)
        self._driver = gpus.check_driver() if spec.need.gpus else ""
        self._gpu: Gpu | None = gpus.take_over(gpus.own_ids()) if spec.follows_engines else None
        self._device = pick_device(spec.need.gpus)
        share_cores(context.get_local_world_size())
        self._all_reduce_seconds = None
        if self._workers > 1:
            if self._device.type != "cuda":  # MPS has no collectives
                self._device = torch.device("cpu")
            self._all_reduce_seconds = self._join()
        self._room = torch.cuda.mem_get_info(self._device)[0] if self._device.type == "cuda" else None

    def serve(self) -> None:
        from reasonray.training.trainer import Trainer

        trainer = Trainer(self._store, self._device, self._pulse)
        if self._spec.preload:
            trainer.preload(self._spec.preload)
        while message := ray.get(self._mailbox.next_order.remote(self._rank)):
            order, blocks = message
            table = pa.concat_tables([block for block in ray.get(blocks) if len(block)])
            result = trainer.train(self._sized(order), table, self._progress)
            self._tell(self._report(trainer.dtype))
            all_sum(torch.zeros(1, device=self._device)).item()  # so that every report comes before the result
            if self._rank == 0:
                self._tell(result)
            ray.train.report({"loss": result.losses[-1], "examples": result.examples, **asdict(result.policy)})
            del message, blocks, table  # or the dataset would stay in memory until the next order
        if dist.is_initialized():
            dist.destroy_process_group()

    def _sized(self, order: TrainRequest) -> TrainRequest:
        """Without a setting, forward passes are as large as this GPU allows."""
        shape, settings = self._spec.shapes.get(order.weights), order.settings
        if settings.micro_batch_tokens or not (shape and self._room):
            return order
        tokens = memory.largest_micro_batch(shape, settings, self._workers, self._room)
        return replace(order, settings=settings.model_copy(update={"micro_batch_tokens": tokens}))

    def _report(self, dtype: str) -> WorkerReport:
        if self._device.type == "cuda":
            peak = torch.cuda.max_memory_reserved(self._device)
        else:
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return WorkerReport(
            device=self._device.type,
            dtype=dtype,
            peak_bytes=peak,
            gpu=self._gpu,
            driver=self._driver,
            all_reduce_seconds=self._all_reduce_seconds,
        )

    def _tell(self, event: Any) -> None:
        ray.get(self._mailbox.tell.remote(event))

    def _progress(self, progress: TrainProgress) -> None:
        if self._rank == 0:
            self._tell(progress)

    def _pulse(self, phase: Phase) -> None:
        last_phase, last_time = self._last_pulse
        if phase != last_phase or time.monotonic() - last_time > PULSE_SECONDS:
            self._last_pulse = (phase, time.monotonic())
            self._tell(Pulse(self._rank, phase))

    def _join(self) -> float:
        listener = None
        if self._rank == 0:
            host = ray.util.get_node_ip_address()
            listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        address = broadcast_from_rank_zero(listener and listener.getsockname()[:2])
        # The others wait in a collective while one downloads weights, stores a checkpoint or sits out an outage.
        # The driver notices a hang much sooner.
        timeout = timedelta(minutes=30, seconds=self._store.patience)
        return join(address, listener, self._rank, self._workers, self._device, timeout)
