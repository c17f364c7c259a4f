"""LoRA with hand-written gradients: the same values in fewer passes over memory."""

from functools import partial
from typing import Any

import peft
import torch
from torch import Tensor

from reasonray.models.kernels import linear
from reasonray.models.products import Bfloat16Linear, input_dtype


def fuse_lora(model: Any) -> None:
    """Replace the forward pass of PEFT's plain LoRA layers, which copies each input and output several times."""
    for layer in model.modules():
        if type(layer) is peft.tuners.lora.Linear and type(layer.base_layer) in (torch.nn.Linear, Bfloat16Linear):
            layer.forward = partial(_lora_forward, layer)


def _lora_forward(layer: Any, x: Tensor) -> Tensor:
    base = layer.base_layer
    if layer.disable_adapters:
        return base(x)
    (adapter,) = layer.active_adapters
    down = layer.lora_A[adapter].weight
    up = layer.lora_B[adapter].weight
    return _Lora.apply(x.to(input_dtype(base)), base.weight, base.bias, down, up, layer.scaling[adapter])


class _Lora(torch.autograd.Function):
    """A frozen linear layer with a LoRA update. `weight` is [out, in], `down` is [rank, in] and `up` is [out, rank].

    Forward:
        hidden = x @ down.T
        y = x @ weight.T + bias + scale * hidden @ up.T
    Backward:
        grad_hidden = scale * grad_y @ up
        grad_x = grad_y @ weight + grad_hidden @ down
        grad_down = grad_hidden.T @ x
        grad_up = scale * grad_y.T @ hidden

    Both sums are made in place by `addmm_`, so the update never exists as a tensor as wide as the layer.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Any, down: Tensor, up: Tensor, scale: float) -> Tensor:
        down = down.to(x.dtype)
        up = up.to(x.dtype)
        # Autocast would change the dtype of the products, but not of the sum in place.
        with torch.autocast(x.device.type, enabled=False):
            y = linear(x, weight, bias)
            hidden = x.flatten(0, -2) @ down.T  # [tokens, rank]
            y.flatten(0, -2).addmm_(hidden, up.T, alpha=scale)
        ctx.scale = scale
        ctx.save_for_backward(x, weight, down, up, hidden)
        return y

    @staticmethod
    def backward(ctx: Any, grad_y: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, down, up, hidden = ctx.saved_tensors
        grad_y = grad_y.flatten(0, -2)  # [tokens, out]
        grad_hidden = (grad_y @ up).mul_(ctx.scale)  # [tokens, rank]
        grad_x = None
        if ctx.needs_input_grad[0]:  # not in the first layer, whose input comes from frozen embeddings
            grad_x = linear(grad_y, weight.T).addmm_(grad_hidden, down).view(x.shape)
        grad_down = grad_hidden.T @ x.flatten(0, -2)
        grad_up = (grad_y.T @ hidden).mul_(ctx.scale)
        return grad_x, None, None, grad_down, grad_up, None
