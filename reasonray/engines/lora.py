"""Applies PEFT LoRA adapters to a model's linear layers, a different one for each token if need be."""

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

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
        config = json.loads((folder / "adapter_config.json").read_bytes())
        scale = config["lora_alpha"] / config["r"]
        tensors = load_file(folder / "adapter_model.safetensors")
        down_keys = [key for key in tensors if key.endswith(".lora_A.weight")]
        factors: Factors = {}
        for key in down_keys:
            module_name = key.removeprefix("base_model.model.").removesuffix(".lora_A.weight")
            down = tensors.pop(key).T
            up = tensors.pop(key.replace(".lora_A.", ".lora_B.")).T * scale
            factors[module_name] = (self._like_model(down), self._like_model(up))
            if module_name not in self._hooked_modules:
                self._model.get_submodule(module_name).register_forward_hook(partial(self._add_updates, module_name))
                self._hooked_modules.add(module_name)
        if tensors:
            raise ValueError(f"{folder} is not a plain LoRA adapter: it holds {next(iter(tensors))}")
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

    def _like_model(self, tensor: Tensor) -> Tensor:
        return tensor.to(self._model.device, self._model.dtype).contiguous()

    def _add_updates(self, module_name: str, _module: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        for factors, indices in self._active:
            if module_name not in factors:
                continue
            down, up = factors[module_name]
            x = inputs[0].flatten(0, -2)  # [tokens, in]
            y = output.view(-1, output.shape[-1])  # [tokens, out]; a view, so the output itself changes
            if indices is None:
                y.addmm_(x @ down, up)
            else:
                y.index_add_(0, indices, x[indices] @ down @ up)
