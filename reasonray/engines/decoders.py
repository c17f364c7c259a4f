"""A decoder gives the next-token logits of a changing set of sequences. Here are its contract and the simple one."""

import inspect
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from reasonray.engines.lora import Adapters

MAX_ORDINARY_ROWS = 8  # they run one at a time, so more would only take memory


@dataclass(eq=False)
class Row:
    """One sequence of the batch. The engine appends a token to it after each step."""

    tokens: list[int]
    adapter: str | None
    cached: int = 0  # how many leading tokens have their keys and values in the cache


class Decoder(Protocol):
    rows: list[Row]  # the running batch; removing a row may reorder the others

    def fits(self, num_rows: int, length: int) -> bool:
        """Whether there is room for so many rows, each of up to `length` tokens."""

    def add(self, row: Row) -> None: ...

    def remove(self, row: Row) -> None: ...

    def clear(self) -> None:
        """Drop all rows, and free their cache."""

    def step(self) -> Tensor:
        """Run each row's uncached tokens. Returns the logits of the next token, as [rows, vocabulary]."""

    def all_logits(self, tokens: list[int], adapter: str | None) -> Tensor:
        """The logits after each token of a sequence outside the batch, as [tokens, vocabulary]."""


class OrdinaryDecoder:
    """Runs one row at a time on the model's own cache: slow, but right for any architecture."""

    def __init__(self, model: Any, adapters: Adapters) -> None:
        self._model = model
        self._adapters = adapters
        self.rows: list[Row] = []
        self._caches: dict[Row, Any] = {}
        # Transformers is renaming this argument.
        self._cache_name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"

    def fits(self, num_rows: int, length: int) -> bool:
        return num_rows <= MAX_ORDINARY_ROWS

    def add(self, row: Row) -> None:
        self.rows.append(row)

    def remove(self, row: Row) -> None:
        self.rows.remove(row)
        self._caches.pop(row, None)

    def clear(self) -> None:
        self.rows = []
        self._caches = {}

    def step(self) -> Tensor:
        logits = []
        for row in self.rows:
            output = self._forward(row.tokens[row.cached :], row.adapter, self._caches.get(row), logits_to_keep=1)
            self._caches[row] = output[self._cache_name]
            row.cached = len(row.tokens)
            logits.append(output.logits[0, -1])
        return torch.stack(logits)

    def all_logits(self, tokens: list[int], adapter: str | None) -> Tensor:
        return self._forward(tokens, adapter, None, logits_to_keep=0).logits[0]  # to Transformers, 0 means all

    def _forward(self, tokens: list[int], adapter: str | None, cache: Any, logits_to_keep: int) -> Any:
        self._adapters.use([adapter])
        ids = torch.tensor([tokens], device=self._model.device)
        return self._model(input_ids=ids, use_cache=True, logits_to_keep=logits_to_keep, **{self._cache_name: cache})
