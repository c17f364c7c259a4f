"""Gives back the memory of a model that has been dropped. On Ray, the end of its process does that."""

import gc
import sys


def release_memory() -> None:
    gc.collect()  # a model's modules and hooks refer to one another
    torch = sys.modules.get("torch")  # without it, no model was loaded
    if torch and torch.cuda.is_initialized():
        torch.cuda.empty_cache()
