"""Running a Transformers model on a pack: one row that holds the tokens of many sequences, with no padding.

Everything in a transformer but attention treats each token alone, given its position. So the model runs as usual on
the pack and its positions, and whoever made the pack supplies the attention, since only they know which tokens belong
together. The engine's attention reads a key-value cache, and the trainer's shares prompts between examples.
A model whose tokens also meet outside attention, as in a convolution, cannot run packed, and takes padded batches.
"""

import logging
from typing import Any, Protocol

import torch
from torch import Tensor
from transformers import AttentionInterface

from reasonray.models.kernels import AttentionSettings, causal_attention, equal_but_for_rounding

log = logging.getLogger(__name__)

IMPLEMENTATION = "reasonray"  # the name under which Transformers knows packed attention
PACKABLE_LAYERS = {"full_attention", "sliding_attention"}
KNOWN_TENSORS = {"position_ids", "cache_position", "s_aux"}  # among the keyword arguments of an attention function


class PackedAttention(Protocol):
    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor, settings: AttentionSettings) -> Tensor:
        """One layer's attention over a pack. The inputs and the output are [1, heads, tokens, head size]."""


def run_packed(model: Any, ids: list[int], positions: list[int], attention: PackedAttention, **kwargs: Any) -> Any:
    """One forward pass of a model for which `enable_packing` succeeded. `positions` count within each sequence."""
    input_ids, position_ids = torch.tensor([[ids], [positions]], device=model.device)  # one copy to the device
    return model(input_ids=input_ids, position_ids=position_ids, use_cache=False, packed=attention, **kwargs)


def one_sequence_attention(
    layer: int, query: Tensor, key: Tensor, value: Tensor, settings: AttentionSettings
) -> Tensor:
    """The attention of a pack that is one whole sequence."""
    return causal_attention(query, key, value, settings)


def window_of(attention: Any) -> int | None:
    """How many keys a query of this attention module sees, if it has a sliding window."""
    layer_types = getattr(attention.config, "layer_types", None)
    may_slide = not layer_types or layer_types[attention.layer_idx] == "sliding_attention"
    return getattr(attention.config, "sliding_window", None) if may_slide else None


def unpackable_layers(config: Any) -> list[str]:
    """The types of a model's layers that rule packing out. Some differ only at lengths that no trial reaches."""
    layer_types = getattr(config.get_text_config(), "layer_types", None) or ()
    return sorted(set(layer_types) - PACKABLE_LAYERS)


@torch.no_grad()
def enable_packing(model: Any) -> bool:
    """Switch the model to packed attention if, on a trial, that gives the model's own logits."""
    config = model.config
    if getattr(config.get_text_config(), "attn_logit_softcapping", None):
        model.set_attn_implementation("eager")  # Transformers' default attention leaves the cap out
    if unpackable_layers(config):
        return False

    parts = {"": config} | {name: getattr(config, name) for name in config.sub_configs}
    original = {name: part._attn_implementation for name, part in parts.items() if part and part._attn_implementation}
    try:
        if _passes_trial(model):
            return True
    except Exception:
        log.info("the trial of packed attention failed", exc_info=True)
    log.warning("this model cannot run packed, and takes padded batches")
    model.set_attn_implementation(original)
    return False


def _passes_trial(model: Any) -> bool:
    """The trial packs one sequence in a shuffled order, which only its attention undoes.

    Any other layer that mixes tokens then mixes the wrong ones, and the logits show it.
    """
    ids = list(range(3, 11))
    shuffle = torch.tensor([5, 0, 7, 2, 4, 1, 6, 3], device=model.device)
    layers = []

    def shuffled_attention(
        layer: int, query: Tensor, key: Tensor, value: Tensor, settings: AttentionSettings
    ) -> Tensor:
        layers.append(layer)
        unshuffle = shuffle.argsort()
        output = causal_attention(query[:, :, unshuffle], key[:, :, unshuffle], value[:, :, unshuffle], settings)
        return output[:, :, shuffle]

    expected = model(input_ids=torch.tensor([ids], device=model.device), use_cache=False).logits[0, shuffle]
    model.set_attn_implementation(IMPLEMENTATION)
    positions = shuffle.tolist()
    shuffled_ids = [ids[position] for position in positions]
    every_token = torch.arange(len(ids), device=model.device)
    output = run_packed(model, shuffled_ids, positions, shuffled_attention, logits_to_keep=every_token)
    once_for_each_layer = 0 < len(layers) == len(set(layers))  # the engine caches one set of keys for each
    precision = model.get_input_embeddings().weight.dtype  # some models raise only their logits to float32
    return once_for_each_layer and equal_but_for_rounding(output.logits[0], expected.to(precision))


def _attention_forward(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Any,
    *,
    packed: PackedAttention,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    """What each attention layer calls. It hands the work to the attention that `run_packed` was given."""
    unknown = [name for name in kwargs.keys() - KNOWN_TENSORS if isinstance(kwargs[name], Tensor)]
    if unknown or attention_mask is not None:  # such as a bias, or the keys that sparse attention has chosen
        raise NotImplementedError(f"attention that takes {unknown or 'a mask of its own'}")
    settings = AttentionSettings(
        scale=kwargs.get("scaling") or query.shape[3] ** -0.5,
        window=window_of(module),
        soft_cap=kwargs.get("softcap"),
        sinks=kwargs.get("s_aux"),
    )
    output = packed(module.layer_idx, query, key, value, settings)
    return output.transpose(1, 2), None  # [1, tokens, heads, head size], and no attention weights


AttentionInterface.register(IMPLEMENTATION, _attention_forward)
