"""The few calls that are needed of NVML, the NVIDIA driver's own library.

It answers at once and takes no GPU memory, whereas asking torch means importing it and starting CUDA.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from reasonray.driver.observations import Gpu

LIBRARY = "libnvidia-ml.so.1"
TEXT_BYTES = 96  # the longest name or version that NVML writes


class NvmlError(Exception):
    """There is no driver, or it refused a call."""


class _Memory(ctypes.Structure):
    _fields_ = (("total", ctypes.c_ulonglong), ("free", ctypes.c_ulonglong), ("used", ctypes.c_ulonglong))


def device_count() -> int:
    count = ctypes.c_uint()
    with _opened() as nvml:
        _check(nvml.nvmlDeviceGetCount_v2(ctypes.byref(count)))
    return count.value


def device(gpu_id: str) -> Gpu:
    """`gpu_id` is an index or a UUID, as in `CUDA_VISIBLE_DEVICES`."""
    handle = ctypes.c_void_p()
    name = ctypes.create_string_buffer(TEXT_BYTES)
    memory = _Memory()
    with _opened() as nvml:
        if gpu_id.isdigit():
            _check(nvml.nvmlDeviceGetHandleByIndex_v2(int(gpu_id), ctypes.byref(handle)))
        else:
            _check(nvml.nvmlDeviceGetHandleByUUID(gpu_id.encode(), ctypes.byref(handle)))
        _check(nvml.nvmlDeviceGetName(handle, name, TEXT_BYTES))
        _check(nvml.nvmlDeviceGetMemoryInfo(handle, ctypes.byref(memory)))
    return Gpu(name.value.decode(), memory.total, memory.used)


def versions() -> tuple[str, str]:
    """The driver's version, and the newest CUDA that it supports."""
    driver = ctypes.create_string_buffer(TEXT_BYTES)
    cuda = ctypes.c_int()  # 12020 is 12.2
    with _opened() as nvml:
        _check(nvml.nvmlSystemGetDriverVersion(driver, TEXT_BYTES))
        _check(nvml.nvmlSystemGetCudaDriverVersion(ctypes.byref(cuda)))
    return driver.value.decode(), f"{cuda.value // 1000}.{cuda.value % 1000 // 10}"


@contextmanager
def _opened() -> Iterator[Any]:
    try:
        nvml = ctypes.CDLL(LIBRARY)
    except OSError as error:
        raise NvmlError(str(error)) from None
    _check(nvml.nvmlInit_v2())
    try:
        yield nvml
    finally:
        nvml.nvmlShutdown()


def _check(status: int) -> None:
    if status:
        raise NvmlError(f"NVML returned status {status}")
