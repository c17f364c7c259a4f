"""The fastest kernel on each device for a linear layer, causal attention and RMS norm."""

import contextlib
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.utils.checkpoint import checkpoint

MAX_SCORES = 2**24  # attention scores in memory at once, where no fused kernel can be used
QUERY_BLOCK = 512  # queries in one call of a fused kernel that needs a mask
MIN_ONEDNN_WEIGHTS = 2**14  # with a smaller matrix, a call of oneDNN costs more than it saves


@dataclass(frozen=True)
class AttentionSettings:
    """What one layer's attention does beyond being causal."""

    scale: float
    window: int | None = None  # a query sees only so many keys, its own included
    soft_cap: float | None = None  # of the scores
    sinks: Tensor | None = None  # for each head, a score that takes weight and has no value

    @property
    def fusable(self) -> bool:
        """Whether PyTorch's fused kernels can compute it."""
        return not self.soft_cap and self.sinks is None


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` without gradients. On an AMD CPU, oneDNN's product is a third faster than the default, MKL's.

    With a float32 input and a bfloat16 matrix, only the product is in bfloat16.
    """
    if not x.numel():  # as for an expert that got no token; oneDNN refuses an empty input
        return x.new_empty(*x.shape[:-1], len(weight))
    if x.dtype == torch.float32 and weight.dtype == torch.bfloat16:
        product = _onednn_linear if weight.is_mkldnn else F.linear  # which itself calls oneDNN for this dtype
        y = product(x.bfloat16(), weight).float()
        return y if bias is None else y.add_(bias)
    large = weight.numel() >= MIN_ONEDNN_WEIGHTS
    if large and x.is_cpu and x.dtype == torch.float32 and torch.backends.mkldnn.is_available():
        return _onednn_linear(x, weight, bias)
    return F.linear(x, weight, bias)


def _onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")


def is_large_projection(name: str, module: Any) -> bool:
    """Whether a module may get another kernel. Others, such as routers, may have code that reads their matrix."""
    is_plain = type(module) is torch.nn.Linear
    return is_plain and name.endswith(("_proj", "lm_head")) and module.weight.numel() >= MIN_ONEDNN_WEIGHTS


def causal_attention(query: Tensor, key: Tensor, value: Tensor, settings: AttentionSettings) -> Tensor:
    """Causal attention over tensors of [batch, heads, tokens, head size].

    There may be fewer queries than keys: the queries are then the sequence's last tokens.
    """
    num_queries = query.shape[2]
    num_keys = key.shape[2]
    # Under autocast, the rotary embedding leaves these two in float32.
    query = query.to(value.dtype)
    key = key.to(value.dtype)
    if not settings.fusable:
        return _unfused_attention_in_blocks(query, key, value, settings)
    if not settings.window or num_keys <= settings.window:
        if num_queries == num_keys:  # the fastest case: the kernel's own causal mask is right
            return _fused_attention(query, key, value, None, settings)
        if query.is_cuda:  # whose kernels need no tensor for this mask
            return _fused_attention(query, key, value, causal_lower_right(num_queries, num_keys), settings)
    return _fused_attention_in_blocks(query, key, value, settings)


def _fused_attention(query: Tensor, key: Tensor, value: Tensor, mask: Any, settings: AttentionSettings) -> Tensor:
    if query.is_cuda and mask is not None:  # CUDA's fused kernels take a mask only with a key head for each query head
        key = _repeat_heads(key, query.shape[1])
        value = _repeat_heads(value, query.shape[1])
    grouped_query = key.shape[1] < query.shape[1]
    return F.scaled_dot_product_attention(
        query, key, value, mask, is_causal=mask is None, scale=settings.scale, enable_gqa=grouped_query
    )


def _repeat_heads(tensor: Tensor, heads: int) -> Tensor:
    return tensor if tensor.shape[1] == heads else tensor.repeat_interleave(heads // tensor.shape[1], dim=1)


def _fused_attention_in_blocks(query: Tensor, key: Tensor, value: Tensor, settings: AttentionSettings) -> Tensor:
    """A mask of all queries and keys would grow with the square of the length. Each block's is a corner of one."""
    if query.is_cuda:  # once, or the backward pass would keep a copy for each block
        key = _repeat_heads(key, query.shape[1])
        value = _repeat_heads(value, query.shape[1])
    block_size = min(QUERY_BLOCK, query.shape[2])
    most_keys = _most_keys(block_size, key.shape[2], settings.window)
    visible = _causal_mask(block_size, most_keys, settings.window, query.device)
    bias = query.new_zeros(visible.shape).masked_fill_(~visible, -torch.inf)  # or each call would convert its own

    def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        corner = bias[-queries.shape[2] :, -keys.shape[2] :]
        if query.is_cuda and corner.shape != bias.shape:  # CUDA's kernels read a mask only at an aligned address
            corner = corner.clone(memory_format=torch.contiguous_format)
        return _fused_attention(queries, keys, values, corner, settings)

    return _in_blocks(attend, query, key, value, block_size, settings.window)


def attention_weights(scores: Tensor, mask: Tensor, settings: AttentionSettings) -> Tensor:
    """From scaled scores of [batch, key heads, group, queries, keys], where a group's query heads share a key head."""
    if settings.soft_cap:
        scores = (scores / settings.soft_cap).tanh() * settings.soft_cap
    scores = torch.where(mask, scores, -torch.inf)
    if settings.sinks is None:
        return scores.softmax(-1, dtype=torch.float32)
    sinks = settings.sinks.view(*scores.shape[1:3], 1, 1).expand(*scores.shape[:-1], 1)
    return torch.cat([scores, sinks], dim=-1).softmax(-1, dtype=torch.float32)[..., :-1]


def unfused_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, settings: AttentionSettings) -> Tensor:
    """Attention with all its scores in memory. `mask` broadcasts to [batch, key heads, group, queries, keys]."""
    batch, heads, num_queries, head_size = query.shape
    # The query heads that share a key head act as that head's queries, so no key is repeated.
    grouped = (query * settings.scale).reshape(batch, key.shape[1], -1, head_size)
    scores = (grouped @ key.mT).unflatten(2, (-1, num_queries))
    weights = attention_weights(scores, mask, settings).to(value.dtype)
    return (weights.flatten(2, 3) @ value).view(batch, heads, num_queries, -1)


def _unfused_attention_in_blocks(query: Tensor, key: Tensor, value: Tensor, settings: AttentionSettings) -> Tensor:
    """With several blocks, the backward pass computes each one's scores again."""

    def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        mask = _causal_mask(queries.shape[2], keys.shape[2], settings.window, query.device)
        return unfused_attention(queries, keys, values, mask, settings)

    batch, heads, num_queries, _ = query.shape
    block_size = max(1, MAX_SCORES // (batch * heads * key.shape[2]))
    if block_size >= num_queries:
        return attend(query, key, value)
    recomputed = partial(checkpoint, attend, use_reentrant=False)
    return _in_blocks(recomputed, query, key, value, block_size, settings.window)


def _in_blocks(
    attend: Callable[..., Tensor], query: Tensor, key: Tensor, value: Tensor, block_size: int, window: int | None
) -> Tensor:
    """Call `attend` on each block of queries, with only the keys and values that the block can see."""
    outputs = []
    end = key.shape[2] - query.shape[2]  # in the sequence, of the blocks so far
    for block in query.split(block_size, dim=2):
        end += block.shape[2]
        seen = slice(end - _most_keys(block.shape[2], end, window), end)
        outputs.append(attend(block, key[:, :, seen], value[:, :, seen]))
    return torch.cat(outputs, dim=2)


def _most_keys(num_queries: int, num_keys: int, window: int | None) -> int:
    """How many of a sequence's keys its last queries see between them."""
    return min(num_keys, num_queries + window - 1) if window else num_keys


def _causal_mask(num_queries: int, num_keys: int, window: int | None, device: torch.device) -> Tensor:
    first_query = num_keys - num_queries  # its position in the sequence
    mask = torch.ones(num_queries, num_keys, dtype=torch.bool, device=device).tril(first_query)
    return mask.triu(first_query - window + 1) if window else mask


@torch.no_grad()
def fuse_norms(model: Any) -> None:
    """Run each RMS norm as one kernel in place of eight, if on a trial input that gives the same result."""
    for module in model.modules():
        if not (type(module).__name__.endswith("RMSNorm") and hasattr(module, "variance_epsilon")):
            continue
        if not isinstance(getattr(module, "weight", None), torch.nn.Parameter):  # a placeholder may be of any size
            continue
        with contextlib.suppress(AttributeError, RuntimeError, TypeError):  # a norm with other weights or inputs
            trial = torch.linspace(-1, 3, len(module.weight)).to(module.weight)[None]
            same_result = equal_but_for_rounding(_rms_norm(module, trial), module(trial))
            takes_one_input = len(inspect.signature(module.forward).parameters) == 1
            if same_result and takes_one_input:
                module.forward = partial(_rms_norm, module)


def _rms_norm(norm: Any, x: Tensor) -> Tensor:
    with torch.autocast(x.device.type, enabled=False):
        return F.rms_norm(x, norm.weight.shape, norm.weight.to(x.dtype), norm.variance_epsilon)


def equal_but_for_rounding(actual: Tensor, expected: Tensor) -> bool:
    """Whether a fast path gave what the model's own code gives, within the rounding of its precision."""
    tolerance = 1e-4 if expected.dtype == torch.float32 else 5e-2
    return bool((actual - expected).float().norm() <= tolerance * expected.float().norm())
