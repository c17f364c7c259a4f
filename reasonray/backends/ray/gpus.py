"""A node's NVIDIA GPUs, as their driver sees them. A GPU that Ray counts and the driver does not is only logical."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import ray
from ray._private.accelerators import NvidiaGPUAcceleratorManager as Nvidia
from ray._private.thirdparty import pynvml

from reasonray.core.errors import RunError, first_line
from reasonray.driver.observations import Gpu
from reasonray.driver.resources import Card

RETURN_SECONDS = 30  # for the memory of a process that has ended to come back


class UnusableGpu(RunError):
    """A worker was given a GPU that torch cannot use."""


def local_ids() -> list[str]:
    """The GPUs that this process may use."""
    count = Nvidia.get_current_node_num_accelerators()
    visible = Nvidia.get_current_process_visible_accelerator_ids()
    return [str(index) for index in range(count)] if visible is None else visible[:count]


def local_card() -> Card | None:
    gpus = read(local_ids())
    return Card(Nvidia.get_current_node_accelerator_type(), min(gpu.total for gpu in gpus)) if gpus else None


def node_card() -> Card | None:
    """For a Ray task that holds no GPU, and so is shown none."""
    gpus = read(["0"])
    return Card(Nvidia.get_current_node_accelerator_type(), gpus[0].total) if gpus else None


def own_ids() -> list[str]:
    """The GPUs that Ray gave this worker."""
    return ray.get_runtime_context().get_accelerator_ids()["GPU"]


def read(ids: Sequence[str]) -> list[Gpu]:
    """`ids` are indices or UUIDs. There are no GPUs where there is no driver, or it keeps their memory to itself."""
    gpus = []
    try:
        with _nvml():
            for name in ids:
                by_index = name.isdigit()
                handle = (
                    pynvml.nvmlDeviceGetHandleByIndex(int(name)) if by_index else pynvml.nvmlDeviceGetHandleByUUID(name)
                )
                memory = pynvml.nvmlDeviceGetMemoryInfo(handle)
                gpus.append(Gpu(pynvml.nvmlDeviceGetName(handle), memory.total, memory.used))
    except pynvml.NVMLError:
        return []
    return gpus


def fullest(ids: Sequence[str]) -> Gpu | None:
    return max(read(ids), key=lambda gpu: gpu.used, default=None)


def take_over(ids: Sequence[str], most_used: int | None = None) -> Gpu | None:
    """Wait for the last owner's memory, which the driver frees some time after Ray counts the GPU as free.

    Returns the fullest of the GPUs, whether or not it became free, or came down to `most_used` bytes.
    """
    deadline = time.monotonic() + RETURN_SECONDS
    while gpu := fullest(ids):
        is_back = gpu.is_free if most_used is None else gpu.used <= most_used
        if is_back or time.monotonic() > deadline:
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
        with _nvml():
            major, rest = divmod(pynvml.nvmlSystemGetCudaDriverVersion(), 1000)
            return f"NVIDIA driver {pynvml.nvmlSystemGetDriverVersion()}, for CUDA up to {major}.{rest // 10}"
    except pynvml.NVMLError:
        return None


@contextmanager
def _nvml() -> Iterator[None]:
    pynvml.nvmlInit()
    try:
        yield
    finally:
        pynvml.nvmlShutdown()
