"""The training workers' process group: joining it, with a proof that they can all-reduce, and summing over it."""

import socket
import threading
import time
from concurrent.futures import Future
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor

from reasonray.training.requests import AllReduceFailed

JOIN_SECONDS = 120.0  # NCCL's set-up on many GPUs can take tens of seconds; a wrong network makes it wait for ever


def all_sum(tensor: Tensor) -> Tensor:
    """Sum a tensor over all workers, in place, and return it. A lone worker has no process group."""
    if dist.is_initialized():
        dist.all_reduce(tensor)
    return tensor


def join(
    address: tuple[str, int],
    listener: socket.socket | None,
    rank: int,
    workers: int,
    device: torch.device,
    timeout: timedelta,
) -> float:
    """Join the process group, and return the seconds until its first all-reduce ended.

    The worker of rank 0 passes the `listener` that it has bound to `address`, and the others pass None.
    """
    backend = "nccl" if device.type == "cuda" else "gloo"
    first_sum: Future[float] = Future()

    def connect() -> None:
        try:
            if device.type == "cuda":
                torch.cuda.set_device(device)  # each thread has its own
            descriptor = listener.detach() if listener else None
            host, port = address
            store = dist.TCPStore(
                host,
                port,
                workers,
                is_master=rank == 0,
                timeout=timeout,
                wait_for_workers=False,
                master_listen_fd=descriptor,
            )
            dist.init_process_group(backend, store=store, rank=rank, world_size=workers, timeout=timeout)
            ones = torch.ones(1, device=device)
            dist.all_reduce(ones)
            first_sum.set_result(ones.item())
        except Exception as error:
            first_sum.set_exception(error)

    started = time.monotonic()
    threading.Thread(target=connect, daemon=True).start()  # none of these calls can be interrupted
    try:
        first_sum.result(JOIN_SECONDS)
    except TimeoutError:
        advice = f"Check that the nodes reach one another on all ports, and {backend.upper()}_SOCKET_IFNAME"
        if backend == "nccl":
            advice += "; on one node, try NCCL_P2P_DISABLE=1. NCCL_DEBUG=INFO logs more"
        raise AllReduceFailed(
            f"{workers} training workers did not finish an all-reduce over {backend} in {JOIN_SECONDS:g} s. {advice}"
        ) from None
    return time.monotonic() - started
