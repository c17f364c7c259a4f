"""The gradient of one step's mean loss, however the step is split over passes and workers."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.tensor import DTensor

from reasonray.records import Example
from reasonray.training import plan
from reasonray.training.logprobs import Scorer
from reasonray.training.objectives import Likelihood, Objective, Preference

TRIAL_TOKENS = 256


class Gradients:
    def __init__(self, scorer: Scorer, micro_batch_tokens: int | None, objective: Objective | None = None) -> None:
        self._scorer, self._device, self._objective = scorer, scorer.model.device, objective or Likelihood()
        self._budget = micro_batch_tokens or plan.default_micro_batch(self._device.type == "cuda")
        self._in_step = any(isinstance(p, DTensor) for p in scorer.model.parameters())
        if self._in_step and not scorer.packs:
            self._budget = 0  # so that a pack is one forward pass, as it is for a model that packs
        self._filler = plan.bare_pack([0, 0])
        if isinstance(objective, Preference):  # a model that does not pack makes two passes for a pair
            self._filler[0].examples *= 2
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
        packs = self._packs(examples)
        terms = sum(map(self._objective.count, examples))
        tokens = sum(tree.tokens for pack in packs if pack is not self._filler for tree in pack)
        terms, tokens = all_sum(torch.tensor([terms, tokens], device=self._device)).tolist()
        total = torch.zeros(1, device=self._device)
        for pack in packs:
            with autocast(self._device):
                logprobs = self._scorer.logprobs(pack)
            loss = (
                0 * logprobs.sum() if pack is self._filler else self._objective.loss(_examples(pack), logprobs) / terms
            )
            loss.backward()
            total += loss.detach()
        all_sum(self.flat)
        return all_sum(total).item(), tokens

    @torch.no_grad()
    def score(self, examples: list[Example], keep: Callable[[list[Example], Tensor], None]) -> None:
        """Only the forward passes of `compute`. All workers must call this together."""
        for pack in self._packs(examples):
            with autocast(self._device):
                logprobs = self._scorer.logprobs(pack)
            if pack is not self._filler:
                keep(_examples(pack), logprobs)

    def _packs(self, examples: list[Example]) -> list[list[plan.Tree]]:
        packs = plan.pack(examples, self._budget)
        if self._in_step:  # sharded layers are gathered in every pass, so all workers must make as many
            dist.all_reduce(most := torch.tensor(len(packs), device=self._device), dist.ReduceOp.MAX)
            packs += [self._filler] * (int(most) - len(packs))
        return packs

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


def _examples(pack: list[plan.Tree]) -> list[Example]:
    return [example for tree in pack for example in tree.examples]


def all_sum(tensor: Tensor) -> Tensor:
    if dist.is_initialized():
        dist.all_reduce(tensor)
    return tensor


def autocast(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda")
