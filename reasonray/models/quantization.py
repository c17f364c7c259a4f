"""Which quantized models can be loaded, judged by their config. Importing this needs no torch."""

from typing import Any

FOUR_BIT = "4bit"  # bitsandbytes' 4-bit weights, on which an adapter is trained as in QLoRA

# Their kernels have no backward pass, but Transformers can expand the weights to plain ones as it loads them.
EXPANDED = ("fp8", "mxfp4")


def stored_as(config: dict[str, Any]) -> str | None:
    """How a checkpoint is quantized: `4bit`, another method such as `awq`, or None if it is not."""
    settings = config.get("quantization_config")
    if not settings:
        return None
    if settings.get("load_in_4bit"):
        return FOUR_BIT
    if settings.get("load_in_8bit"):
        return "8-bit bitsandbytes"
    return settings.get("quant_method", "an unknown method")


def can_load(method: str | None) -> bool:
    """Whether the trainer and the Transformers engine take a checkpoint that is stored in this way."""
    return method in (None, FOUR_BIT, *EXPANDED)
