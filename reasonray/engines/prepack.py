"""Stores a model's projections in the layout that a CPU's kernels read, so that no product has to rearrange them."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from reasonray.models.kernels import is_large_projection, linear
from reasonray.models.products import Bfloat16Linear

EXPECTED_ROWS = 64  # of a product's input; oneDNN chooses the layout by it


def prepack(model: Any) -> None:
    """Change the model in place. It can then only run forward, and its projections' `weight` tensors are empty."""
    for name, module in model.named_modules():
        in_bfloat16 = isinstance(module, Bfloat16Linear)
        if not (in_bfloat16 or is_large_projection(name, module)):
            continue
        # A step with few rows waits for memory, so 16-bit weights halve it. The arithmetic stays float32.
        if not in_bfloat16 and torch.backends.quantized.engine == "x86" and _fits_16_bits(module.weight):
            weight = torch.ops.quantized.linear_prepack_fp16(module.weight, module.bias)
            module.forward = partial(torch.ops.quantized.linear_dynamic_fp16, W_prepack=weight)  # type: ignore[method-assign]
        elif torch.backends.mkldnn.is_available():
            weight = torch.ops.mkldnn._reorder_linear_weight(module.weight, EXPECTED_ROWS)
            module.forward = partial(linear, weight=weight, bias=module.bias)  # type: ignore[method-assign]
        else:
            continue
        module.weight = torch.nn.Parameter(module.weight.new_empty(0))  # frees the unpacked copy


def _fits_16_bits(weight: Tensor) -> bool:
    """Whether float16 changes the matrix by less than float32's own rounding, as for a model saved in bfloat16."""
    rounding_error = (weight.half().float() - weight).norm()
    return bool(rounding_error <= torch.finfo(torch.float32).eps * weight.norm())
