"""The log-probabilities of the tokens under examples' loss masks, which every objective is built from."""

import logging
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from reasonray.models.packing import enable_packing, run_packed
from reasonray.models.reply_format import shared_length
from reasonray.models.rope import Rope
from reasonray.training.attention import TreeAttention
from reasonray.training.head import measure_transform, target_logprobs
from reasonray.training.plan import Pack

log = logging.getLogger(__name__)


class Scorer:
    """Wraps a causal language model. PEFT changes that model in place, so adapters apply here too.

    A target is a token under the loss, and only targets get logits. A pack takes one forward pass: as one row if the
    model can run packed, and otherwise with a padded row for each sequence.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        self._rope = Rope(model)
        self._transform = measure_transform(model)
        self.packs = enable_packing(model)
        log.info("this model trains in %s batches", "packed" if self.packs else "padded")
        if self._transform is None:
            log.warning("this model changes its logits in an unknown way, so a whole pass's are in memory at once")

    def logprobs(self, pack: Pack) -> Tensor:
        """The log-probability of each target, sequence after sequence: [targets]."""
        if self._transform is None:
            output, predictors, targets = self._forward(pack)
            return -F.cross_entropy(output.logits.flatten(0, 1)[predictors].float(), targets, reduction="none")
        hidden, targets = self.hidden_states(pack)
        return target_logprobs(self.model.get_output_embeddings(), self._transform, hidden, targets)

    def hidden_states(self, pack: Pack) -> tuple[Tensor, Tensor]:
        """The output layer's input before each target, as [targets, hidden size], and the targets' ids."""
        head_inputs = []

        def withhold(_head: Any, inputs: tuple[Tensor, ...]) -> Tensor:
            """The output layer gets no tokens, so the model's forward pass computes no logits."""
            head_inputs.append(inputs[0])
            return inputs[0].detach()[:, :0]

        with self.model.get_output_embeddings().register_forward_pre_hook(withhold):
            _, predictors, targets = self._forward(pack)
        return head_inputs[0].flatten(0, 1)[predictors], targets

    def _forward(self, pack: Pack) -> tuple[Any, Tensor, Tensor]:
        """The model's output, the index of the token before each target, and the targets' ids."""
        layout = _packed_layout(pack, self._rope) if self.packs else _padded_layout(pack, self._rope)
        device = self.model.device
        # Before the forward pass: a copy to a GPU waits for all the work that is queued there.
        predictors, targets = torch.tensor([layout.predictors, layout.targets], dtype=torch.long, device=device)
        with self._rope.at_stages(layout.rope_stages):
            if self.packs:
                attention = TreeAttention(layout.sequences, device)
                output = run_packed(self.model, layout.ids[0], layout.positions, attention)
            else:  # with no mask, since padding on the right comes after every token that counts
                output = self.model(input_ids=torch.tensor(layout.ids, device=device), use_cache=False)
        return output, predictors, targets


@dataclass
class _Layout:
    """A pack as rows of tokens. An index counts through all rows, and a position is a place in a sequence."""

    ids: list[list[int]] = field(default_factory=list)
    rope_stages: list[list[int]] = field(default_factory=list)  # of each token, or one for a whole row
    targets: list[int] = field(default_factory=list)  # their ids
    predictors: list[int] = field(default_factory=list)  # the index of the token before each target
    # Only a packed layout has these two.
    positions: list[int] = field(default_factory=list)  # of each token
    sequences: list[list[int]] = field(default_factory=list)  # the indices of each one's tokens, its prefix included

    def add_targets(self, ids: list[int], loss_mask: list[bool], indices: list[int]) -> None:
        """`indices` has the index of each token of the sequence but the last, which predicts none."""
        for index, target, under_loss in zip(indices, ids[1:], loss_mask[1:], strict=True):
            if under_loss:
                self.predictors.append(index)
                self.targets.append(target)


def _packed_layout(pack: Pack, rope: Rope) -> _Layout:
    """One row, in which sequences share the tokens that they begin with: a system prompt, a task, or half a reply."""
    layout = _Layout(ids=[[]], rope_stages=[[]])
    earlier_by_stage: dict[int, tuple[list[int], list[int]]] = {}  # the last sequence's tokens, and their indices
    sequences = [sequence for tree in pack for sequence in tree.sequences]
    indices_by_place = {}
    # In this order, no earlier sequence shares more with one than the sequence just before it does.
    for place, sequence in sorted(enumerate(sequences), key=lambda numbered: numbered[1].input_ids):
        inputs = sequence.input_ids[:-1]
        stage = rope.stage(len(inputs))
        earlier_inputs, earlier_indices = earlier_by_stage.get(stage, ([], []))
        shared = shared_length(earlier_inputs, inputs)
        start = len(layout.positions)
        layout.ids[0] += inputs[shared:]
        layout.rope_stages[0] += [stage] * (len(inputs) - shared)
        layout.positions += range(shared, len(inputs))
        indices_by_place[place] = earlier_indices[:shared] + list(range(start, len(layout.positions)))
        earlier_by_stage[stage] = (inputs, indices_by_place[place])

    for place, sequence in enumerate(sequences):
        layout.sequences.append(indices_by_place[place])
        layout.add_targets(sequence.input_ids, sequence.loss_mask, indices_by_place[place])
    return layout


def _padded_layout(pack: Pack, rope: Rope) -> _Layout:
    """A row for each sequence, padded on the right."""
    layout = _Layout()
    sequences = [sequence for tree in pack for sequence in tree.sequences]
    width = max(len(sequence.input_ids) for sequence in sequences) - 1
    for row, sequence in enumerate(sequences):
        inputs = sequence.input_ids[:-1]
        layout.ids.append(inputs + [0] * (width - len(inputs)))
        layout.rope_stages.append([rope.stage(len(inputs))])
        indices = list(range(row * width, row * width + len(inputs)))
        layout.add_targets(sequence.input_ids, sequence.loss_mask, indices)
    return layout
