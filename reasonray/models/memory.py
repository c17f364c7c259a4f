"""Rough memory needs, from a model's config alone. They have not been compared with a real GPU's."""

from dataclasses import dataclass
from typing import Any

from reasonray.config.schema import Train

GIB = 2**30

PROCESS = 1.5 * GIB  # libraries, and on a GPU its context
SLEEPER = 2 * GIB  # what a sleeping engine keeps on its GPU
MICRO_BATCHES = (16384, 8192, 4096, 2048, 1024, 512)


@dataclass(frozen=True)
class Shape:
    layers: int
    hidden: int
    vocabulary: int
    attention: int  # the width of all query heads
    kv: int  # the width of all key heads
    feed_forward: int
    experts: int
    tied: bool

    @classmethod
    def of(cls, config: dict[str, Any]) -> "Shape | None":
        """None for a config that does not use the usual names."""
        usual = ("hidden_size", "num_attention_heads", "num_hidden_layers", "vocab_size", "intermediate_size")
        if not all(isinstance(config.get(name), int) for name in usual):
            return None
        hidden, heads = config["hidden_size"], config["num_attention_heads"]
        size = config.get("head_dim") or hidden // heads
        return cls(
            layers=config["num_hidden_layers"],
            hidden=hidden,
            vocabulary=config["vocab_size"],
            attention=heads * size,
            kv=(config.get("num_key_value_heads") or heads) * size,
            feed_forward=config.get("moe_intermediate_size") or config["intermediate_size"],
            experts=config.get("num_experts") or config.get("num_local_experts") or 1,
            tied=config.get("tie_word_embeddings", True),
        )

    @property
    def embeddings(self) -> int:
        return self.vocabulary * self.hidden * (1 if self.tied else 2)

    @property
    def parameters(self) -> int:
        layer = self.hidden * (2 * self.attention + 2 * self.kv + 3 * self.feed_forward * self.experts)
        return self.layers * layer + self.embeddings


def engine_bytes(shape: Shape, context: int, gpus: float) -> float:
    """The least for one device: its part of the weights, and the cache of one whole context."""
    cache = 2 * shape.layers * shape.kv * context
    return (2 if gpus else 4) * (shape.parameters + cache) / max(1, gpus) + PROCESS


def trainer_bytes(shape: Shape, train: Train, workers: int, on_gpu: bool, tokens: int) -> float:
    """For one worker, with so many tokens in a forward pass."""
    width = 2 if on_gpu else 4
    layers = (shape.parameters - shape.embeddings) / (workers if train.fsdp else 1)
    ends = 5 * shape.hidden + 2 * shape.attention + 2 * shape.kv + 3 * shape.feed_forward + 2 * shape.hidden
    adapter = 0 if train.full else train.lora.rank * shape.layers * ends
    # A trained weight takes 16 bytes: itself, its gradient and two moments, in float32.
    weights = (16 if train.full else width) * (layers + shape.embeddings) + 16 * adapter
    one_layer = 4 * (12 * shape.hidden + 6 * shape.feed_forward)
    # A GPU keeps only each layer's input, and recomputes one layer at a time.
    activations = tokens * (shape.layers * shape.hidden * width + one_layer if on_gpu else shape.layers * one_layer)
    return weights + activations + 3 * 4 * 512 * shape.vocabulary + PROCESS


def largest_micro_batch(shape: Shape, train: Train, workers: int, room: float) -> int:
    """The default tokens of a forward pass on a GPU with so many bytes free. A little is left for fragments."""
    fitting = (tokens for tokens in MICRO_BATCHES if trainer_bytes(shape, train, workers, True, tokens) <= 0.95 * room)
    return next(fitting, MICRO_BATCHES[-1])


def host_bytes(shape: Shape, train: Train, sleeps: bool) -> float:
    """For each GPU: weights pass through host memory, a checkpoint is gathered there, and an engine sleeps there."""
    return ((12 if train.full else 2) + 2 * sleeps) * shape.parameters + 2 * PROCESS
