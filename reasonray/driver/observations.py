"""What the processes that hold a model report of themselves. The pilot's checks read these."""

from dataclasses import dataclass, field

from reasonray.models.probe import Agreement

# A GPU counts as free while no more than the larger of these is held, as by a display or a sleeping engine.
LEFTOVER_SHARE = 0.2
LEFTOVER_BYTES = 3 * 2**30


@dataclass(frozen=True)
class Gpu:
    name: str
    total: int  # bytes
    used: int  # bytes

    @property
    def is_free(self) -> bool:
        return self.used <= max(LEFTOVER_SHARE * self.total, LEFTOVER_BYTES)


@dataclass(frozen=True)
class WorkerReport:
    """Of one engine replica or training worker."""

    device: str
    dtype: str
    peak_bytes: int  # on its GPU, or else in host memory
    gpu: Gpu | None = None  # as it was when this process last took it over
    driver: str = ""  # the NVIDIA driver beside torch's CUDA, in words
    waiting: str = ""  # what holds its work up, in words
    agreement: Agreement | None = None  # of an engine, on the last adapter that it loaded
    all_reduce_seconds: float | None = None  # how long the first all-reduce of several training workers took


@dataclass
class Observations:
    """What a back end has seen of a run."""

    engines: dict[str, list[WorkerReport]] = field(default_factory=dict)  # by the name of their pool
    trainers: list[WorkerReport] = field(default_factory=list)  # after the last training request
    hand_overs: int = 0  # how often the engines gave their GPUs to the trainer
    failed_sleeps: list[str] = field(default_factory=list)  # why engines had to restart instead
