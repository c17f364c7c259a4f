"""Running a Transformers model on a pack: one row that holds the tokens of many sequences, with no padding.

Everything in a transformer but attention treats each token alone, given its position. So the model runs as usual on
the pack and its positions, and whoever made the pack supplies the attention, since only they know which tokens belong
together. The engine's attention reads a key-value cache, and the trainer's shares prompts between examples.
A model whose tokens also meet outside attention, as in a convolution, cannot run packed.
"""

import logging
from typing import Any, Protocol

import torch
from torch import Tensor
from transformers import AttentionInterface

from reasonray.models.kernels import causal_attention, equal_but_for_rounding

log = logging.getLogger(__name__)

IMPLEMENTATION = "reasonray"  # the name under which Transformers knows packed attention


class PackedAttention(Protocol):
    def __call__(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        """One layer's attention over a pack. The inputs and the output are [1, heads, tokens, head size]."""


def run_packed(model: Any, ids: list[int], positions: list[int], attention: PackedAttention, **kwargs: Any) -> Any:
    """One forward pass of a model for which `enable_packing` succeeded. `positions` count within each sequence."""
    input_ids, position_ids = torch.tensor([[ids], [positions]], device=model.device)  # one copy to the device
    return model(input_ids=input_ids, position_ids=position_ids, use_cache=False, packed=attention, **kwargs)


@torch.no_grad()
def enable_packing(model: Any) -> bool:
    """Switch the model to packed attention if, on a trial, that gives the model's own logits.

    The trial packs one sequence in a shuffled order, which only its attention undoes. Any other layer that mixes
    tokens then mixes the wrong ones, and the logits show it.
    """
    if _changes_with_length(model.config.get_text_config()):
        return False

    ids = list(range(3, 11))
    shuffle = torch.tensor([5, 0, 7, 2, 4, 1, 6, 3], device=model.device)

    def shuffled_attention(
        layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        unshuffle = shuffle.argsort()
        output = causal_attention(query[:, :, unshuffle], key[:, :, unshuffle], value[:, :, unshuffle], scale, window)
        return output[:, :, shuffle]

    original = model.config._attn_implementation
    expected = model(input_ids=torch.tensor([ids], device=model.device), use_cache=False).logits[0, shuffle]
    try:
        model.set_attn_implementation(IMPLEMENTATION)
        positions = shuffle.tolist()
        shuffled_ids = [ids[position] for position in positions]
        every_token = torch.arange(len(ids), device=model.device)
        output = run_packed(model, shuffled_ids, positions, shuffled_attention, logits_to_keep=every_token)
        if equal_but_for_rounding(output.logits[0], expected):
            return True
    except Exception:
        log.info("this model cannot run packed, and takes the ordinary path", exc_info=True)
    model.set_attn_implementation(original)
    return False


def _changes_with_length(config: Any) -> bool:
    """Whether the model may do something on long sequences that a short trial cannot show."""
    layer_types = set(getattr(config, "layer_types", None) or ())
    if layer_types - {"full_attention", "sliding_attention"}:
        return True
    rope = str(getattr(config, "rope_parameters", ""))
    return "dynamic" in rope or "longrope" in rope


def _attention_forward(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _mask: Any,
    *,
    packed: PackedAttention,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    """What each attention layer calls. It hands the work to the attention that `run_packed` was given."""
    if kwargs.get("softcap") or kwargs.get("s_aux") is not None:
        raise NotImplementedError("attention with a soft cap or sinks")
    layer_types = getattr(module.config, "layer_types", None)
    may_slide = not layer_types or layer_types[module.layer_idx] == "sliding_attention"
    window = getattr(module.config, "sliding_window", None) if may_slide else None
    output = packed(module.layer_idx, query, key, value, kwargs.get("scaling"), window)
    return output.transpose(1, 2), None  # [1, tokens, heads, head size], and no attention weights


AttentionInterface.register(IMPLEMENTATION, _attention_forward)
