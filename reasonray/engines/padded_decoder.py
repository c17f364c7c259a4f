"""The decoder of models that cannot run packed: one batch on the model's own cache, padded on the left.

A step runs the last token of every running row in one forward pass. New rows take passes of their own, in which each
distinct prompt is computed once, and their caches are then joined to the batch's.
"""

import inspect
import logging
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from reasonray.engines import padded_cache
from reasonray.engines.decoders import Row, cache_budget
from reasonray.engines.lora import Adapters
from reasonray.models.kernels import equal_but_for_rounding
from reasonray.models.rope import Rope

log = logging.getLogger(__name__)

CACHE_ARGUMENTS = ("cache", "past_key_values", "cache_params", "state")  # by family and version of Transformers
MAX_PREFILL_PADDING = 256  # tokens of padding in one pass over new prompts
MAX_UNBATCHED_ROWS = 8  # they run one at a time, so more would only take memory


@dataclass
class _Batch:
    rows: list[Row]  # in the order of the cache's
    cache: Any


class PaddedDecoder:
    """If a trial shows that padding or joining changes the model's logits, each row is a batch of its own."""

    prefills_apart = True

    def __init__(self, model: Any, adapters: Adapters, rope: Rope) -> None:
        self._model = model
        self._adapters = adapters
        self._rope = rope
        self._parameters = inspect.signature(model.forward).parameters
        self._cache_name = next((name for name in CACHE_ARGUMENTS if name in self._parameters), "past_key_values")
        self.rows: list[Row] = []
        self._batches: list[_Batch] = []
        self._new_rows: dict[tuple[str | None, tuple[int, ...]], list[Row]] = {}  # by adapter and tokens
        self._bytes_per_token = 0
        self._bytes_per_row = 0
        self._joins_rows = True
        try:
            self._joins_rows = self._passes_trial()
        except Exception:
            log.info("the trial of padded batches failed", exc_info=True)
            self._joins_rows = False
        if not self._joins_rows:
            log.warning("this model's cache cannot be batched, so it samples one sequence at a time")
        self.clear()
        self.path = "padded" if self._joins_rows else "one at a time"
        self._max_bytes = cache_budget(model.device) / 2  # a cache is copied when rows join or leave

    def fits(self, num_rows: int, length: int) -> bool:
        if not self._joins_rows:
            return num_rows <= MAX_UNBATCHED_ROWS
        return num_rows * (self._bytes_per_row + length * self._bytes_per_token) <= self._max_bytes

    def add(self, row: Row) -> None:
        twins = self._new_rows.setdefault((row.adapter, tuple(row.tokens)), [])
        if twins and self._joins_rows:
            row.cached = len(row.tokens)  # it gets a copy of the first one's cache and logits
        twins.append(row)
        self.rows.append(row)

    def remove(self, row: Row) -> None:
        """The row's cache is freed in the next step, with that of all others that left."""
        self.rows.remove(row)

    def clear(self) -> None:
        self.rows = []
        self._batches = []
        self._new_rows = {}

    def forget(self) -> None:
        """It keeps nothing of them."""

    def step(self) -> Tensor:
        self._drop_removed_rows()
        logits = [self._decode(batch) for batch in self._batches]
        for prompts in self._prefill_passes():
            batch, first_logits = self._prefill(prompts)
            self._batches.append(batch)
            logits.append(first_logits)
        self._new_rows = {}
        for row in self.rows:
            row.cached = len(row.tokens)
        if self._joins_rows and len(self._batches) > 1:
            self._batches = [_join(self._batches)]

        in_batches = [row for batch in self._batches for row in batch.rows]
        if in_batches == self.rows:
            return torch.cat(logits)
        index_by_row = {row: index for index, row in enumerate(in_batches)}
        return torch.cat(logits)[[index_by_row[row] for row in self.rows]]

    def all_logits(self, tokens: list[int], adapter: str | None) -> Tensor:
        self._adapters.use([adapter])
        with self._rope.at_stages([[self._rope.stage(len(tokens))]]):
            return self._model(input_ids=torch.tensor([tokens], device=self._model.device), use_cache=False).logits[0]

    def _drop_removed_rows(self) -> None:
        running = set(self.rows)
        self._batches = [batch for batch in self._batches if running.intersection(batch.rows)]
        for batch in self._batches:
            kept = [index for index, row in enumerate(batch.rows) if row in running]
            if len(kept) < len(batch.rows):
                batch.rows = [batch.rows[index] for index in kept]
                batch.cache.reorder_cache(torch.tensor(kept, device=self._model.device))
                padded_cache.set_width(batch.cache, max(row.cached for row in batch.rows))

    def _prefill_passes(self) -> list[list[list[Row]]]:
        """Each pass has prompts of one adapter and of similar lengths. A prompt is given as the rows that have it."""
        if not self._joins_rows:
            return [[[row]] for twins in self._new_rows.values() for row in twins]
        passes: list[list[list[Row]]] = []
        padding = 0
        for twins in sorted(self._new_rows.values(), key=lambda rows: (rows[0].adapter or "", -len(rows[0].tokens))):
            if passes:
                longest = passes[-1][0][0]
                padding += len(longest.tokens) - len(twins[0].tokens)
                if longest.adapter == twins[0].adapter and padding <= MAX_PREFILL_PADDING:
                    passes[-1].append(twins)
                    continue
            passes.append([twins])
            padding = 0
        return passes

    def _prefill(self, prompts: list[list[Row]]) -> tuple[_Batch, Tensor]:
        distinct = [twins[0] for twins in prompts]
        width = max(len(row.tokens) for row in distinct)
        ids = [[0] * (width - len(row.tokens)) + row.tokens for row in distinct]
        self._adapters.use([distinct[0].adapter])
        logits, cache = self._forward(distinct, ids, cache=None)
        copies = [index for index, twins in enumerate(prompts) for _ in twins]
        if len(copies) > len(distinct):
            cache.reorder_cache(torch.tensor(copies, device=self._model.device))
            logits = logits[copies]
        return _Batch([row for twins in prompts for row in twins], cache), logits

    def _decode(self, batch: _Batch) -> Tensor:
        self._adapters.use([row.adapter for row in batch.rows])
        # A model that gives no cache back has batches of one row, and reads all of it again.
        ids = [row.tokens if batch.cache is None else row.tokens[-1:] for row in batch.rows]
        logits, batch.cache = self._forward(batch.rows, ids, batch.cache)
        return logits

    def _forward(self, rows: list[Row], ids: list[list[int]], cache: Any) -> tuple[Tensor, Any]:
        """`ids` are the last columns of the padded rows. Returns the logits after them, and the cache."""
        device = self._model.device
        lengths = [len(row.tokens) for row in rows]
        width = max(lengths)
        # Negative in the padding: [rows, width].
        positions = torch.arange(-width, 0, device=device) + torch.tensor(lengths, device=device)[:, None]
        inputs = {"input_ids": torch.tensor(ids, device=device), self._cache_name: cache}
        if "position_ids" in self._parameters:
            inputs["position_ids"] = positions[:, -len(ids[0]) :].clamp(min=0)
        # A cache of states alone holds no padding, and such a model takes a mask only for the tokens of the pass.
        if min(lengths) < width and (cache is None or self._bytes_per_token):
            inputs["attention_mask"] = (positions >= 0).long()
        with self._rope.at_stages([[row.rope_stage] for row in rows]):
            output = self._model(**inputs, use_cache=True, logits_to_keep=1)
        return output.logits[:, -1], output.get(self._cache_name)

    def _passes_trial(self) -> bool:
        """Measure one token's cache. Then let rows of several lengths join and leave, and compare their logits."""
        _, cache = self._forward([Row([0], None)], [[0]], cache=None)
        if not padded_cache.is_standard(cache):
            return False
        self._bytes_per_token = padded_cache.token_bytes(cache)
        self._bytes_per_row = padded_cache.state_bytes(cache)

        short, twin, middle, long = (Row(list(range(3, 3 + length)), None) for length in (2, 2, 6, 9))
        for joining in ([middle, short, twin], [long]):
            for row in joining:
                self.add(row)
            self.step()
            for row in self.rows:
                row.tokens.append(len(row.tokens))
        self.remove(long)
        logits = self.step()
        expected = torch.stack([self.all_logits(row.tokens, None)[-1] for row in self.rows])
        precision = self._model.get_input_embeddings().weight.dtype  # some models raise only their logits to float32
        return equal_but_for_rounding(logits, expected.to(precision))


def _join(batches: list[_Batch]) -> _Batch:
    rows = [row for batch in batches for row in batch.rows]
    first, *others = [batch.cache for batch in batches]
    for cache in (first, *others):
        padded_cache.set_width(cache, max(row.cached for row in rows))
    padded_cache.append_rows(first, others)
    return _Batch(rows, first)
