"""Joins the training workers into one process group, and proves that they can all-reduce."""

import socket
import threading
import time
from concurrent.futures import Future
from datetime import timedelta

import torch
import torch.distributed as dist

from reasonray.training.requests import AllReduceFailed

JOIN_SECONDS = 120.0  # NCCL's set-up on many GPUs can take tens of seconds; a wrong network makes it wait for ever


def join(
    address: tuple[str, int],
    listener: socket.socket | None,
    rank: int,
    workers: int,
    device: torch.device,
    timeout: timedelta,
) -> float:
    """Returns the seconds until the first all-reduce ended. The first worker has the `listener` at `address`."""
    backend = "nccl" if device.type == "cuda" else "gloo"
    total: Future[float] = Future()

    def connect() -> None:
        try:
            if device.type == "cuda":
                torch.cuda.set_device(device)  # each thread has its own
            descriptor = listener.detach() if listener else None
            store = dist.TCPStore(
                *address, workers, rank == 0, timeout, wait_for_workers=False, master_listen_fd=descriptor
            )
            dist.init_process_group(backend, store=store, rank=rank, world_size=workers, timeout=timeout)
            ones = torch.ones(1, device=device)
            dist.all_reduce(ones)
            total.set_result(ones.item())
        except Exception as error:
            total.set_exception(error)

    started = time.monotonic()
    threading.Thread(target=connect, daemon=True).start()  # none of these calls can be interrupted
    try:
        total.result(JOIN_SECONDS)
    except TimeoutError:
        raise AllReduceFailed(
            f"{workers} training workers did not finish an all-reduce over {backend} in {JOIN_SECONDS:g} s. Check that "
            f"the nodes reach one another on all ports, and {backend.upper()}_SOCKET_IFNAME"
            + ("; on one node, try NCCL_P2P_DISABLE=1. NCCL_DEBUG=INFO logs more" if backend == "nccl" else "")
        ) from None
    return time.monotonic() - started
