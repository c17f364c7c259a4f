"""A decoder gives the next-token logits of a changing set of sequences. Here is what both kinds share."""

import operator
from dataclasses import dataclass
from itertools import compress, count
from typing import Protocol

import psutil
import torch
from torch import Tensor

# The share of free memory that the cache may take. A laptop's memory also holds the trainer.
GPU_CACHE_SHARE = 0.7
HOST_CACHE_SHARE = 0.35


@dataclass(eq=False)
class Row:
    """One sequence of the batch. The engine appends a token to it after each step."""

    tokens: list[int]
    adapter: str | None
    rope_stage: int = 1  # of its length; the engine starts a new row when that changes
    cached: int = 0  # how many leading tokens have their keys and values in the cache


def reusable_tokens(row: Row, donor: Row) -> int:
    """How many of a new row's leading tokens another row has cached. The last must be run, for its logits."""
    if donor.adapter != row.adapter or donor.rope_stage != row.rope_stage:
        return 0
    differences = compress(count(), map(operator.ne, donor.tokens, row.tokens))  # their positions, with no Python loop
    common = next(differences, len(row.tokens))
    return min(common, donor.cached, len(row.tokens) - 1)


class Decoder(Protocol):
    rows: list[Row]  # the running batch; removing a row may reorder the others
    path: str  # how it batches, in a word for the log
    prefills_apart: bool  # new rows take a pass of their own, in which equal prompts are computed once

    def fits(self, num_rows: int, length: int) -> bool:
        """Whether there is room for so many rows, each of up to `length` tokens."""

    def add(self, row: Row) -> None: ...

    def remove(self, row: Row) -> None: ...

    def clear(self) -> None:
        """Drop all rows, and free their cache."""

    def forget(self) -> None:
        """Free whatever is kept of the rows that were removed."""

    def step(self) -> Tensor:
        """Run each row's uncached tokens. Returns the logits of the next token, as [rows, vocabulary]."""

    def all_logits(self, tokens: list[int], adapter: str | None) -> Tensor:
        """The logits after each token of a sequence outside the batch, as [tokens, vocabulary]."""


def cache_budget(device: torch.device) -> float:
    """The bytes that a decoder's cache may take."""
    if device.type == "cuda":
        free, _ = torch.cuda.mem_get_info(device)
        return free * GPU_CACHE_SHARE
    return psutil.virtual_memory().available * HOST_CACHE_SHARE
