"""The fastest kernel on each device for a linear layer, causal attention and RMS norm."""

import contextlib
import inspect
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` without gradients. On an AMD CPU, oneDNN's product is a third faster than the default, MKL's."""
    if not x.numel():  # as for an expert that got no token; oneDNN refuses an empty input
        return x.new_empty(*x.shape[:-1], len(weight))
    if x.is_cpu and x.dtype == torch.float32 and torch.backends.mkldnn.is_available():
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


def causal_attention(query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None) -> Tensor:
    """Causal attention over tensors of [batch, heads, tokens, head size].

    There may be fewer queries than keys: the queries are then the sequence's last tokens. With a sliding `window`,
    a query sees only that many keys, its own included.
    """
    num_queries = query.shape[2]
    num_keys = key.shape[2]
    # Under autocast, the rotary embedding leaves these two in float32.
    query = query.to(value.dtype)
    key = key.to(value.dtype)

    mask: Any = None  # the fastest case: the kernel's own causal mask is right
    if window and num_keys > window:
        first_query = num_keys - num_queries  # its position in the sequence
        everything = torch.ones(num_queries, num_keys, dtype=torch.bool, device=query.device)
        mask = everything.tril(first_query).triu(first_query - window + 1)
    elif num_queries < num_keys:
        mask = causal_lower_right(num_queries, num_keys)

    if query.is_cuda and mask is not None:  # CUDA's fused kernels take a mask only with a key head for each query head
        key = key.repeat_interleave(query.shape[1] // key.shape[1], dim=1)
        value = value.repeat_interleave(query.shape[1] // value.shape[1], dim=1)
    grouped_query = key.shape[1] < query.shape[1]
    return F.scaled_dot_product_attention(
        query, key, value, mask, is_causal=mask is None, scale=scale, enable_gqa=grouped_query
    )


@torch.no_grad()
def fuse_norms(model: Any) -> None:
    """Run each RMS norm as one kernel in place of eight, if on a trial input that gives the same result."""
    for module in model.modules():
        if not (type(module).__name__.endswith("RMSNorm") and hasattr(module, "variance_epsilon")):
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
