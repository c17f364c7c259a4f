"""The decoder layer of Llama, Mistral and Qwen in half as many calls, for the Transformers engine on a CPU.

With few rows in a step, the calls take as long as the arithmetic. So queries, keys and values come from one product,
and so do the MLP's gate and its input. Other families run Transformers' own layers.
"""

import logging
from typing import Any

import torch
from torch import Tensor

from reasonray.engines.lora import Adapters
from reasonray.models.kernels import AttentionSettings, equal_but_for_rounding
from reasonray.models.loading import is_4bit
from reasonray.models.packing import PackedAttention, one_sequence_attention, run_packed, window_of

log = logging.getLogger(__name__)

FUSABLE = {"LlamaDecoderLayer", "MistralDecoderLayer", "Qwen2DecoderLayer", "Qwen3DecoderLayer"}
TRIAL_TOKENS = list(range(3, 11))


def fuse_layers(model: Any, adapters: Adapters) -> None:
    """Change a float32 model that runs packed, if on a trial that gives the model's own logits."""
    layers = {name: module for name, module in model.named_modules() if type(module).__name__ in FUSABLE}
    if not layers or is_4bit(model):
        return

    def trial() -> Tensor:
        return run_packed(model, TRIAL_TOKENS, list(range(len(TRIAL_TOKENS))), one_sequence_attention).logits

    expected = trial()
    try:
        fused = {layer: _FusedLayer(name, layer, adapters) for name, layer in layers.items()}
        for layer, forward in fused.items():
            layer.forward = forward
        passes = equal_but_for_rounding(trial(), expected)
    except Exception:
        log.info("the trial of fused layers failed", exc_info=True)
        passes = False
    if passes:
        for layer, forward in fused.items():
            forward.take_over(layer)
        return
    log.warning("this version of Transformers computes the model's layers in another way, so they are not fused")
    for layer in layers.values():
        vars(layer).pop("forward", None)


class _Projections:
    """Linear layers that take the same input, as one. Each keeps its name, by which adapters know it."""

    def __init__(self, prefix: str, parent: Any, names: list[str], adapters: Adapters) -> None:
        self._adapters = adapters
        self._names = [f"{prefix}.{name}" for name in names]
        self._parts = [getattr(parent, name) for name in names]
        self._widths = [part.out_features for part in self._parts]
        self.joined = torch.nn.Linear(self._parts[0].in_features, sum(self._widths), bias=False, device="meta")
        self.joined.weight = _frozen(torch.cat([part.weight for part in self._parts]))
        if self._parts[0].bias is not None:
            self.joined.bias = _frozen(torch.cat([part.bias for part in self._parts]))
        for part, rows in zip(self._parts, self.joined.weight.split(self._widths), strict=True):
            part.weight = _frozen(rows)  # a view, so that the model is not in memory twice

    def __call__(self, x: Tensor) -> Tensor:
        """From [tokens, in] to [tokens, all the layers' outputs side by side]."""
        y = self.joined.forward(x)
        if self._adapters.are_in_use:
            for name, columns in zip(self._names, y.split_with_sizes(self._widths, dim=1), strict=True):
                self._adapters.add_updates(name, x, columns)
        return y

    def empty_parts(self) -> None:
        for part in self._parts:
            part.weight = _frozen(part.weight.new_empty(0))


class _FusedLayer:
    """Takes the place of a decoder layer's `forward`."""

    def __init__(self, name: str, layer: Any, adapters: Adapters) -> None:
        attention = layer.self_attn
        self._projections = {
            "qkv": _Projections(f"{name}.self_attn", attention, ["q_proj", "k_proj", "v_proj"], adapters),
            "output": _Projections(f"{name}.self_attn", attention, ["o_proj"], adapters),
            "gate_up": _Projections(f"{name}.mlp", layer.mlp, ["gate_proj", "up_proj"], adapters),
            "down": _Projections(f"{name}.mlp", layer.mlp, ["down_proj"], adapters),
        }
        self._attention_norm = _Norm.of(layer.input_layernorm)
        self._mlp_norm = _Norm.of(layer.post_attention_layernorm)
        self._activation = layer.mlp.act_fn.forward
        self._number = attention.layer_idx
        self._settings = AttentionSettings(attention.scaling, window_of(attention))

        self._head_size = attention.head_dim
        self._heads = [attention.config.num_attention_heads, attention.config.num_key_value_heads]  # of queries, keys
        self._signs = torch.tensor([-1.0, 1.0]).repeat_interleave(self._head_size // 2)
        self._head_norm = None
        if hasattr(attention, "q_norm"):  # Qwen3 norms each head of its queries and keys
            weights = torch.stack([attention.q_norm.weight, attention.k_norm.weight])
            by_head = weights.repeat_interleave(torch.tensor(self._heads), dim=0)
            self._head_norm = _Norm(by_head, attention.q_norm.variance_epsilon)

    def take_over(self, layer: Any) -> None:
        """Make the joined matrices the model's own, which may then be given another format or layout."""
        for name, projections in self._projections.items():
            projections.empty_parts()
            layer.add_module(f"fused_{name}_proj", projections.joined)

    def __call__(
        self, hidden: Tensor, *, position_embeddings: tuple[Tensor, Tensor], packed: PackedAttention, **_: Any
    ) -> Tensor:
        """`hidden` is [1, tokens, hidden size]."""
        x = hidden[0]
        attended = self._attend(self._attention_norm(x), *position_embeddings, packed)
        x = self._projections["output"](attended).add_(x)
        gate, up = self._projections["gate_up"](self._mlp_norm(x)).chunk(2, dim=1)
        return self._projections["down"](self._activation(gate).mul_(up)).add_(x)[None]

    def _attend(self, x: Tensor, cos: Tensor, sin: Tensor, packed: PackedAttention) -> Tensor:
        heads = self._projections["qkv"](x).view(1, len(x), -1, self._head_size)
        queries_and_keys, values = heads.split_with_sizes([sum(self._heads), self._heads[1]], dim=2)
        if self._head_norm:
            queries_and_keys = self._head_norm(queries_and_keys)
        # The rotary embedding turns the pair (a, b), whose parts lie half a head apart, towards (-b, a).
        swapped = queries_and_keys.roll(self._head_size // 2, dims=3)
        rotated = swapped.mul_((sin * self._signs)[:, :, None]).addcmul_(queries_and_keys, cos[:, :, None])
        queries, keys = rotated.transpose(1, 2).split_with_sizes(self._heads, dim=1)
        output = packed(self._number, queries, keys, values.transpose(1, 2), self._settings)
        return output.transpose(1, 2).reshape(len(x), -1)


class _Norm:
    """An RMS norm that passes over its input three times, where Transformers' does four."""

    def __init__(self, weight: Tensor, epsilon: float) -> None:
        self._weight = weight.detach()
        self._epsilon = torch.tensor(epsilon)

    @classmethod
    def of(cls, norm: Any) -> "_Norm":
        return cls(norm.weight, norm.variance_epsilon)

    def __call__(self, x: Tensor) -> Tensor:
        length = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
        mean_square = torch.addcmul(self._epsilon, length, length, value=1 / x.shape[-1])
        return (x * mean_square.rsqrt_()).mul_(self._weight)


def _frozen(tensor: Tensor) -> torch.nn.Parameter:
    return torch.nn.Parameter(tensor, requires_grad=False)
