"""What runs inside Ray Train's workers."""

import socket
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

from reasonray.cluster.actors import KEEP_MEMORY, share_cores
from reasonray.cluster.fit import FitSpec
from reasonray.cluster.nodes import bundle
from reasonray.errors import RunError, UserError
from reasonray.store.files import SCRATCH
from reasonray.training.orders import TrainProgress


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


def torch_trainer(name: str, spec: FitSpec, mailbox: Any) -> Any:
    store, need = spec.shared.store, spec.need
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
            storage_filesystem=store.fs,
            storage_path=store.path(SCRATCH),
            worker_runtime_env=None if need.gpus else KEEP_MEMORY,
            # Workers that Ray Train restarted would wait for an order that is gone, so `Training` starts a new
            # fit instead. It also resizes one that cannot be placed, if fewer workers would do.
            failure_config=ray.train.FailureConfig(
                max_preemption_failures=0, controller_failure_limit=1 if need.most > need.least else -1
            ),
        ),
    )


def _work(config: dict[str, Any]) -> None:
    mailbox = config["mailbox"]
    ray.get(mailbox.tell.remote(ray.get_runtime_context().get_node_id()))
    try:
        _serve(config["spec"], mailbox)
    except (UserError, RunError) as error:  # Ray Train would hide these inside its own
        ray.get(mailbox.tell.remote(error))
        raise


def _serve(spec: FitSpec, mailbox: Any) -> None:
    from reasonray.modeling import pick_device
    from reasonray.training.trainer import Trainer

    store, context = spec.shared.verify(), ray.train.get_context()
    rank, device = context.get_world_rank(), pick_device(spec.need.gpus)
    share_cores(context.get_local_world_size())
    if context.get_world_size() > 1:
        device = device if device.type == "cuda" else torch.device("cpu")  # MPS has no collectives
        # The others wait in a collective while one downloads weights, stores a checkpoint or sits out an outage.
        _join(rank, context.get_world_size(), device, timedelta(minutes=30, seconds=store.patience))
    trainer = Trainer(store, device)
    if spec.preload:
        trainer.preload(spec.preload)

    def report(progress: TrainProgress) -> None:
        if rank == 0:
            ray.get(mailbox.tell.remote(progress))

    while message := ray.get(mailbox.next_order.remote(rank)):
        order, blocks = message
        result = trainer.train(order, pa.concat_tables([block for block in ray.get(blocks) if len(block)]), report)
        if rank == 0:
            ray.get(mailbox.tell.remote(result))
        ray.train.report({"loss": result.losses[-1], "examples": result.examples, **asdict(result.policy)})
        del message, blocks  # or the dataset would stay in memory until the next order
    if dist.is_initialized():
        dist.destroy_process_group()


def _join(rank: int, workers: int, device: torch.device, timeout: timedelta) -> None:
    if rank == 0:
        host = ray.util.get_node_ip_address()
        listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        port = listener.getsockname()[1]
        store = dist.TCPStore(
            host, port, workers, True, timeout, wait_for_workers=False, master_listen_fd=listener.detach()
        )
        broadcast_from_rank_zero((host, port))
    else:
        host, port = broadcast_from_rank_zero(None)
        store = dist.TCPStore(host, port, workers, False, timeout)
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=store, rank=rank, world_size=workers, timeout=timeout)
