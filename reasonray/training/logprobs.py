"""The log-probabilities of examples' own tokens, which every objective is built from."""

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
from reasonray.training.plan import Tree


class Scorer:
    """Wraps a causal language model. PEFT changes that model in place, so adapters apply here too."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.packs = _head_is_linear(model) and enable_packing(model)

    def logprobs(self, pack: list[Tree]) -> Tensor:
        """One value for each token under the loss, example after example."""
        if not self.packs:
            return torch.cat([self._alone(example) for tree in pack for example in tree.sequences])
        hidden, wanted = self.states(pack)
        chunks = list(zip(hidden.split(LOGIT_CHUNK), wanted.split(LOGIT_CHUNK), strict=True))
        head = self.model.get_output_embeddings()
        if type(head) is torch.nn.Linear and not head.weight.requires_grad:
            return torch.cat([FrozenHead.apply(states, head, tokens) for states, tokens in chunks])
        # Logits outweigh a small model, so all but the last chunk's are recomputed in the backward pass.
        early = [checkpoint(self._project, *chunk, use_reentrant=False) for chunk in chunks[:-1]]
        return torch.cat([*early, self._project(*chunks[-1])])

    def states(self, pack: list[Tree]) -> tuple[Tensor, Tensor]:
        """The last hidden state before each token under the loss, and that token."""
        if not self.packs:
            alone = [self._states_alone(example) for tree in pack for example in tree.sequences]
            return torch.cat([hidden for hidden, _ in alone]), torch.cat([tokens for _, tokens in alone])

        ids: list[int] = []
        positions: list[int] = []
        sequences: list[list[int]] = []
        places: list[int] = []
        targets: list[int] = []
        for tree in pack:
            prefix = range(len(ids), len(ids) + tree.shared)
            ids += tree.examples[0].input_ids[: tree.shared]
            positions += range(tree.shared)
            for example in tree.sequences:
                rest = range(tree.shared, len(example.input_ids) - 1)
                trained = [position for position in rest if example.loss_mask[position + 1]]
                places += [len(ids) + position - tree.shared for position in trained]
                targets += [example.input_ids[position + 1] for position in trained]
                sequences.append([*prefix, *range(len(ids), len(ids) + len(rest))])
                ids += example.input_ids[tree.shared : -1]
                positions += rest

        # Before the forward pass: a copy to a GPU waits for all the work that is queued there.
        picked, wanted = torch.tensor([places, targets], dtype=torch.long, device=self.model.device)
        attention = TreeAttention(sequences, self.model.device)
        return run_packed(self.model.get_decoder(), ids, positions, attention).last_hidden_state[0, picked], wanted

    def _project(self, hidden: Tensor, targets: Tensor) -> Tensor:
        return -F.cross_entropy(self.model.get_output_embeddings()(hidden).float(), targets, reduction="none")

    def _places(self, example: Example) -> tuple[Tensor, Tensor]:
        ids = torch.tensor(example.input_ids, device=self.model.device)
        return ids, torch.tensor(example.loss_mask[1:], device=ids.device).nonzero()[:, 0]

    def _states_alone(self, example: Example) -> tuple[Tensor, Tensor]:
        ids, places = self._places(example)
        hidden = self.model.get_decoder()(input_ids=ids[None, :-1], use_cache=False).last_hidden_state
        return hidden[0, places], ids[places + 1]

    def _alone(self, example: Example) -> Tensor:
        ids, places = self._places(example)
        logits = self.model(input_ids=ids[None, :-1], use_cache=False, logits_to_keep=places).logits[0]
        return -F.cross_entropy(logits.float(), ids[places + 1], reduction="none")


@torch.no_grad()
def _head_is_linear(model: Any) -> bool:
    """False for models that scale or cap their logits after the output layer."""
    config = model.config.get_text_config()
    if getattr(config, "final_logit_softcapping", None):  # too slight on small logits for a trial to show
        return False
    ids = torch.arange(3, 7, device=model.device)[None]
    hidden = model.get_decoder()(input_ids=ids, use_cache=False).last_hidden_state
    return equal_but_for_rounding(model.get_output_embeddings()(hidden), model(input_ids=ids, use_cache=False).logits)
