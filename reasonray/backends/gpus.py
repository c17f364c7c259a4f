"""A machine's NVIDIA GPUs, as their driver sees them. A GPU that Ray counts and the driver does not is only logical.

A GPU's id is its index or its UUID, as in `CUDA_VISIBLE_DEVICES`.
"""

import os
import re
import time
from collections.abc import Sequence

from reasonray.backends import nvml
from reasonray.core.errors import RunError, first_line
from reasonray.driver.observations import Gpu
from reasonray.driver.resources import Card

RETURN_SECONDS = 30  # for the memory of a process that has ended to come back

# Words in capitals, up to the first that has a digit: "A100" of "A100-SXM4-80GB", or "RTX PRO 6000".
_DATA_CENTRE_MODEL = re.compile(r"(?:[A-Z]+ )*[A-Z]*\d[A-Z\d]*")


class UnusableGpu(RunError):
    """A worker was given a GPU that torch cannot use."""


def visible_ids() -> list[str]:
    """The GPUs that this process may use."""
    try:
        count = nvml.device_count()
    except nvml.NvmlError:
        return []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return [str(index) for index in range(count)]
    if visible in ("", "-1", "NoDevFiles"):  # the last is Slurm's way to say none
        return []
    return visible.split(",")[:count]


def read(ids: Sequence[str]) -> list[Gpu]:
    """Empty where there is no driver, or where it does not tell the GPUs' memory."""
    try:
        return [nvml.device(gpu_id) for gpu_id in ids]
    except nvml.NvmlError:
        return []


def card(ids: Sequence[str]) -> Card | None:
    """The kind of these GPUs, with the memory of the smallest."""
    gpus = read(ids)
    if not gpus:
        return None
    return Card(accelerator_name(gpus[0].name), min(gpu.total for gpu in gpus))


def accelerator_name(product: str) -> str:
    """What Ray and a job's `accelerator` call the GPU that the driver calls, say, "Tesla V100-SXM2-16GB"."""
    without_maker = product.partition(" ")[2]
    model = _DATA_CENTRE_MODEL.match(without_maker)
    name = model[0] if model else product.removeprefix("NVIDIA ")
    return name.replace(" ", "-")


def fullest(ids: Sequence[str]) -> Gpu | None:
    return max(read(ids), key=lambda gpu: gpu.used, default=None)


def wait_until_free(ids: Sequence[str], max_used: int | None = None) -> Gpu | None:
    """Wait for the last owner's memory, which the driver frees some time after that process has ended.

    Returns the fullest of the GPUs, whether or not it became free, or came down to `max_used` bytes.
    """
    deadline = time.monotonic() + RETURN_SECONDS
    while gpu := fullest(ids):
        is_free = gpu.is_free if max_used is None else gpu.used <= max_used
        if is_free or time.monotonic() > deadline:
            break
        time.sleep(0.25)
    return gpu


def check_driver() -> str:
    """Raise unless torch can use the GPU that this worker was given. Returns the versions; none for a logical GPU."""
    import torch

    driver = _driver()
    if torch.version.cuda is None and torch.version.hip is None:
        if driver:
            raise UnusableGpu(f"this node has {driver}, and its torch {torch.__version__} is a build for CPUs only")
        return ""
    versions = f"{driver or 'no NVIDIA driver'}, and torch {torch.__version__} is built for CUDA {torch.version.cuda}"
    if torch.cuda.is_available():
        return versions
    try:
        torch.cuda.init()  # only for its reason
    except RuntimeError as error:
        versions += f" ({first_line(error)[:200]})"
    remedy = "update the driver, or install a torch built for its CUDA" if driver else "is the container given the GPU?"
    raise UnusableGpu(f"torch cannot use this node's GPU: it has {versions}; {remedy}")


def _driver() -> str | None:
    try:
        driver, cuda = nvml.versions()
    except nvml.NvmlError:
        return None
    return f"NVIDIA driver {driver}, for CUDA up to {cuda}"
