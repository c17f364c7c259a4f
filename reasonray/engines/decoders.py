"""Two ways to get the next-token logits of a changing set of sequences."""

import inspect
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress, count
from operator import ne
from typing import Any

import psutil
import torch
import torch.nn.functional as F
from torch import Tensor

from reasonray.engines.lora import Adapters
from reasonray.models.kernels import causal_attention
from reasonray.models.packing import run_packed

GROW = 64  # the cache's length grows in steps of this many tokens


@dataclass(eq=False)
class Row:
    tokens: list[int]
    adapter: str | None
    cached: int = 0  # tokens that the model has seen


class OrdinaryDecoder:
    """One sequence at a time on the model's own cache: slow, but right for any architecture."""

    def __init__(self, model: Any, adapters: Adapters) -> None:
        self._model, self._adapters = model, adapters
        self.rows: list[Row] = []
        self._caches: dict[Row, Any] = {}
        # Transformers is renaming this argument.
        self._cache_name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"

    def fits(self, rows: int, length: int) -> bool:
        return rows <= 8  # more would only take memory

    def add(self, row: Row) -> None:
        self.rows.append(row)

    def remove(self, row: Row) -> None:
        self.rows.remove(row)
        self._caches.pop(row, None)

    def clear(self) -> None:
        self.rows, self._caches = [], {}

    def step(self) -> Tensor:
        """The logits of each row's next token."""
        logits = []
        for row in self.rows:
            output = self._run(row.tokens[row.cached :], row.adapter, self._caches.get(row), keep=1)
            self._caches[row], row.cached = output[self._cache_name], len(row.tokens)
            logits.append(output.logits[0, -1])
        return torch.stack(logits)

    def all_logits(self, tokens: list[int], adapter: str | None) -> Tensor:
        return self._run(tokens, adapter, None, keep=0).logits[0]

    def _run(self, tokens: list[int], adapter: str | None, cache: Any, keep: int) -> Any:
        self._adapters.use([adapter])
        ids = torch.tensor([tokens], device=self._model.device)
        return self._model(input_ids=ids, use_cache=True, logits_to_keep=keep, **{self._cache_name: cache})


class PackedDecoder:
    """Every row's new tokens in one forward pass, prompts and single tokens alike, with no padding.

    Row i keeps its keys and values in slot i of a preallocated cache. A new row copies the longest prefix
    that a running row has cached, so a prompt is computed once for all its samples, and a system prompt
    or worked examples once for all prompts.
    """

    def __init__(self, model: Any, adapters: Adapters) -> None:
        self._model, self._adapters = model, adapters
        self.rows: list[Row] = []
        self._cache: dict[tuple[int, int], Tensor] = {}  # (layer, key or value): [slots, heads, length, size]
        self.add(Row([0], None))
        self.step()
        token_bytes = sum(tensor[0, :, 0].nbytes for tensor in self._cache.values())
        self.clear()
        on_gpu = model.device.type == "cuda"
        free = torch.cuda.mem_get_info(model.device)[0] if on_gpu else psutil.virtual_memory().available
        self._max_tokens = free * (0.7 if on_gpu else 0.35) / token_bytes  # a laptop also holds the trainer

    def fits(self, rows: int, length: int) -> bool:
        return rows * length <= self._max_tokens

    def add(self, row: Row) -> None:
        def shared(other: Row) -> int:
            common = next(compress(count(), map(ne, other.tokens, row.tokens)), len(row.tokens))
            return min(common, other.cached, len(row.tokens) - 1) if other.adapter == row.adapter else 0

        row.cached, donor = max(((shared(other), slot) for slot, other in enumerate(self.rows)), default=(0, 0))
        self.rows.append(row)
        self._copy(donor, len(self.rows) - 1, row.cached)

    def remove(self, row: Row) -> None:
        slot, last = self.rows.index(row), self.rows[-1]
        if last is not row:
            self._copy(len(self.rows) - 1, slot, last.cached)
            self.rows[slot] = last
        self.rows.pop()

    def clear(self) -> None:
        self.rows, self._cache = [], {}

    def step(self) -> Tensor:
        """The logits of each row's next token."""
        rows, device = self.rows, self._model.device
        # The pack: each row's last token, then the rest of each prompt that is not cached yet.
        prompts = [(slot, row.cached, len(row.tokens) - 1) for slot, row in enumerate(rows)]
        prompts = [(slot, start, end) for slot, start, end in prompts if start < end]
        places = [(slot, len(row.tokens) - 1) for slot, row in enumerate(rows)]
        places += [(slot, position) for slot, start, end in prompts for position in range(start, end)]
        slots, positions = torch.tensor(places, device=device).T
        batch, length = len(rows), max(len(row.tokens) for row in rows)
        age = (positions[:batch, None] - torch.arange(length, device=device))[:, None, None]
        visible = age >= 0

        def attention(layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float | None, window: int | None) -> Tensor:
            keys, values = (self._write((layer, i), new, slots, positions, length) for i, new in enumerate((k, v)))
            last, *rest = q.split([batch, *(end - start for _, start, end in prompts)], dim=2)
            # The query heads that share a key head act as that head's queries, so no key is repeated.
            grouped = last[0].transpose(0, 1).unflatten(1, (k.shape[1], -1))
            mask = visible & (age < window) if window else visible
            if q.is_cpu:
                scores = _product(grouped * (scale or q.shape[3] ** -0.5), keys.mT)[..., :length]
                output = _product(torch.where(mask, scores, -torch.inf).softmax(-1), values)
            else:
                output = F.scaled_dot_product_attention(
                    grouped, keys[:batch, :, :length], values[:batch, :, :length], mask, scale=scale
                )
            outputs = [output.flatten(1, 2).transpose(0, 1)[None]]
            for query, (slot, _, end) in zip(rest, prompts, strict=True):
                own = keys[None, slot, :, :end].contiguous(), values[None, slot, :, :end]
                outputs.append(causal_attention(query, *own, scale, window))
            return torch.cat(outputs, dim=2) if rest else outputs[0]

        self._adapters.use([rows[slot].adapter for slot, _ in places])
        ids = [rows[slot].tokens[position] for slot, position in places]
        keep = torch.arange(batch, device=device)
        output = run_packed(self._model, ids, [p for _, p in places], attention, logits_to_keep=keep)
        for row in rows:
            row.cached = len(row.tokens)
        return output.logits[0]

    def all_logits(self, tokens: list[int], adapter: str | None) -> Tensor:
        self._adapters.use([adapter])
        return run_packed(self._model, tokens, list(range(len(tokens))), lambda _, *a: causal_attention(*a)).logits[0]

    def _write(self, key: tuple[int, int], new: Tensor, slots: Tensor, positions: Tensor, length: int) -> Tensor:
        if key not in self._cache:
            self._cache[key] = new.new_zeros(0, new.shape[1], 0, new.shape[3])
        cache = self._reserve(key, length)
        cache[slots, :, positions] = new[0].transpose(0, 1)
        return cache

    def _copy(self, source: int, target: int, length: int) -> None:
        for key in self._cache if length else ():
            cache = self._reserve(key, length)
            cache[target, :, :length] = cache[source, :, :length]

    def _reserve(self, key: tuple[int, int], length: int) -> Tensor:
        old = self._cache[key]
        slots, heads, room, size = old.shape
        if slots < len(self.rows) or room < length:
            # Sized for the rows of today, so that many short rows and a later long one do not multiply.
            length = max(len(row.tokens) for row in self.rows)
            new = old.new_zeros(-(-len(self.rows) // 16) * 16, heads, (length // GROW + 1) * GROW, size)
            if key[1] == 0 and new.is_cpu:  # `_product` reads keys transposed
                new = new.view(new.mT.shape).mT
            slots, room = min(slots, new.shape[0]), min(room, new.shape[2])
            new[:slots, :, :room] = old[:slots, :, :room]
            self._cache[key] = new
        return self._cache[key]


def _product(left: Tensor, cache: Tensor) -> Tensor:
    """`left @ cache[:rows, :, :inner]`, as weighted sums of the cache's rows: a CPU is slow at products this thin."""
    rows, heads, queries, inner = left.shape
    places, starts = _places(rows * heads, queries, inner, cache.shape[2])
    sums = F.embedding_bag(places, cache.flatten(0, 2), starts, mode="sum", per_sample_weights=left.flatten())
    return sums.view(rows, heads, queries, -1)


@lru_cache(maxsize=2)  # every layer asks for the same two
def _places(matrices: int, queries: int, inner: int, room: int) -> tuple[Tensor, Tensor]:
    firsts = (torch.arange(matrices) * room).repeat_interleave(queries)
    return (firsts[:, None] + torch.arange(inner)).flatten(), torch.arange(len(firsts)) * inner
