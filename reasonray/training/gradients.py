"""The gradient of one step's mean loss, however the step is split over passes and workers."""

import contextlib
import logging
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.tensor import DTensor

from reasonray.core.errors import RunError
from reasonray.core.records import Example
from reasonray.models.devices import autocast
from reasonray.training import plan
from reasonray.training.logprobs import Scorer
from reasonray.training.objectives import Likelihood, Objective, Preference
from reasonray.training.requests import PassTooLarge

log = logging.getLogger(__name__)

T = TypeVar("T")

TRIAL_TOKENS = 256


class Gradients:
    def __init__(
        self,
        scorer: Scorer,
        micro_batch_tokens: int | None,
        objective: Objective | None = None,
        pulse: Callable[[], None] = lambda: None,
    ) -> None:
        """`pulse` is called before each forward pass."""
        self._scorer = scorer
        self._device = scorer.model.device
        self._objective = objective or Likelihood()
        self._pulse = pulse
        self._last_pack: list[plan.Tree] = []
        self.budget = micro_batch_tokens or plan.default_micro_batch(self._device.type == "cuda")
        self._in_step = any(isinstance(p, DTensor) for p in scorer.model.parameters())
        if self._in_step and not scorer.packs:
            self.budget = 0  # so that a pack is one forward pass, as it is for a model that packs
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
            with contextlib.suppress(torch.OutOfMemoryError):
                if self._activations_fit(longest):
                    return
        model.gradient_checkpointing_enable({"use_reentrant": False})

    def compute(self, examples: list[Example]) -> tuple[float, int]:
        """Set the gradients from this worker's part of a step. Returns the step's loss and tokens."""
        self._pulse()  # also from a worker that has no examples
        terms = int(all_sum(torch.tensor(sum(map(self._objective.count, examples)), device=self._device)))

        def backward(packs: list[list[plan.Tree]]) -> tuple[Tensor, int]:
            self.flat.zero_()
            for parameter in self._sharded:
                parameter.grad = None
            total = torch.zeros(1, device=self._device)
            tokens = 0
            for pack in packs:
                logprobs = self._forward(pack)
                if pack is self._filler:
                    loss = 0 * logprobs.sum()
                else:
                    loss = self._objective.loss(_examples(pack), logprobs) / terms
                    tokens += _tokens(pack)
                loss.backward()
                total += loss.detach()
            return total, tokens

        total, tokens = self._within_memory(examples, backward)
        all_sum(self.flat)
        return all_sum(total).item(), int(all_sum(torch.tensor(tokens, device=self._device)))

    @torch.no_grad()
    def score(self, examples: list[Example], keep: Callable[[list[Example], Tensor], None]) -> None:
        """Only the forward passes of `compute`. All workers must call this together."""

        def forward(packs: list[list[plan.Tree]]) -> None:
            for pack in packs:
                logprobs = self._forward(pack)
                if pack is not self._filler:
                    keep(_examples(pack), logprobs)

        self._within_memory(examples, forward)

    def _activations_fit(self, longest: int) -> bool:
        before = torch.cuda.memory_allocated()
        trial = self._forward(plan.bare_pack([0] * min(longest, TRIAL_TOKENS)))
        needed = (torch.cuda.memory_allocated() - before) * max(longest, self.budget) / len(trial)
        # Half, since attention also keeps each example's copy of a shared prefix.
        return needed < (torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - before) / 2

    def _forward(self, pack: list[plan.Tree]) -> Tensor:
        self._pulse()
        self._last_pack = pack
        with autocast(self._device):
            return self._scorer.logprobs(pack)

    def _within_memory(self, examples: list[Example], run: Callable[[list[list[plan.Tree]]], T]) -> T:
        """Run the examples' passes, and again with smaller ones for as long as memory runs out."""
        while True:
            try:
                return run(self._packs(examples))
            except torch.OutOfMemoryError:
                pass  # the failed pass's tensors are freed only when this block is left
            self._shrink(self._last_pack)

    def _shrink(self, failed: list[plan.Tree]) -> None:
        model = self._scorer.model
        if len(_examples(failed)) > 1:
            self.budget = _tokens(failed) // 2
            log.warning("out of memory; going on with passes of %d tokens", self.budget)
            if self._in_step:  # the other workers are now waiting in the middle of a pass
                raise PassTooLarge(self.budget)
        elif not (self._in_step or model.is_gradient_checkpointing):
            log.warning("out of memory; going on with layers recomputed in the backward pass")
            model.gradient_checkpointing_enable({"use_reentrant": False})
        else:
            raise RunError(
                f"training runs out of memory on one example of {_tokens(failed) + 1} tokens. "
                "Use larger GPUs, or more of them with train.fsdp=true, or start anew with a lower train.max_length"
            )

    def _packs(self, examples: list[Example]) -> list[list[plan.Tree]]:
        packs = plan.pack(examples, self.budget)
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


def _tokens(pack: list[plan.Tree]) -> int:
    return sum(tree.tokens for tree in pack)


def all_sum(tensor: Tensor) -> Tensor:
    if dist.is_initialized():
        dist.all_reduce(tensor)
    return tensor
