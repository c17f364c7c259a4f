"""The device that a model runs on, and the precision that it computes in there."""

import torch


def pick_device(gpus: float) -> torch.device:
    """A CUDA GPU if this process was given a share of one, or else Apple's MPS or the CPU."""
    if gpus and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def compute_dtype(device: torch.device) -> torch.dtype:
    """The precision of a forward pass. Frozen weights, autocast and the choice of kernels all follow from it."""
    return torch.bfloat16 if device.type == "cuda" else torch.float32


def autocast(device: torch.device) -> torch.autocast:
    """Mixed precision on a device that computes in bfloat16. On any other it does nothing."""
    return torch.autocast(device.type, torch.bfloat16, enabled=compute_dtype(device) == torch.bfloat16)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
