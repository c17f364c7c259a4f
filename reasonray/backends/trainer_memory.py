"""The memory of a training worker: how large a forward pass may be, and how much was used."""

import resource
import sys
from dataclasses import replace
from typing import TYPE_CHECKING

from reasonray.models import memory
from reasonray.models.memory import Shape
from reasonray.training.requests import TrainRequest

if TYPE_CHECKING:
    import torch


def free_gpu_bytes(device: "torch.device") -> int | None:
    import torch

    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else None


def peak_bytes(device: "torch.device") -> int:
    """Of this process on its GPU, or else in host memory."""
    import torch

    if device.type == "cuda":
        return torch.cuda.max_memory_reserved(device)
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def with_micro_batch(request: TrainRequest, tokens: int) -> TrainRequest:
    return replace(request, settings=request.settings.model_copy(update={"micro_batch_tokens": tokens}))


def sized_to_gpu(request: TrainRequest, shape: Shape | None, workers: int, free_bytes: int | None) -> TrainRequest:
    """Where the job does not set their size, forward passes are as large as the GPU allows."""
    if request.settings.micro_batch_tokens or not shape or not free_bytes:
        return request
    return with_micro_batch(request, memory.largest_micro_batch(shape, request.settings, workers, free_bytes))
