"""Stores a model's projections in the layout that a CPU's kernels read, so that no product has to rearrange them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from reasonray.models.kernels import is_large_projection, linear
from reasonray.models.products import Bfloat16Linear

EXPECTED_ROWS = 64  # of a product's input; oneDNN chooses the layout by it
FEW_ROWS = 4  # up to so many, a product waits for memory, which FBGEMM's float32 kernel reads faster than oneDNN's

_Kernel = Callable[[Tensor], Tensor]


def prepack(model: Any) -> None:
    """Change the model in place. It can then only run forward, and its projections' `weight` tensors are empty."""
    for name, module in model.named_modules():
        if isinstance(module, Bfloat16Linear):
            kernel = _onednn_kernel(module)
            if for_few_rows := _fbgemm_kernel(module):  # the two layouts together take what float32 would
                kernel = partial(_by_rows, for_few_rows, kernel)
        elif is_large_projection(name, module):
            kernel = _fbgemm_kernel(module) or _onednn_kernel(module)
        else:
            continue
        if kernel:
            module.forward = kernel
            module.weight = torch.nn.Parameter(module.weight.new_empty(0))  # frees the unpacked copy


def _fbgemm_kernel(layer: Any) -> _Kernel | None:
    """A step with few rows waits for memory, so 16-bit weights halve it. The arithmetic stays float32."""
    matrix = layer.weight.float()
    if torch.backends.quantized.engine != "x86" or not _fits_16_bits(matrix):
        return None
    packed = torch.ops.quantized.linear_prepack_fp16(matrix, layer.bias)
    return partial(torch.ops.quantized.linear_dynamic_fp16, W_prepack=packed)


def _onednn_kernel(layer: Any) -> _Kernel | None:
    if not torch.backends.mkldnn.is_available():
        return None
    packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight, EXPECTED_ROWS)
    return partial(linear, weight=packed, bias=layer.bias)


def _by_rows(for_few_rows: _Kernel, for_many_rows: Any, x: Tensor) -> Tensor:
    return for_few_rows(x) if x.numel() <= FEW_ROWS * x.shape[-1] else for_many_rows(x)


def _fits_16_bits(weight: Tensor) -> bool:
    """Whether float16 changes the matrix by less than float32's own rounding, as for a model saved in bfloat16."""
    rounding_error = (weight.half().float() - weight).norm()
    return bool(rounding_error <= torch.finfo(torch.float32).eps * weight.norm())
