"""The fast decoder: every row's new tokens in one forward pass, prompts and single tokens alike, with no padding.

A step's pack holds each row's last token, in the order of the slots, and then the uncached rest of each new prompt.
Each layer first writes the whole pack's keys and values to the cache. The last tokens then attend to their slots in
one batched call, and each new prompt attends to its slot in a call of its own.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from reasonray.engines.cached_attention import CachedAttention
from reasonray.engines.decoders import Row, cache_budget, reusable_tokens
from reasonray.engines.finished_rows import FinishedRows
from reasonray.engines.kv_cache import BLOCK, KvCache, leading_tokens
from reasonray.engines.lora import Adapters
from reasonray.models.kernels import AttentionSettings, causal_attention
from reasonray.models.packing import one_sequence_attention, run_packed
from reasonray.models.products import has_bfloat16_products
from reasonray.models.rope import Rope

FINISHED_SHARE = 0.25  # of the cache's budget, which finished rows may take besides


class _Prefill(NamedTuple):
    """The positions of a new row's prompt that are not cached yet, without its last token."""

    slot: int
    start: int
    end: int


class PackedDecoder:
    """Row i keeps its keys and values in slot i of the cache.

    A new row copies the longest prefix that a running row has cached. So a prompt is computed once for all its
    samples, and a system prompt or worked examples once for all prompts. On a CPU it may also copy from a row that has
    finished. A GPU keeps none, since the trainer may need its memory next.
    """

    path = "packed"
    prefills_apart = False

    def __init__(self, model: Any, adapters: Adapters, rope: Rope) -> None:
        self._model = model
        self._adapters = adapters
        self._rope = rope
        self.rows: list[Row] = []
        self._cache = KvCache(self.rows, torch.bfloat16 if has_bfloat16_products(model) else None)
        self._finished = FinishedRows(self._cache)
        self._max_tokens = self._tokens_that_fit()
        if model.device.type == "cpu":
            self._finished.max_tokens = FINISHED_SHARE * self._max_tokens

    def fits(self, num_rows: int, length: int) -> bool:
        return num_rows * length <= self._max_tokens

    def add(self, row: Row) -> None:
        candidates = [(reusable_tokens(row, donor), slot) for slot, donor in enumerate(self.rows)]
        at_hand, donor_slot = max(candidates, default=(0, 0))
        slot = len(self.rows)
        self.rows.append(row)
        if not self._finished.resume(row, slot, at_hand):
            row.cached = at_hand
            self._cache.copy(donor_slot, slot, at_hand)

    def remove(self, row: Row) -> None:
        """The last row moves into the freed slot, so that the slots in use have no gap."""
        slot = self.rows.index(row)
        self._finished.keep(row, slot)
        last = self.rows[-1]
        if last is not row:
            self._cache.copy(len(self.rows) - 1, slot, last.cached)
            self.rows[slot] = last
        self.rows.pop()

    def clear(self) -> None:
        self.rows.clear()
        self._cache.clear()

    def forget(self) -> None:
        self._finished.forget()

    def step(self) -> Tensor:
        rows = self.rows
        device = self._model.device
        prefills = [
            _Prefill(slot, row.cached, len(row.tokens) - 1)
            for slot, row in enumerate(rows)
            if row.cached < len(row.tokens) - 1
        ]
        # The slot and position of each token of the pack.
        slots = list(range(len(rows)))
        positions = [len(row.tokens) - 1 for row in rows]
        for slot, start, end in prefills:
            slots += [slot] * (end - start)
            positions += range(start, end)

        attention = _StepAttention(self._cache, rows, prefills, torch.tensor([slots, positions], device=device))
        self._adapters.use([rows[slot].adapter for slot in slots])
        ids = [rows[slot].tokens[position] for slot, position in zip(slots, positions, strict=True)]
        last_tokens = torch.arange(len(rows), device=device)
        with self._rope.at_stages([[rows[slot].rope_stage for slot in slots]]):
            output = run_packed(self._model, ids, positions, attention, logits_to_keep=last_tokens)
        for row in rows:
            row.cached = len(row.tokens)
        return output.logits[0]

    def all_logits(self, tokens: list[int], adapter: str | None) -> Tensor:
        self._adapters.use([adapter])
        with self._rope.at_stages([[self._rope.stage(len(tokens))]]):
            return run_packed(self._model, tokens, list(range(len(tokens))), one_sequence_attention).logits[0]

    def _tokens_that_fit(self) -> float:
        """Runs one token to learn what it takes in the cache."""
        self.add(Row([0], None))
        self.step()
        bytes_per_token = self._cache.bytes_per_token()
        self.clear()
        return cache_budget(self._model.device) / bytes_per_token


class _StepAttention:
    """The attention of one step's pack. What all layers need is worked out once, here."""

    def __init__(self, cache: KvCache, rows: list[Row], prefills: list[_Prefill], places: Tensor) -> None:
        """`places` is [2, tokens]: the slot and position of each token of the pack."""
        self._cache = cache
        self._written: dict[tuple[Tensor, Tensor], tuple[Tensor, Tensor]] = {}
        self._prefills = prefills
        slots, positions = places
        self._places = (slots, positions // BLOCK, positions % BLOCK)
        lengths = [len(row.tokens) for row in rows]
        self._longest = max(lengths)
        self._attend_last_tokens = CachedAttention(lengths, places.device)
        self._section_sizes = [len(rows)] + [prefill.end - prefill.start for prefill in prefills]

    def __call__(self, layer: int, query: Tensor, key: Tensor, value: Tensor, settings: AttentionSettings) -> Tensor:
        keys, values = self._write(layer, key, value)
        if not self._prefills:
            return self._attend_last_tokens(query, keys, values, settings)
        last_queries, *prefill_queries = query.split(self._section_sizes, dim=2)
        outputs = [self._attend_last_tokens(last_queries, keys, values, settings)]
        for queries, (slot, _, end) in zip(prefill_queries, self._prefills, strict=True):
            row_keys = leading_tokens(keys[None, slot], end).contiguous()
            row_values = leading_tokens(values[None, slot], end).to(value.dtype)
            outputs.append(causal_attention(queries, row_keys, row_values, settings))
        return torch.cat(outputs, dim=2)

    def _write(self, layer: int, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the layer's tensors of the cache. Layers that share keys share them."""
        if (key, value) not in self._written:  # tensors are hashed by identity
            keys = self._cache.write((layer, "keys"), key, self._places, self._longest)
            values = self._cache.write((layer, "values"), value, self._places, self._longest)
            self._written[key, value] = (keys, values)
        return self._written[key, value]
