"""The gradient of one step's mean token loss, however the step is split over passes and workers."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.tensor import DTensor

from reasonray.records import Example
from reasonray.training import plan
from reasonray.training.logprobs import Scorer

_FILLER = plan.bare_pack([0, 0])
TRIAL_TOKENS = 256


class Gradients:
    def __init__(self, scorer: Scorer, micro_batch_tokens: int | None) -> None:
        self._scorer, self._device = scorer, scorer.model.device
        self._budget = micro_batch_tokens or plan.default_micro_batch(self._device.type == "cuda")
        self._in_step = any(isinstance(p, DTensor) for p in scorer.model.parameters())
        if self._in_step and not scorer.packs:
            self._budget = 0  # so that a pack is one forward pass, as it is for a model that packs
        trainable = [p for p in scorer.model.parameters() if p.requires_grad]
        self._sharded: list[Any] = [p for p in trainable if isinstance(p, DTensor)]  # FSDP sums their gradients
        replicated = [p for p in trainable if not isinstance(p, DTensor)]
        self.groups = [{"params": group} for group in (replicated, self._sharded) if group]
        # The other gradients are views of one buffer, so a step takes one all-reduce. Every worker makes
        # exactly that call, with or without examples, which is why uneven shards cannot hang.
        sizes = [p.numel() for p in replicated]
        self.flat = torch.zeros(sum(sizes), device=self._device)
        for parameter, view in zip(replicated, self.flat.split(sizes), strict=True):
            parameter.grad = view.view_as(parameter)

    def fit_memory(self, longest: int) -> None:
        """On a GPU, recompute each layer in the backward pass, unless a trial shows room for all activations."""
        model = self._scorer.model
        model.gradient_checkpointing_disable()
        if not self._in_step and not model.get_input_embeddings().weight.requires_grad:
            before = torch.cuda.memory_allocated()
            with autocast(self._device):
                trial = self._scorer.logprobs(plan.bare_pack([0] * min(longest, TRIAL_TOKENS)))
            needed = (torch.cuda.memory_allocated() - before) * max(longest, self._budget) / len(trial)
            # Half, since attention also keeps each example's copy of a shared prefix.
            if needed < (torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - before) / 2:
                return
        model.gradient_checkpointing_enable({"use_reentrant": False})

    def compute(self, examples: list[Example]) -> tuple[float, int]:
        """Set the gradients from this worker's part of a step. Returns the step's loss and tokens."""
        self.flat.zero_()
        for parameter in self._sharded:
            parameter.grad = None
        packs = plan.pack(examples, self._budget)
        targets, tokens = sum(sum(e.loss_mask) for e in examples), sum(t.tokens for p in packs for t in p)
        targets, tokens = all_sum(torch.tensor([targets, tokens], device=self._device)).tolist()
        if self._in_step:  # sharded layers are gathered in every pass, so all workers must make as many
            dist.all_reduce(most := torch.tensor(len(packs), device=self._device), dist.ReduceOp.MAX)
            packs += [_FILLER] * (int(most) - len(packs))
        total = torch.zeros(1, device=self._device)
        for pack in packs:
            with autocast(self._device):
                loss = -self._scorer.logprobs(pack).sum() * (0 if pack is _FILLER else 1 / targets)
            loss.backward()
            total += loss.detach()
        all_sum(self.flat)
        return all_sum(total).item(), tokens

    def clip(self, limit: float) -> float:
        """Scale the gradients to at most this norm, and return the norm that they had."""
        shards = [parameter.grad.to_local() for parameter in self._sharded if parameter.grad is not None]
        squares = self.flat.norm().square()
        if self._sharded:
            squares += all_sum(torch.stack([shard.norm() for shard in shards]).square().sum())
        if (norm := squares.sqrt().item()) > limit:
            for gradient in (self.flat, *shards):
                gradient.mul_(limit / norm)
        return norm


def all_sum(tensor: Tensor) -> Tensor:
    if dist.is_initialized():
        dist.all_reduce(tensor)
    return tensor


def autocast(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda")
