"""Rotary embeddings whose frequencies depend on the length of the sequence, as Phi's longrope does.

Transformers chooses the frequencies by the largest position of a forward pass. In a batch, one long sequence would
then change all the others. Here each token gets the frequencies that its own sequence would get alone.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


class Rope:
    """Sequences with the same `stage` have the same frequencies, and only they may share keys and values."""

    def __init__(self, model: Any) -> None:
        config = model.config.get_text_config()
        self._switches = sorted(longrope_switches(config), reverse=True)
        is_dynamic = any("dynamic" in rope["rope_type"] for rope in _rope_parameters(config))
        self._dynamic_above = config.max_position_embeddings if is_dynamic else math.inf
        self._modules = []
        if self._switches or is_dynamic:
            self._modules = [module for module in model.get_decoder().modules() if hasattr(module, "rope_type")]

    def stage(self, length: int) -> int:
        """The shortest length that has the same frequencies as this one. It is always 1 for most models."""
        if length > self._dynamic_above:
            return length
        for switch in self._switches:
            if length > switch:
                return switch + 1
        return 1

    @contextmanager
    def at_stages(self, stages: list[list[int]]) -> Iterator[None]:
        """For one forward pass. `stages` is [rows, tokens], or [rows, 1] where a row is one sequence."""
        for module in self._modules:
            module.forward = partial(self._embed, module.forward, stages)
        try:
            yield
        finally:
            for module in self._modules:
                del module.forward

    def _embed(
        self,
        embed: Callable[..., Any],
        stages: list[list[int]],
        x: Tensor,
        position_ids: Tensor,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        """The model's own embedding, called once for each stage. It gives a cosine and a sine, or a complex tensor."""

        def at_stage(stage: int, positions: Tensor) -> list[Tensor]:
            if self._dynamic_above < math.inf:  # a short pass makes a dynamic rope forget its longest sequence
                embed(x, torch.zeros_like(positions), *args, **kwargs)
            # One more position, whose embedding is dropped, makes the pass as long as the stage.
            output = embed(x, F.pad(positions, (0, 1), value=stage - 1), *args, **kwargs)
            return [part[..., :-1, :] for part in (output if isinstance(output, tuple) else [output])]

        *earlier_stages, last_stage = sorted(set().union(*stages))
        parts = at_stage(last_stage, position_ids)
        for stage in earlier_stages:
            in_stage = torch.tensor(stages, device=position_ids.device) == stage
            new_parts = at_stage(stage, position_ids * in_stage)
            parts = [new.where(in_stage[..., None], old) for new, old in zip(new_parts, parts, strict=True)]
        return tuple(parts) if len(parts) > 1 else parts[0]


def longrope_switches(config: Any) -> list[int]:
    """The lengths above which a model changes from its short factors to its long ones."""
    ropes = _rope_parameters(config)
    return [rope["original_max_position_embeddings"] for rope in ropes if rope["rope_type"] == "longrope"]


def _rope_parameters(config: Any) -> list[dict[str, Any]]:
    """A config has one set, or one for each type of layer."""
    parameters = getattr(config, "rope_parameters", None) or {}
    return [rope for rope in (parameters, *parameters.values()) if isinstance(rope, dict) and "rope_type" in rope]
