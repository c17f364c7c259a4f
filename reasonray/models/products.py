"""bfloat16 matrix products inside a float32 model, on a CPU that has instructions for them.

Only the products with frozen weights are rounded, and those take most of the time. The residual stream, norms,
attention, biases and adapters stay in float32, so the engine and the trainer differ less than if all were rounded.
"""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from reasonray.models.kernels import is_large_projection
from reasonray.models.layers import linear_layers

EXACT_LOGITS = 8  # of each token: so many of the largest are computed again in float32


class Bfloat16Linear(torch.nn.Linear):
    """A frozen layer whose matrix is bfloat16. Its bias and its output are float32."""

    def forward(self, x: Tensor) -> Tensor:
        y = F.linear(x.bfloat16(), self.weight).float()
        return y if self.bias is None else y + self.bias


def has_bfloat16_instructions() -> bool:
    """Whether this CPU multiplies in bfloat16. Others emulate that, more slowly than they multiply in float32."""
    capabilities = torch.cpu.get_capabilities()
    if not (capabilities.get("avx512_bf16") or capabilities.get("amx_bf16")):
        return False
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def use_bfloat16_products(model: Any) -> None:
    """Change a float32 model's projections in place. Its weights must have been published in bfloat16."""
    for name, layer in linear_layers(model).items():
        if is_large_projection(name, layer):
            layer.__class__ = Bfloat16Linear
            # A new parameter, since an output layer may share its own with the embeddings.
            layer.weight = torch.nn.Parameter(layer.weight.detach().bfloat16(), requires_grad=False)
    head = model.get_output_embeddings()
    if isinstance(head, Bfloat16Linear):
        head.register_forward_hook(partial(_refine_largest_logits, head.weight))


def has_bfloat16_products(model: Any) -> bool:
    return any(isinstance(module, Bfloat16Linear) for module in model.modules())


def input_dtype(layer: torch.nn.Linear) -> torch.dtype:
    """The dtype in which a linear layer takes its input and gives its output."""
    return torch.float32 if isinstance(layer, Bfloat16Linear) else layer.weight.dtype


def _refine_largest_logits(weight: Tensor, head: Any, inputs: tuple[Tensor, ...], logits: Tensor) -> None:
    """bfloat16 rounds a logit of 20 to an eighth, which would double the difference between engine and trainer.

    The few largest hold nearly all the probability. `weight` is the head's, which an engine later packs away.
    """
    tokens = logits.topk(EXACT_LOGITS, sorted=False).indices  # [..., largest]
    hidden = inputs[0].float()[..., None, :]  # [..., 1, hidden size]
    exact = (weight[tokens] * hidden).sum(-1)
    if head.bias is not None:
        exact += head.bias[tokens]
    logits.scatter_(-1, tokens, exact)
