"""What one training process has to work with, and its place among the others."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from reasonray.store.files import Store
from reasonray.training.requests import Phase


@dataclass(frozen=True)
class Worker:
    store: Store
    device: torch.device
    pulse: Callable[[Phase], None]  # a sign of life: called at each forward pass, and before a wait that may be long
    rank: int
    world_size: int

    @property
    def is_main(self) -> bool:
        """Only the main worker writes to the store."""
        return self.rank == 0
