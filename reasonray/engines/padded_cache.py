"""Joining and trimming the rows of a model's own cache, for the padded decoder.

Rows are padded on the left, so all end in the last column. An attention layer holds a column for each token, and a
recurrent or convolutional layer holds states of a fixed size.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import DynamicCache

TOKEN_TENSORS = ("keys", "values", "indexer_keys")  # a layer's attributes of [rows, ..., tokens, size]
STATE_TENSORS = ("conv_states", "recurrent_states")  # its dictionaries of [rows, ...]


def is_standard(cache: Any) -> bool:
    """Whether the cache has only Transformers' general layers. A family's own kind may hold anything."""
    if type(cache) is not DynamicCache:
        return False
    return all(type(layer).__module__ == DynamicCache.__module__ for layer in cache.layers)


def set_width(cache: Any, width: int) -> None:
    """Add or drop columns of padding, so that the cache stands for `width` tokens of each row."""
    for layer in cache.layers:
        columns = width
        if getattr(layer, "is_sliding", False):
            layer.cumulative_length = width
            columns = min(width, layer.sliding_window - 1)
        for name, tensor in _token_tensors(layer).items():
            if tensor.shape[-2] != columns:
                setattr(layer, name, F.pad(tensor, (0, 0, columns - tensor.shape[-2], 0)))  # a negative amount crops


def append_rows(cache: Any, others: list[Any]) -> None:
    """Put the rows of other caches of the same width after this one's."""
    for layers in zip(cache.layers, *(other.layers for other in others), strict=True):
        first = layers[0]
        for name in _token_tensors(first):
            setattr(first, name, torch.cat([getattr(layer, name) for layer in layers]))
        for name, index in _state_tensors(first):
            getattr(first, name)[index] = torch.cat([getattr(layer, name)[index] for layer in layers])


def token_bytes(cache: Any) -> int:
    return sum(tensor.nbytes for layer in cache.layers for tensor in _token_tensors(layer).values())


def state_bytes(cache: Any) -> int:
    return sum(tensor.nbytes for layer in cache.layers for tensor in _state_tensors(layer).values())


def _token_tensors(layer: Any) -> dict[str, Tensor]:
    tensors = {name: getattr(layer, name, None) for name in TOKEN_TENSORS}
    return {name: tensor for name, tensor in tensors.items() if tensor is not None and tensor.ndim > 1}


def _state_tensors(layer: Any) -> dict[tuple[str, int], Tensor]:
    return {
        (name, index): tensor
        for name in STATE_TENSORS
        for index, tensor in getattr(layer, name, {}).items()
        if tensor is not None
    }
