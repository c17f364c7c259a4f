"""A base model and an adapter as one model."""

from pathlib import Path

import peft
import torch
from safetensors import safe_open
from transformers import GenerationConfig

from reasonray.models.find import Weights
from reasonray.models.loading import load_model


def save_merged(base: Weights, adapter: Path | None, stop_ids: list[int], dtype: str, folder: Path) -> None:
    model = load_model(base, torch.device("cpu"))  # in float32, so that the sum is rounded only once
    if adapter:
        head = model.get_output_embeddings()
        with safe_open(adapter / "adapter_model.safetensors", "pt") as file:
            adapter_keys = " ".join(file.keys())
        adapts_head = any(module is head and f".{name}." in adapter_keys for name, module in model.named_modules())
        if adapts_head:  # it may share its weights with the embeddings, which the adapter leaves alone
            head.weight = torch.nn.Parameter(head.weight.clone())
            model.config.tie_word_embeddings = False
        model = peft.PeftModel.from_pretrained(model, adapter, torch_device="cpu").merge_and_unload()
    # As in the run, which ended replies at these tokens and took none of the base's sampling settings.
    model.generation_config = GenerationConfig(eos_token_id=stop_ids, pad_token_id=stop_ids[0])
    model.to(getattr(torch, dtype)).save_pretrained(folder)
