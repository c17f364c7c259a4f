"""Finding GPUs, against Ray's own way on a stand-in for the driver's library."""

import shutil
import subprocess

import pytest
from ray._private.accelerators import NvidiaGPUAcceleratorManager as RayNvidia

from reasonray.backends import gpus, nvml
from reasonray.driver.observations import Gpu

# Two GPUs. A handle is the index plus one.
LIBRARY = """
#include <string.h>
typedef struct { unsigned long long total, free, used; } Memory;
int nvmlInit_v2(void) { return 0; }
int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 2; return 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *handle) { *handle = index + 1; return index < 2 ? 0 : 2; }
int nvmlDeviceGetHandleByUUID(const char *id, long *handle) { *handle = 2; return strcmp(id, "GPU-b") ? 6 : 0; }
int nvmlDeviceGetName(long handle, char *name, unsigned size) { strcpy(name, "NVIDIA L4"); return 0; }
int nvmlDeviceGetMemoryInfo(long handle, Memory *memory) {
    memory->total = 24ULL << 30; memory->used = handle << 30; memory->free = memory->total - memory->used; return 0;
}
int nvmlSystemGetDriverVersion(char *version, unsigned size) { strcpy(version, "535.1"); return 0; }
int nvmlSystemGetCudaDriverVersion(int *version) { *version = 12020; return 0; }
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_drivers_library_is_read(tmp_path, monkeypatch):
    library = tmp_path / "nvml.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=LIBRARY, text=True, check=True)
    monkeypatch.setattr(nvml, "LIBRARY", str(library))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert gpus.visible_ids() == ["0", "1"] and nvml.versions() == ("535.1", "12.2")
    assert gpus.read(["0", "GPU-b"]) == [Gpu("NVIDIA L4", 24 << 30, 1 << 30), Gpu("NVIDIA L4", 24 << 30, 2 << 30)]
    assert gpus.read(["2"]) == []
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert gpus.visible_ids() == []


def test_without_a_driver_there_are_no_gpus(monkeypatch):
    monkeypatch.setattr(nvml, "LIBRARY", "no-such-library.so")
    assert gpus.visible_ids() == [] and gpus.card(["0"]) is None


@pytest.mark.parametrize(
    "product",
    [
        "Tesla T4",
        "Tesla V100-SXM2-16GB",
        "NVIDIA A10G",
        "NVIDIA H100 80GB HBM3",
        "NVIDIA RTX A6000",
        "NVIDIA RTX PRO 6000 Blackwell Server Edition",
        "NVIDIA GeForce RTX 4060 Ti",
    ],
)
def test_a_gpu_has_the_name_that_ray_gives_it(product):
    assert gpus.accelerator_name(product) == RayNvidia._gpu_name_to_accelerator_type(product)
