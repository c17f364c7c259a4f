"""Putting a LoRA adapter on a model: a new one that a job's settings describe, or a stored one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import peft
import torch
from safetensors.torch import load_file, save, save_file
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from reasonray.config.training import Train
from reasonray.core.records import ADAPTER_WEIGHTS
from reasonray.models import layers
from reasonray.models.find import Weights
from reasonray.models.loading import empty_model
from reasonray.models.lora import Lora


def add_new_adapter(model: Any, settings: Train, revision: str | None = None) -> Any:
    """Returns PEFT's wrapper of the model. `revision` is the base model's, which the adapter's config records."""
    return _inject(model, lora_config(model, settings, revision))


def add_stored_adapter(model: Any, lora: Lora, revision: str | None = None) -> Any:
    """As `add_new_adapter`, but with the stored one's rank, layers and weights."""
    peft_model = _inject(model, _config(model, list(lora.factors), lora.rank, lora.alpha, revision))
    with torch.no_grad():
        for name, (down, up) in lora.factors.items():
            layer = model.get_submodule(name)
            layer.lora_A["default"].weight.copy_(down)
            layer.lora_B["default"].weight.copy_(up)
    return peft_model


def lora_config(model: Any, settings: Train, revision: str | None = None) -> peft.LoraConfig:
    lora = settings.lora
    return _config(model, layers.lora_targets(model, lora.targets), lora.rank, lora.alpha or 2 * lora.rank, revision)


def save_adapter(lora: Lora, model: Any, base: Weights, folder: Path) -> None:
    """Write an adapter as the trainer would have saved it. The model may be an empty one."""
    config = _config(model, list(lora.factors), lora.rank, lora.alpha, base.revision)
    config.base_model_name_or_path = base.name
    config.save_pretrained(folder)
    save_file(lora.state_dict(), folder / ADAPTER_WEIGHTS, {"format": "pt"})
    add_text_only_keys(model, folder)


def add_text_only_keys(model: Any, folder: Path) -> None:
    """Store each matrix under a second name, if `AutoModelForCausalLM` loads this model without its wrapper.

    vLLM reads an adapter by the wrapper's names, and PEFT by those of the model that it is given. Each ignores the
    others without an error, so with one set of names the adapter would do nothing in one of them.
    """
    if MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(model.config.model_type) in (None, type(model).__name__):
        return
    tensors = load_file(folder / ADAPTER_WEIGHTS)
    text_only = {key.replace(".language_model.", "."): tensor.clone() for key, tensor in tensors.items()}
    (folder / ADAPTER_WEIGHTS).write_bytes(save(tensors | text_only, {"format": "pt"}))


def try_adapter(weights: Weights, settings: Train) -> None:
    """Add the adapter to an empty model, to raise early what the trainer would raise. No weights are read."""
    with torch.device("meta"):
        add_new_adapter(empty_model(weights), settings)


def _config(model: Any, targets: Sequence[str], rank: int, alpha: float, revision: str | None) -> peft.LoraConfig:
    return peft.LoraConfig(
        r=rank,
        lora_alpha=int(alpha) if alpha == int(alpha) else alpha,
        target_modules=layers.short_names(model, targets),
        task_type="CAUSAL_LM",
        revision=revision,
    )


def _inject(model: Any, config: peft.LoraConfig) -> Any:
    targets = set(config.target_modules)
    peft_model = peft.get_peft_model(model, config)
    # PEFT shortens a long list to bare endings, which whoever loads the adapter would take to mean experts too.
    peft_model.peft_config["default"].target_modules = targets
    return peft_model
