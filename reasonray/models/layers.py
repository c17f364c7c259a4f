"""Which of a model's layers take a LoRA adapter, read from its modules."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from transformers import Conv1D

from reasonray.core.errors import UserError, suggest

# An expert sees few tokens, and is fused with the others in both engines. A router's update would flip its choices.
_ROUTED = re.compile(r"\.(experts|router|gate|shared_expert_gate)(\.|$)")
# In latent attention, vLLM folds `kv_b_proj` into other matrices, and an indexer only ranks keys, without gradients.
_BYPASSED = re.compile(r"\.(kv_b_proj|indexer)(\.|$)")


def decoder_name(model: Any) -> str:
    """The module that holds the language model, without its output layer and without any image or audio tower."""
    decoder = model.get_decoder()
    return next(name for name, module in model.named_modules() if module is decoder)


def linear_layers(model: Any) -> dict[str, Any]:
    """The language model's linear layers by name, with its output layer."""
    inside = {model.get_output_embeddings(), *model.get_decoder().modules()}
    modules = model.named_modules()
    return {name: layer for name, layer in modules if layer in inside and isinstance(layer, torch.nn.Linear | Conv1D)}


def widths(layer: Any) -> tuple[int, int]:
    """Of a linear layer's input and output."""
    if isinstance(layer, Conv1D):  # GPT-2's linear layer, whose matrix is transposed
        return layer.nx, layer.nf
    return layer.in_features, layer.out_features


def has_experts(model: Any) -> bool:
    modules = model.named_modules()
    return any(name.endswith(".experts") or type(module).__name__.endswith("Experts") for name, module in modules)


def lora_targets(model: Any, wanted: Sequence[str] | None = None) -> list[str]:
    """The full names of the layers to adapt. `wanted` are the ends of names, as PEFT takes them."""
    if wanted is None:
        return _default_targets(model)
    layers = linear_layers(model)
    targets = set()
    for ending in wanted:
        matches = [name for name in layers if f".{name}".endswith(f".{ending}")]
        if not matches:
            known = sorted({name.rpartition(".")[2] for name in layers})
            remark = " (experts take no adapter)" if has_experts(model) else ""
            raise UserError(f"train.lora.targets: the model has no layer '{ending}'{remark}; {suggest(ending, known)}")
        targets.update(matches)
    return [name for name in layers if name in targets]


def short_names(model: Any, targets: Sequence[str]) -> list[str]:
    """How an adapter's config names its layers: by the shortest endings, such as `q_proj`, that select no others."""
    others = [f".{name}" for name in dict(model.named_modules()).keys() - set(targets)]
    last_parts = {name.rpartition(".")[2] for name in targets}
    decoder = decoder_name(model)
    within_decoder = {name.removeprefix(f"{decoder}.") for name in targets}
    # With experts, PEFT would take a bare `down_proj` to mean theirs too.
    for endings in [within_decoder] if has_experts(model) else [last_parts, within_decoder]:
        dotted = tuple(f".{ending}" for ending in endings)
        if not any(name.endswith(dotted) for name in others):
            return sorted(endings)
    return list(targets)


def _default_targets(model: Any) -> list[str]:
    """The linear layers that every token passes through, and that both engines call as layers."""
    head = model.get_output_embeddings()
    names = [name for name, layer in linear_layers(model).items() if layer is not head and not _BYPASSED.search(name)]
    if has_experts(model):
        names = [name for name in names if not _ROUTED.search(name)]

    # A Mamba mixer hands the matrices of all but its first projection straight to a kernel, past any adapter.
    mixers = tuple(f"{name}." for name, module in model.named_modules() if _is_mamba_mixer(module))
    outside_mixers = [name for name in names if not name.startswith(mixers)]
    return outside_mixers or [name for name in names if name.endswith(".in_proj")]


def _is_mamba_mixer(module: Any) -> bool:
    """Known by the state space's matrices A and D."""
    return hasattr(module, "A_log") and hasattr(module, "D")
