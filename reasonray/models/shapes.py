"""Counting a model's sizes on the meta device, which takes no memory and reads no weights."""

import logging
from collections.abc import Sequence
from typing import Any

from reasonray.models import layers
from reasonray.models.find import Weights
from reasonray.models.loading import empty_model
from reasonray.models.memory import Shape
from reasonray.models.quantization import FOUR_BIT

log = logging.getLogger(__name__)


def find_shape(weights: Weights, targets: Sequence[str] | None) -> Shape | None:
    """None for a model that Transformers cannot build. vLLM may still serve it."""
    try:
        model = empty_model(weights)
    except (ValueError, ImportError):
        log.info("cannot count the parameters of %s", weights.name, exc_info=True)
        return None
    return shape_of(model, targets, four_bit=weights.quantization == FOUR_BIT)


def shape_of(model: Any, targets: Sequence[str] | None = None, *, four_bit: bool = False) -> Shape:
    """`targets` are the job's `train.lora.targets`."""
    config = model.config.get_text_config().to_dict()
    embeddings = model.get_input_embeddings().weight
    head = model.get_output_embeddings()
    linear_layers = layers.linear_layers(model)
    in_linear_layers = sum(layer.weight.numel() for layer in linear_layers.values() if layer is not head)
    vocabulary, hidden = embeddings.shape
    num_layers = model.config.get_text_config().num_hidden_layers
    return Shape(
        layers=num_layers,
        hidden=hidden,
        vocabulary=vocabulary,
        feed_forward=_active_feed_forward(config, hidden),
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        embeddings=embeddings.numel() + (0 if head.weight is embeddings else head.weight.numel()),
        quantized=in_linear_layers if four_bit else 0,
        cached=_attention_layers(model.config.get_text_config()) * _cached_by_one_layer(config, hidden),
        lora_widths=sum(sum(layers.widths(linear_layers[name])) for name in layers.lora_targets(model, targets)),
        has_experts=layers.has_experts(model),
    )


def _active_feed_forward(config: dict[str, Any], hidden: int) -> int:
    """The inner width that one token passes through: a dense layer's, or that of the experts it is routed to."""
    width = _largest(config.get("moe_intermediate_size") or config.get("intermediate_size") or 4 * hidden)
    return width * _largest(config.get("num_experts_per_tok") or 1)


def _attention_layers(config: Any) -> int:
    """Those whose cache grows with the context. A recurrent layer's state does not."""
    layer_types = getattr(config, "layer_types", None)
    if not layer_types:
        return config.num_hidden_layers
    return sum(kind not in ("linear_attention", "mamba", "conv", "mlp", "moe") for kind in layer_types)


def _cached_by_one_layer(config: dict[str, Any], hidden: int) -> int:
    if latent := config.get("kv_lora_rank"):  # latent attention keeps one compressed vector for keys and values
        return latent + config.get("qk_rope_head_dim", 0)
    heads = config.get("num_attention_heads")
    if not heads:  # GPT-2 and its like, where each head has keys of its own
        return 2 * hidden
    key_heads = _largest(config.get("num_key_value_heads") or heads)
    return 2 * key_heads * _largest(config.get("head_dim") or hidden // _largest(heads))


def _largest(size: int | list[int]) -> int:
    """Some configs give a size for each layer."""
    return max(size) if isinstance(size, list) else size
