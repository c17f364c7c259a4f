"""The LoRA adapter that a job's settings describe."""

import peft
import torch

from reasonray.config.schema import Train
from reasonray.models.find import Weights
from reasonray.models.loading import empty_model


def lora_config(settings: Train, revision: str | None = None) -> peft.LoraConfig:
    """`revision` is the base model's, which the adapter's config records."""
    lora = settings.lora
    return peft.LoraConfig(
        r=lora.rank,
        lora_alpha=lora.alpha or 2 * lora.rank,
        target_modules=lora.targets or "all-linear",
        task_type="CAUSAL_LM",
        revision=revision,
    )


def try_adapter(weights: Weights, settings: Train) -> None:
    """Add the adapter to an empty model, to raise early what the trainer would raise. No weights are read."""
    with torch.device("meta"):
        peft.get_peft_model(empty_model(weights), lora_config(settings))
