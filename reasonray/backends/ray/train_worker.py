"""What runs inside Ray Train's workers: the trainer, serving the requests that come through the mailbox."""

import socket
import time
from dataclasses import asdict, dataclass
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

from reasonray.backends import gpus, trainer_memory
from reasonray.backends.ray.actors import KEEP_MEMORY, assigned_gpu_ids, share_cores
from reasonray.backends.ray.nodes import bundle
from reasonray.backends.ray.train_messages import GroupSpec, Heartbeat, WorkerStarted
from reasonray.core.errors import RunError, UserError
from reasonray.driver.observations import Gpu, WorkerReport
from reasonray.store import tables
from reasonray.training.collective import all_sum, join
from reasonray.training.requests import PassTooLarge, Phase, TrainProgress

HEARTBEAT_SECONDS = 2  # between two heartbeats of one phase, at least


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


def torch_trainer(name: str, spec: GroupSpec, mailbox: Any, storage: str) -> Any:
    plan = spec.plan
    return TorchTrainer(
        _work,
        train_loop_config={"spec": spec, "mailbox": mailbox},
        torch_config=_Config(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=plan.max_replicas,
            use_gpu=bool(plan.gpus),
            resources_per_worker={"CPU": 0, **bundle(plan, plan.gpus)} if plan.gpus else {"CPU": spec.cpus},
        ),
        run_config=ray.train.RunConfig(
            name=name,
            storage_path=storage,
            worker_runtime_env=None if plan.gpus else KEEP_MEMORY,
            # Workers that Ray Train restarted would wait for a request that is gone, so `Training` starts a new
            # group instead. It also resizes one that cannot be placed, if fewer workers would do.
            failure_config=ray.train.FailureConfig(
                max_preemption_failures=0, controller_failure_limit=1 if plan.max_replicas > plan.min_replicas else -1
            ),
        ),
    )


def _work(config: dict[str, Any]) -> None:
    mailbox = config["mailbox"]
    context = ray.get_runtime_context()
    ray.get(mailbox.post_event.remote(WorkerStarted(context.get_node_id(), context.current_actor)))
    try:
        _Worker(config["spec"], mailbox).serve()
    except (UserError, RunError, PassTooLarge) as error:  # Ray Train would hide these inside its own
        ray.get(mailbox.post_event.remote(error))
        raise


class _Worker:
    def __init__(self, spec: GroupSpec, mailbox: Any) -> None:
        from reasonray.models.devices import pick_device

        context = ray.train.get_context()
        self._spec = spec
        self._mailbox = mailbox
        self._rank = context.get_world_rank()
        self._workers = context.get_world_size()
        self._store = spec.shared.verify()
        self._last_phase: Phase | None = None
        self._last_heartbeat = 0.0
        self._driver = gpus.check_driver() if spec.plan.gpus else ""
        self._gpu: Gpu | None = gpus.wait_until_free(assigned_gpu_ids()) if spec.follows_engines else None
        self._device = pick_device(spec.plan.gpus)
        share_cores(context.get_local_world_size())
        self._all_reduce_seconds = None
        if self._workers > 1:
            if self._device.type != "cuda":  # MPS has no collectives
                self._device = torch.device("cpu")
            self._all_reduce_seconds = self._join()
        self._free_bytes = trainer_memory.free_gpu_bytes(self._device)

    def serve(self) -> None:
        from reasonray.training.trainer import Trainer

        trainer = Trainer(self._store, self._device, self._heartbeat)
        if self._spec.preload:
            trainer.preload(self._spec.preload)
        while message := ray.get(self._mailbox.next_request.remote(self._rank)):
            request, blocks = message
            if blocks is None:
                self._heartbeat("loading")
                table = tables.read_examples(self._store, request.files)
            else:
                table = pa.concat_tables([block for block in ray.get(blocks) if len(block)])
            shape = self._spec.shapes.get(request.weights)
            request = trainer_memory.sized_to_gpu(request, shape, self._workers, self._free_bytes)
            result = trainer.train(request, table, self._post_progress)
            self._post(self._report(trainer.dtype))
            all_sum(torch.zeros(1, device=self._device)).item()  # so that every report comes before the result
            if self._rank == 0:
                self._post(result)
            if not request.step:  # a report waits for Ray Train's next poll, which would set a series' pace
                ray.train.report({"loss": result.losses[-1], "examples": result.examples, **asdict(result.policy)})
            del message, blocks, table  # or the dataset would stay in memory until the next request
        if dist.is_initialized():
            dist.destroy_process_group()

    def _report(self, dtype: str) -> WorkerReport:
        return WorkerReport(
            device=self._device.type,
            dtype=dtype,
            peak_bytes=trainer_memory.peak_bytes(self._device),
            gpu=self._gpu,
            driver=self._driver,
            all_reduce_seconds=self._all_reduce_seconds,
        )

    def _post(self, event: Any) -> None:
        ray.get(self._mailbox.post_event.remote(event))

    def _post_progress(self, progress: TrainProgress) -> None:
        if self._rank == 0:
            self._post(progress)

    def _heartbeat(self, phase: Phase) -> None:
        if phase != self._last_phase or time.monotonic() - self._last_heartbeat > HEARTBEAT_SECONDS:
            self._last_phase = phase
            self._last_heartbeat = time.monotonic()
            self._post(Heartbeat(self._rank, phase))

    def _join(self) -> float:
        """Form the process group, and return the seconds that its first all-reduce took."""
        listener = None
        if self._rank == 0:
            host = ray.util.get_node_ip_address()
            listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        address = broadcast_from_rank_zero(listener.getsockname()[:2] if listener else None)
        # The others wait in a collective while one downloads weights, stores a checkpoint or sits out an outage.
        # The driver notices a hang much sooner.
        timeout = timedelta(minutes=30, seconds=self._store.patience)
        return join(address, listener, self._rank, self._workers, self._device, timeout)
