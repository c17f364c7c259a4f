"""The trainer's half of an adapter's probe, which `reasonray.models.probe` explains."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import peft
import torch

from reasonray.core.records import Example
from reasonray.models import devices
from reasonray.models.loading import precision
from reasonray.models.probe import HALF_NOISE, TARGET_EFFECT, Probe, distance
from reasonray.training import plan
from reasonray.training.logprobs import Scorer

# An example's first tokens give the model a start that it knows, and its last are those that the adapter learned.
FIRST_TOKENS = 4
LAST_TOKENS = 20

MAX_RAISES = 8  # of the gain
MIN_FACTOR = 2  # of one raise
MAX_FACTOR = 16
MIN_GROWTH = 1.3  # of the effect, for a raise to be kept


@torch.no_grad()
def make_probe(peft_model: Any, scorer: Scorer, example: Example) -> Probe:
    """Score a few tokens without the adapter, and with it scaled up until its effect stands clear of rounding.

    All workers must call this together.
    """
    ids = example.input_ids[:FIRST_TOKENS] + example.input_ids[FIRST_TOKENS:][-LAST_TOKENS:]
    device = scorer.model.device

    def score(gain: float) -> list[float]:
        with _scaled(peft_model, gain), devices.autocast(device):
            logprobs = scorer.logprobs(plan.single_sequence_pack(ids))
        if torch.distributed.is_initialized():  # so that all workers raise the gain as often
            torch.distributed.broadcast(logprobs, 0)
        return logprobs.tolist()

    base = score(0.0)
    gain = 1.0
    tuned = score(gain)
    for _ in range(MAX_RAISES):
        effect = distance(tuned, base)
        if effect >= TARGET_EFFECT:
            break
        wanted_factor = TARGET_EFFECT / effect if effect else MAX_FACTOR
        raised_gain = gain * min(MAX_FACTOR, max(MIN_FACTOR, wanted_factor))
        raised = score(raised_gain)
        # Once a model saturates, more gain only magnifies rounding. A small effect may itself be mostly rounding.
        required_effect = MIN_GROWTH * effect if effect > HALF_NOISE else 0
        if not distance(raised, base) >= required_effect:  # written so that NaN stops it too
            break
        gain = raised_gain
        tuned = raised
    return Probe(ids, base, tuned, gain, precision(scorer.model))


@contextmanager
def _scaled(model: Any, gain: float) -> Iterator[None]:
    """Multiply the adapter's update by `gain`, for a while."""
    layers = [module for module in model.modules() if isinstance(module, peft.tuners.lora.LoraLayer)]
    original_scalings = [layer.scaling for layer in layers]
    for layer in layers:
        layer.scaling = {name: gain * scale for name, scale in layer.scaling.items()}
    try:
        yield
    finally:
        for layer, scaling in zip(layers, original_scalings, strict=True):
            layer.scaling = scaling
