"""A base model and an adapter as one model."""

import shutil
from pathlib import Path
from typing import Any

import torch
from transformers import Conv1D, GenerationConfig
from transformers.utils import cached_file

from reasonray.models.find import Weights
from reasonray.models.loading import is_4bit, load_model
from reasonray.models.lora import Lora, read_lora

# Without these, vLLM does not start a model that also reads images.
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json")


def save_merged(base: Weights, adapter: Path | None, stop_ids: list[int], dtype: str, folder: Path) -> None:
    """A quantized base is expanded first: the adapter was trained for those rounded weights, not for the originals."""
    model = load_model(base, torch.device("cpu"))  # in float32, so that the sum is rounded only once
    if is_4bit(model):
        _dequantize(model)
    if adapter:
        _add_updates(model, read_lora(adapter, model))
    # As in the run, which ended replies at these tokens and took none of the base's sampling settings.
    model.generation_config = GenerationConfig(eos_token_id=stop_ids, pad_token_id=stop_ids[0])
    model.to(getattr(torch, dtype)).save_pretrained(folder)


def copy_processor(origin: Weights, folder: Path) -> None:
    for name in PROCESSOR_FILES:
        file = cached_file(
            origin.name,
            name,
            revision=origin.revision,
            _raise_exceptions_for_missing_entries=False,
            _raise_exceptions_for_connection_errors=False,
        )
        if file:
            shutil.copyfile(file, folder / name)


def _dequantize(model: Any) -> None:
    transposed = [name for name, layer in model.named_modules() if getattr(layer, "source_cls", None) is Conv1D]
    model.dequantize()
    for name in transposed:  # Transformers leaves GPT-2's layers as plain linear ones, which would not load again
        linear = model.get_submodule(name)
        layer = Conv1D(linear.out_features, linear.in_features)
        layer.load_state_dict({"weight": linear.weight.T, "bias": linear.bias})
        model.set_submodule(name, layer)


@torch.no_grad()
def _add_updates(model: Any, lora: Lora) -> None:
    for name, (down, up) in lora.factors.items():
        layer = model.get_submodule(name)
        if layer is model.get_output_embeddings():
            # It may share its weights with the embeddings, which the adapter leaves alone.
            layer.weight = torch.nn.Parameter(layer.weight.clone())
            model.config.tie_word_embeddings = False
            model.config.get_text_config().tie_word_embeddings = False
        update = up @ down * lora.scale
        layer.weight += update.T if isinstance(layer, Conv1D) else update
