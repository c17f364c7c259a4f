"""The gradient of one step's mean loss, however the step is split over forward passes and workers.

Each pass adds its loss, divided by the number of terms in the whole step, and the workers' gradients are then summed.
So neither the size of a pass nor the number of workers changes an update, and a pass that runs out of memory can be
made again in smaller ones.
"""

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
from reasonray.training.collective import all_sum
from reasonray.training.logprobs import Scorer
from reasonray.training.objectives import Likelihood, Loss
from reasonray.training.plan import Pack
from reasonray.training.requests import PassTooLarge

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_GRADIENT_NORM = 1.0
TRIAL_TOKENS = 256  # in the forward pass that measures the memory of activations


class Gradients:
    """Owns the gradients of the parameters that are trainable when it is made.

    With FSDP, every layer of every forward pass is a collective call. All workers must then make the same number of
    passes, and none can repeat one on its own.
    """

    def __init__(
        self,
        scorer: Scorer,
        micro_batch_tokens: int | None,
        objective: Loss | None = None,
        pulse: Callable[[], None] = lambda: None,
    ) -> None:
        """`pulse` is called before each forward pass."""
        self._scorer = scorer
        self._device = scorer.model.device
        self._objective = objective or Likelihood()
        self._pulse = pulse
        self._last_pack: Pack = []
        self._fsdp = any(isinstance(parameter, DTensor) for parameter in scorer.model.parameters())
        self.micro_batch_tokens = micro_batch_tokens or plan.default_micro_batch(self._device.type == "cuda")

        # What a worker runs under FSDP while the others still have examples.
        self._filler = plan.single_sequence_pack([0, 0])

        trainable = [parameter for parameter in scorer.model.parameters() if parameter.requires_grad]
        replicated = [parameter for parameter in trainable if not isinstance(parameter, DTensor)]
        self._sharded: list[Any] = [parameter for parameter in trainable if isinstance(parameter, DTensor)]
        self.parameter_groups: list[dict[str, Any]] = [
            {"params": group} for group in (replicated, self._sharded) if group
        ]
        # FSDP sums the sharded parameters' gradients. The others are views of one buffer, so a step takes one
        # all-reduce. Every worker makes exactly that call, with or without examples, so uneven shares cannot hang.
        sizes = [parameter.numel() for parameter in replicated]
        self.flat = torch.zeros(sum(sizes), device=self._device)
        for parameter, view in zip(replicated, self.flat.split(sizes), strict=True):
            parameter.grad = view.view_as(parameter)

    def choose_checkpointing(self, max_length: int) -> None:
        """On a GPU, turn gradient checkpointing on, unless a trial shows room for all of a pass's activations."""
        model = self._scorer.model
        model.gradient_checkpointing_disable()
        full_fine_tuning = model.get_input_embeddings().weight.requires_grad
        if not self._fsdp and not full_fine_tuning:
            with contextlib.suppress(torch.OutOfMemoryError):
                if self._activations_fit(max_length):
                    return
        model.gradient_checkpointing_enable({"use_reentrant": False})

    def compute(self, examples: list[Example], num_terms: int | None = None) -> tuple[float, int]:
        """Set the gradients of a step, given this worker's examples. Returns the whole step's loss and tokens.

        The loss is a mean over `num_terms`, which are by default those of all workers' examples.
        """
        self._pulse()  # also from a worker that has no examples
        terms = num_terms or self._sum_over_workers(sum(self._objective.num_terms(example) for example in examples))
        loss, tokens = self._within_memory(examples, lambda packs: self._accumulate(packs, terms))
        all_sum(self.flat)
        return all_sum(loss).item(), self._sum_over_workers(tokens)

    @torch.no_grad()
    def score(self, examples: list[Example], receive: Callable[[list[Example], Tensor], None]) -> None:
        """Only the forward passes of `compute`. All workers must call this together.

        `receive` is given each pass's examples and their log-probabilities, and again if memory ran out meanwhile.
        """

        def forward(packs: list[Pack]) -> None:
            for pack in packs:
                logprobs = self._forward(pack)
                if pack is not self._filler:
                    receive(_examples(pack), logprobs)

        self._within_memory(examples, forward)

    def clip(self) -> float:
        """Scale the gradients down to at most `MAX_GRADIENT_NORM`, and return the norm that they had."""
        shards = [parameter.grad.to_local() for parameter in self._sharded if parameter.grad is not None]
        squared_norm = self.flat.norm().square()
        if self._sharded:
            squared_norm += all_sum(torch.stack([shard.norm() for shard in shards]).square().sum())
        norm = squared_norm.sqrt().item()
        if norm > MAX_GRADIENT_NORM:
            for gradient in (self.flat, *shards):
                gradient.mul_(MAX_GRADIENT_NORM / norm)
        return norm

    def _accumulate(self, packs: list[Pack], num_terms: int) -> tuple[Tensor, int]:
        """Run these passes forward and backward, from zero gradients. Returns this worker's loss and tokens."""
        self.flat.zero_()
        for parameter in self._sharded:
            parameter.grad = None
        total_loss = torch.zeros(1, device=self._device)
        tokens = 0
        for pack in packs:
            logprobs = self._forward(pack)
            if pack is self._filler:
                loss = 0 * logprobs.sum()  # its backward pass takes part in the collectives, and adds nothing
            else:
                loss = self._objective.loss(_examples(pack), logprobs) / num_terms
                tokens += _tokens(pack)
            loss.backward()
            total_loss += loss.detach()
        return total_loss, tokens

    def _forward(self, pack: Pack) -> Tensor:
        self._pulse()
        self._last_pack = pack
        with autocast(self._device):
            return self._scorer.logprobs(pack)

    def _activations_fit(self, max_length: int) -> bool:
        before = torch.cuda.memory_allocated()
        # Its graph holds the activations for as long as this variable lives.
        trial = self._forward(plan.single_sequence_pack([0] * min(max_length, TRIAL_TOKENS)))
        trial_bytes = torch.cuda.memory_allocated() - before
        needed = trial_bytes * max(max_length, self.micro_batch_tokens) / len(trial)
        free, _ = torch.cuda.mem_get_info()
        available = free + torch.cuda.memory_reserved() - before
        return needed < available / 2  # half, since attention also keeps each example's copy of a shared prefix

    def _within_memory(self, examples: list[Example], run: Callable[[list[Pack]], T]) -> T:
        """Run the examples' passes, and again with smaller ones for as long as memory runs out."""
        while True:
            try:
                return run(self._packs(examples))
            except torch.OutOfMemoryError:
                pass  # the failed pass's tensors are freed only when this block is left
            self._use_less_memory(self._last_pack)

    def _use_less_memory(self, failed: Pack) -> None:
        model = self._scorer.model
        if len(_examples(failed)) > 1:
            self.micro_batch_tokens = _tokens(failed) // 2
            log.warning("out of memory; going on with passes of %d tokens", self.micro_batch_tokens)
            if self._fsdp:  # the other workers are waiting in the middle of a pass
                raise PassTooLarge(self.micro_batch_tokens)
        elif not (self._fsdp or model.is_gradient_checkpointing):
            log.warning("out of memory; going on with layers recomputed in the backward pass")
            model.gradient_checkpointing_enable({"use_reentrant": False})
        else:
            raise RunError(
                f"training runs out of memory on one example of {_tokens(failed) + 1} tokens. "
                "Use larger GPUs, or more of them with train.fsdp=true, or start anew with a lower train.max_length"
            )

    def _packs(self, examples: list[Example]) -> list[Pack]:
        split = plan.pack if self._scorer.packs else plan.pad
        packs = split(examples, self.micro_batch_tokens)
        if self._fsdp:
            max_packs = torch.tensor(len(packs), device=self._device)
            dist.all_reduce(max_packs, dist.ReduceOp.MAX)
            packs += [self._filler] * (int(max_packs) - len(packs))
        return packs

    def _sum_over_workers(self, count: int) -> int:
        return int(all_sum(torch.tensor(count, device=self._device)))


def _examples(pack: Pack) -> list[Example]:
    return [example for tree in pack for example in tree.examples]


def _tokens(pack: Pack) -> int:
    return sum(tree.tokens for tree in pack)
