"""LoRA and the output layer with hand-written gradients: the same values in fewer passes over memory."""

from functools import partial
from typing import Any

import peft
import torch
from torch import Tensor

from reasonray.models.kernels import linear


def fuse_lora(model: Any) -> None:
    """Replace the forward pass of PEFT's plain LoRA layers, which copies each input and output several times."""
    for layer in model.modules():
        if type(layer) is peft.tuners.lora.Linear and type(layer.base_layer) is torch.nn.Linear:
            layer.forward = partial(_lora_forward, layer)


def _lora_forward(layer: Any, x: Tensor) -> Tensor:
    base = layer.base_layer
    if layer.disable_adapters:
        return base(x)
    (name,) = layer.active_adapters
    factors = layer.lora_A[name].weight, layer.lora_B[name].weight
    return _Lora.apply(x.to(base.weight.dtype), base.weight, base.bias, *factors, layer.scaling[name])


class _Lora(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Any, down: Tensor, up: Tensor, scale: float) -> Tensor:
        down, up, ctx.scale = down.to(x.dtype), up.to(x.dtype), scale
        # Autocast would change the dtype of the products, but not of the sum in place.
        with torch.autocast(x.device.type, enabled=False):
            y = linear(x, weight, bias)
            low = x.flatten(0, -2) @ down.T
            y.flatten(0, -2).addmm_(low, up.T, alpha=scale)
        ctx.save_for_backward(x, weight, down, up, low)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, down, up, low = ctx.saved_tensors
        dy = dy.flatten(0, -2)
        dlow = (dy @ up).mul_(ctx.scale)
        dx = linear(dy, weight.T).addmm_(dlow, down).view(x.shape) if ctx.needs_input_grad[0] else None
        return dx, None, None, dlow.T @ x.flatten(0, -2), (dy.T @ low).mul_(ctx.scale), None


class FrozenHead(torch.autograd.Function):
    """Each target's log-probability. Its gradient is found at once, so logits are neither kept nor recomputed."""

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, head: torch.nn.Linear, targets: Tensor) -> Tensor:
        with torch.autocast(hidden.device.type, enabled=False):
            logits = linear(hidden.to(head.weight.dtype), head.weight, head.bias)
            logprobs = logits.log_softmax(-1, dtype=torch.float32)  # bfloat16 would be off by up to 0.04 a token
            picked = logprobs.gather(1, targets[:, None])
            if ctx.needs_input_grad[0]:
                errors = logprobs.exp_().scatter_(1, targets[:, None], picked.expm1())
                # Not `linear`, which would copy so large a weight to transpose it.
                ctx.save_for_backward(errors.to(head.weight.dtype) @ head.weight)
        return picked[:, 0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.saved_tensors[0] * -grad[:, None], None, None
