"""A fake NVIDIA driver."""

from reasonray.backends import gpus, nvml
from reasonray.driver.observations import Gpu
from reasonray.models.memory import GIB


def fake_gpu(monkeypatch, used=lambda: 0, cuda="13.0", count=1):
    """L4s, whose driver supports that CUDA version, and of each of which `used()` bytes are in use."""
    monkeypatch.setattr(nvml, "device_count", lambda: count)
    monkeypatch.setattr(nvml, "device", lambda _: Gpu("NVIDIA L4", int(22.5 * GIB), used()))
    monkeypatch.setattr(nvml, "versions", lambda: ("535.1", cuda))
    monkeypatch.setattr(gpus, "RETURN_SECONDS", 0.3)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
