"""The trainer's half of an adapter's probe."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import peft
import torch

from reasonray.core.records import Example
from reasonray.models.devices import autocast, compute_dtype, dtype_name
from reasonray.models.probe import HALF_NOISE, TARGET_EFFECT, Probe, distance
from reasonray.training import plan
from reasonray.training.logprobs import Scorer

# An example's first tokens keep the model in familiar country, and its last are those that the adapter learned.
FIRST_TOKENS, LAST_TOKENS = 4, 20
MOST_RAISES = 8


@torch.no_grad()
def make_probe(model: Any, scorer: Scorer, example: Example) -> Probe:
    """`model` is PEFT's wrapper. If its layers are sharded, all workers must call this together."""
    ids = example.input_ids[:FIRST_TOKENS] + example.input_ids[FIRST_TOKENS:][-LAST_TOKENS:]
    device = scorer.model.device

    def score(gain: float) -> list[float]:
        with _scaled(model, gain), autocast(device):
            logprobs = scorer.logprobs(plan.bare_pack(ids))
        if torch.distributed.is_initialized():  # so that all workers raise the gain as often
            torch.distributed.broadcast(logprobs, 0)
        return logprobs.tolist()

    base = score(0.0)
    gain = 1.0
    tuned = score(gain)
    for _ in range(MOST_RAISES):
        effect = distance(tuned, base)
        if effect >= TARGET_EFFECT:
            break
        higher = gain * min(16, max(2, TARGET_EFFECT / effect)) if effect else gain * 16
        stronger = score(higher)
        # Once a model saturates, more gain only magnifies rounding. A small effect may itself be mostly rounding.
        if not distance(stronger, base) >= (1.3 * effect if effect > HALF_NOISE else 0):
            break
        gain, tuned = higher, stronger
    return Probe(ids, base, tuned, gain, dtype_name(compute_dtype(device)))


@contextmanager
def _scaled(model: Any, gain: float) -> Iterator[None]:
    layers = [module for module in model.modules() if isinstance(module, peft.tuners.lora.LoraLayer)]
    before = [layer.scaling for layer in layers]
    for layer in layers:
        layer.scaling = {name: gain * scale for name, scale in layer.scaling.items()}
    try:
        yield
    finally:
        for layer, scaling in zip(layers, before, strict=True):
            layer.scaling = scaling
