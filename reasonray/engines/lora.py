"""Applies PEFT LoRA adapters to a model's linear layers, a different one for each token if need be."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from reasonray.models.lora import read_lora

# An adapter's two matrices by module name: `down` is [in, rank], and `up` is [rank, out] and includes the scale.
Factors = dict[str, tuple[Tensor, Tensor]]


class Adapters:
    """The model's weights never change: a forward hook on each adapted layer adds the updates to its output."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._loaded: dict[str, Factors] = {}
        self._hooked_modules: set[str] = set()
        # The adapters of the next forward pass, each with the indices of its tokens, or None for all of them.
        self._active: list[tuple[Factors, Tensor | None]] = []

    def load(self, adapter: str, folder: Path) -> None:
        lora = read_lora(folder, self._model)
        factors: Factors = {}
        for module_name, (down, up) in lora.factors.items():
            factors[module_name] = (self._like_model(down.T), self._like_model(up.T * lora.scale))
            if module_name not in self._hooked_modules:
                self._model.get_submodule(module_name).register_forward_hook(partial(self._after_forward, module_name))
                self._hooked_modules.add(module_name)
        self._loaded[adapter] = factors

    def unload(self, adapter: str) -> None:
        del self._loaded[adapter]

    def use(self, adapter_by_token: Sequence[str | None]) -> None:
        """Set the adapter of each token in the next forward pass. A single entry applies to all tokens."""
        names = set(adapter_by_token)

        def token_indices(name: str) -> Tensor | None:
            if len(names) == 1:
                return None
            indices = [index for index, adapter in enumerate(adapter_by_token) if adapter == name]
            return torch.tensor(indices, device=self._model.device)

        self._active = [(self._loaded[name], token_indices(name)) for name in names if name]

    @property
    def are_in_use(self) -> bool:
        return bool(self._active)

    def add_updates(self, module_name: str, x: Tensor, y: Tensor) -> None:
        """Add to a layer's output in place. `x` is [tokens, in], and `y` is [tokens, out]."""
        for factors, indices in self._active:
            if module_name not in factors:
                continue
            down, up = factors[module_name]
            if indices is None:
                y.addmm_(x.mm(down), up)
            else:
                y.index_add_(0, indices, x[indices] @ down @ up)

    def _after_forward(self, module_name: str, _module: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        self.add_updates(module_name, inputs[0].flatten(0, -2), output.view(-1, output.shape[-1]))

    def _like_model(self, tensor: Tensor) -> Tensor:
        return tensor.to(self._model.device, self._model.dtype).contiguous()
