"""From the last hidden states to the targets' log-probabilities, with only a chunk of the logits in memory at once."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from reasonray.models.kernels import linear
from reasonray.models.memory import LOGIT_CHUNK
from reasonray.models.products import Bfloat16Linear

# Outputs of the output layer on which no cap has an effect, and on which any cap is reached.
TINY_LOGIT = 2.0**-12
HUGE_LOGIT = 2.0**30


@dataclass(frozen=True)
class LogitTransform:
    """What a model does to its logits after the output layer: it scales them, and then caps them softly."""

    scale: float = 1.0
    cap: float | None = None

    def __call__(self, logits: Tensor) -> Tensor:
        if self.cap:
            return (logits.float() * (self.scale / self.cap)).tanh() * self.cap
        return logits if self.scale == 1 else logits.float() * self.scale


@torch.no_grad()
def measure_transform(model: Any) -> LogitTransform | None:
    """Families name these numbers in many ways, so they are read off the model's answer to made-up logits.

    Returns None if the model does something else to its logits.
    """
    head = model.get_output_embeddings()
    ramp = torch.linspace(-100, 100, head.out_features, device=model.device)
    made_up = torch.stack([torch.full_like(ramp, TINY_LOGIT), torch.full_like(ramp, HUGE_LOGIT), ramp])
    with head.register_forward_hook(lambda *_: made_up[None].clone()):
        ids = torch.arange(3, 6, device=model.device)[None]
        tiny, huge, transformed_ramp = model(input_ids=ids, use_cache=False).logits[0].float()
    scale = tiny[0].item() / TINY_LOGIT
    ceiling = huge[0].item()
    transform = LogitTransform(scale, ceiling if ceiling < scale * HUGE_LOGIT / 2 else None)
    if transformed_ramp.shape == ramp.shape and torch.allclose(transform(ramp), transformed_ramp, atol=1e-4):
        return transform
    return None


def target_logprobs(head: Any, transform: LogitTransform, hidden: Tensor, targets: Tensor) -> Tensor:
    """`hidden` is the output layer's input before each target: [targets, hidden size]."""

    def logprobs(states: Tensor, tokens: Tensor) -> Tensor:
        return -F.cross_entropy(transform(head(states)).float(), tokens, reduction="none")

    chunks = list(zip(hidden.split(LOGIT_CHUNK), targets.split(LOGIT_CHUNK), strict=True))
    if type(head) in (torch.nn.Linear, Bfloat16Linear) and not head.weight.requires_grad:
        return torch.cat([_FrozenHead.apply(states, head, transform, tokens) for states, tokens in chunks])
    # Logits outweigh a small model, so all but the last chunk's are recomputed in the backward pass.
    recomputed = [checkpoint(logprobs, *chunk, use_reentrant=False) for chunk in chunks[:-1]]
    return torch.cat([*recomputed, logprobs(*chunks[-1])])


class _FrozenHead(torch.autograd.Function):
    """The log-probability of each target token, from [tokens, hidden size] through an output layer that is frozen.

    Autograd would keep [tokens, vocabulary] for the backward pass, which can outweigh the model. But a target's
    log-probability depends on only its own hidden state, with the gradient `(one_hot(target) - softmax) @ weight`.
    The forward pass computes that at once and keeps only it, so the backward pass just scales each row.
    """

    @staticmethod
    def forward(ctx: Any, hidden: Tensor, head: torch.nn.Linear, transform: LogitTransform, targets: Tensor) -> Tensor:
        with torch.autocast(hidden.device.type, enabled=False):
            logits = transform(_outputs(head, hidden))  # [tokens, vocabulary]
            logprobs = logits.log_softmax(-1, dtype=torch.float32)  # bfloat16 would be off by up to 0.04 a token
            chosen = logprobs.gather(1, targets[:, None])  # [tokens, 1]
            if ctx.needs_input_grad[0]:
                # softmax - one_hot(target), in place. `expm1` stays precise where the target is almost certain.
                errors = logprobs.exp_().scatter_(1, targets[:, None], chosen.expm1())
                if transform.cap:  # times the slope of tanh, which is 1 - tanh squared
                    errors.addcmul_(errors, logits.square_(), value=-(transform.cap**-2))
                # Not `linear`, which would copy so large a weight to transpose it.
                ctx.save_for_backward(errors.to(head.weight.dtype) @ head.weight)
        ctx.scale = transform.scale
        return chosen[:, 0]

    @staticmethod
    def backward(ctx: Any, grad_logprobs: Tensor) -> tuple[Tensor | None, ...]:
        (negated_gradient,) = ctx.saved_tensors  # [tokens, hidden size]
        return negated_gradient * (-ctx.scale * grad_logprobs[:, None]), None, None, None


def _outputs(head: torch.nn.Linear, hidden: Tensor) -> Tensor:
    if isinstance(head, Bfloat16Linear):  # called as a module, so that it refines its largest logits
        return head(hidden)
    return linear(hidden.to(head.weight.dtype), head.weight, head.bias)
