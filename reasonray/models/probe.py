"""The proof that an engine serves an adapter as it was trained.

An adapter whose module names an engine does not know loads without complaint and does nothing, and so does one of
another base. So the trainer scores a few tokens with and without the adapter, and each engine must agree. A freshly
trained adapter may move the model by less than rounding does, so both sides first scale it up by the same gain.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from reasonray.core.records import PROBE_FILE
from reasonray.models.quantization import FOUR_BIT

# All distances are the root mean square of the differences in log-probability, in nats.
TARGET_EFFECT = 3.0  # the effect that the gain aims for: over ten times the noise of 16 bits
EXACT_NOISE = 0.02  # the most by which two float32 implementations of one model differ
HALF_NOISE = 0.25  # the same, where either computes in 16 bits
QUANTIZED_NOISE = 0.6  # the same, where only the engine computes with quantized weights


@dataclass(frozen=True)
class Probe:
    """The trainer's log-probabilities of a few tokens. Probes in run folders of format 1 lack the last two fields."""

    token_ids: list[int]
    base: list[float]  # without the adapter
    tuned: list[float]  # with the adapter's update multiplied by `gain`
    gain: float = 1.0
    dtype: str = "bfloat16"

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls(**json.loads((folder / PROBE_FILE).read_bytes()))

    def write(self, folder: Path) -> None:
        (folder / PROBE_FILE).write_text(json.dumps(asdict(self)))


@dataclass(frozen=True)
class Agreement:
    """How well an engine's log-probabilities of a probe agree with the trainer's."""

    effect: float  # how far the adapter moves the trainer
    served: float  # how far it moves the engine
    miss: float  # how far those two movements differ
    noise: float  # how far engine and trainer differ without the adapter
    allowed_noise: float

    @classmethod
    def of(cls, probe: Probe, base: Sequence[float], tuned: Sequence[float], dtype: str) -> Self:
        """Compare a probe with the scores, without and with the adapter, of an engine that computes in `dtype`."""
        return cls(
            effect=distance(probe.tuned, probe.base),
            served=distance(tuned, base),
            miss=distance(_minus(tuned, base), _minus(probe.tuned, probe.base)),
            noise=distance(base, probe.base),
            allowed_noise=max(allowed_noise(dtype), allowed_noise(probe.dtype)),
        )

    @property
    def same_base(self) -> bool:
        """Whether engine and trainer hold the same model, adapter aside."""
        return self.noise <= self.allowed_noise

    @property
    def same_movement(self) -> bool:
        """Whether the adapter changes the engine's scores as it changes the trainer's."""
        if self.effect > 1e-3 and self.served == 0:  # the engine ignores the adapter
            return False
        # Rounding excuses a miss only where no gain could lift the effect clear of it.
        rounding = min(3 * self.noise, HALF_NOISE) + 1e-4
        return self.miss <= max(self.effect / 2, rounding)

    def __str__(self) -> str:
        return (
            f"on a probe, the adapter moves log-probabilities by {self.effect:.3g} in the trainer and by "
            f"{self.served:.3g} in the engine; the movements differ by {self.miss:.2g}, "
            f"and the bases by {self.noise:.2g}"
        )


def allowed_noise(dtype: str) -> float:
    """The largest distance that rounding explains. `dtype` may also be the name of a quantization."""
    if dtype == "float32":
        return EXACT_NOISE
    if dtype in ("bfloat16", "float16", FOUR_BIT):  # in 4 bits, engine and trainer hold the same rounded weights
        return HALF_NOISE
    return QUANTIZED_NOISE


def distance(left: Sequence[float], right: Sequence[float]) -> float:
    """The root mean square of the differences."""
    return math.dist(left, right) / math.sqrt(len(left))


def _minus(left: Sequence[float], right: Sequence[float]) -> list[float]:
    return [a - b for a, b in zip(left, right, strict=True)]
