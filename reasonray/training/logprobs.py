"""The log-probabilities of the tokens under examples' loss masks, which every objective is built from."""

from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from reasonray.core.records import Example
from reasonray.models.kernels import equal_but_for_rounding
from reasonray.models.memory import LOGIT_CHUNK
from reasonray.models.packing import enable_packing, run_packed
from reasonray.training.attention import TreeAttention
from reasonray.training.fused import FrozenHead
from reasonray.training.plan import Pack


class Scorer:
    """Wraps a causal language model. PEFT changes that model in place, so adapters apply here too.

    A target is a token under the loss. A model that can run packed takes one forward pass for a pack, and computes
    logits only for its targets. Any other model takes a pass for each sequence.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        self.packs = _head_is_linear(model) and enable_packing(model)

    def logprobs(self, pack: Pack) -> Tensor:
        """The log-probability of each target, sequence after sequence: [targets]."""
        if not self.packs:
            return torch.cat([self._unpacked_logprobs(sequence) for tree in pack for sequence in tree.sequences])

        hidden, targets = self.hidden_states(pack)
        chunks = list(zip(hidden.split(LOGIT_CHUNK), targets.split(LOGIT_CHUNK), strict=True))
        head = self.model.get_output_embeddings()
        if type(head) is torch.nn.Linear and not head.weight.requires_grad:
            return torch.cat([FrozenHead.apply(states, head, tokens) for states, tokens in chunks])
        # Logits outweigh a small model, so all but the last chunk's are recomputed in the backward pass.
        recomputed = [checkpoint(self._head_logprobs, *chunk, use_reentrant=False) for chunk in chunks[:-1]]
        return torch.cat([*recomputed, self._head_logprobs(*chunks[-1])])

    def hidden_states(self, pack: Pack) -> tuple[Tensor, Tensor]:
        """The last layer's state before each target, as [targets, hidden size], and the targets' ids."""
        if not self.packs:
            parts = [self._unpacked_states(sequence) for tree in pack for sequence in tree.sequences]
            return torch.cat([hidden for hidden, _ in parts]), torch.cat([targets for _, targets in parts])

        layout = _lay_out(pack)
        device = self.model.device
        # Before the forward pass: a copy to a GPU waits for all the work that is queued there.
        predictors, targets = torch.tensor([layout.predictors, layout.targets], dtype=torch.long, device=device)
        attention = TreeAttention(layout.sequences, device)
        output = run_packed(self.model.get_decoder(), layout.ids, layout.positions, attention)
        return output.last_hidden_state[0, predictors], targets

    def _head_logprobs(self, hidden: Tensor, targets: Tensor) -> Tensor:
        logits = self.model.get_output_embeddings()(hidden)
        return -F.cross_entropy(logits.float(), targets, reduction="none")

    def _unpacked_inputs(self, sequence: Example) -> tuple[Tensor, Tensor]:
        """A sequence's ids, and the position before each of its targets."""
        ids = torch.tensor(sequence.input_ids, device=self.model.device)
        predictors = torch.tensor(sequence.loss_mask[1:], device=ids.device).nonzero()[:, 0]
        return ids, predictors

    def _unpacked_states(self, sequence: Example) -> tuple[Tensor, Tensor]:
        ids, predictors = self._unpacked_inputs(sequence)
        hidden = self.model.get_decoder()(input_ids=ids[None, :-1], use_cache=False).last_hidden_state
        return hidden[0, predictors], ids[predictors + 1]

    def _unpacked_logprobs(self, sequence: Example) -> Tensor:
        ids, predictors = self._unpacked_inputs(sequence)
        logits = self.model(input_ids=ids[None, :-1], use_cache=False, logits_to_keep=predictors).logits[0]
        return -F.cross_entropy(logits.float(), ids[predictors + 1], reduction="none")


@dataclass
class _Layout:
    """A pack as one row of tokens. An index is a place in that row, and a position is a place in a sequence."""

    ids: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)  # of each token
    sequences: list[list[int]] = field(default_factory=list)  # the indices of each one's tokens, its prefix included
    targets: list[int] = field(default_factory=list)  # their ids
    predictors: list[int] = field(default_factory=list)  # the index of the token before each target


def _lay_out(pack: Pack) -> _Layout:
    """Each tree's shared prefix, and then the rest of each of its sequences but the last token, which predicts none."""
    layout = _Layout()
    for tree in pack:
        prefix_indices = range(len(layout.ids), len(layout.ids) + tree.shared)
        layout.ids += tree.examples[0].input_ids[: tree.shared]
        layout.positions += range(tree.shared)
        for sequence in tree.sequences:
            positions = range(tree.shared, len(sequence.input_ids) - 1)
            indices = range(len(layout.ids), len(layout.ids) + len(positions))
            layout.ids += sequence.input_ids[tree.shared : -1]
            layout.positions += positions
            layout.sequences.append([*prefix_indices, *indices])
            for index, position in zip(indices, positions, strict=True):
                if sequence.loss_mask[position + 1]:
                    layout.predictors.append(index)
                    layout.targets.append(sequence.input_ids[position + 1])
    return layout


@torch.no_grad()
def _head_is_linear(model: Any) -> bool:
    """False for models that scale or cap their logits after the output layer."""
    config = model.config.get_text_config()
    if getattr(config, "final_logit_softcapping", None):  # too slight on small logits for a trial to show
        return False
    ids = torch.arange(3, 7, device=model.device)[None]
    hidden = model.get_decoder()(input_ids=ids, use_cache=False).last_hidden_state
    from_head_alone = model.get_output_embeddings()(hidden)
    return equal_but_for_rounding(from_head_alone, model(input_ids=ids, use_cache=False).logits)
