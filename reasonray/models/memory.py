"""Rough memory needs, from a model's config alone. They have not been compared with a real GPU's."""

from dataclasses import dataclass
from typing import Any

from reasonray.config.schema import Train

GIB = 2**30

PROCESS_BYTES = 1.5 * GIB  # libraries, and on a GPU the CUDA context
SLEEPING_ENGINE_BYTES = 2 * GIB  # what a sleeping engine keeps on its GPU
TRAINED_WEIGHT_BYTES = 16  # the weight, its gradient and AdamW's two moments, each in float32
MICRO_BATCHES = (16384, 8192, 4096, 2048, 1024, 512)  # tokens in a forward pass, to choose from
LOGIT_CHUNK = 512  # positions whose logits the trainer holds at one time


@dataclass(frozen=True)
class Shape:
    """The sizes of a decoder-only transformer that decide its memory."""

    layers: int
    hidden: int
    vocabulary: int
    attention: int  # the width of all query heads
    kv: int  # the width of all key heads
    feed_forward: int  # the inner width of one expert
    experts: int
    tied: bool  # the output layer shares the input embeddings

    @classmethod
    def of(cls, config: dict[str, Any]) -> "Shape | None":
        """Read a model's config.json. Returns None if that does not use the usual names."""
        required = ("hidden_size", "num_attention_heads", "num_hidden_layers", "vocab_size", "intermediate_size")
        if not all(isinstance(config.get(name), int) for name in required):
            return None
        heads = config["num_attention_heads"]
        kv_heads = config.get("num_key_value_heads") or heads
        head_size = config.get("head_dim") or config["hidden_size"] // heads
        return cls(
            layers=config["num_hidden_layers"],
            hidden=config["hidden_size"],
            vocabulary=config["vocab_size"],
            attention=heads * head_size,
            kv=kv_heads * head_size,
            feed_forward=config.get("moe_intermediate_size") or config["intermediate_size"],
            experts=config.get("num_experts") or config.get("num_local_experts") or 1,
            tied=config.get("tie_word_embeddings", True),
        )

    @property
    def embeddings(self) -> int:
        """The parameters of the input embeddings and the output layer."""
        return self.vocabulary * self.hidden * (1 if self.tied else 2)

    @property
    def parameters(self) -> int:
        attention = self.hidden * (2 * self.attention + 2 * self.kv)  # query and output; key and value
        feed_forward = self.hidden * 3 * self.feed_forward * self.experts  # gate, up and down
        return self.layers * (attention + feed_forward) + self.embeddings


def engine_bytes(shape: Shape, context: int, gpus: float) -> float:
    """The least that an engine needs on one device: its part of the weights, and of the cache of one whole context."""
    cached_values = 2 * shape.layers * shape.kv * context
    total = _bytes_per_value(on_gpu=bool(gpus)) * (shape.parameters + cached_values)
    return total / max(1, gpus) + PROCESS_BYTES


def trainer_bytes(shape: Shape, train: Train, workers: int, on_gpu: bool, tokens: int) -> float:
    """What one training worker needs, with so many tokens in a forward pass."""
    shards = workers if train.fsdp else 1
    held_parameters = (shape.parameters - shape.embeddings) / shards + shape.embeddings
    if train.full:
        weights = TRAINED_WEIGHT_BYTES * held_parameters
    else:
        adapter = TRAINED_WEIGHT_BYTES * _lora_parameters(shape, train.lora.rank)
        weights = _bytes_per_value(on_gpu) * held_parameters + adapter

    # The activations of one token.
    one_layer = 4 * (12 * shape.hidden + 6 * shape.feed_forward)
    if on_gpu:  # gradient checkpointing keeps only each layer's input, and recomputes one layer at a time
        per_token = shape.layers * shape.hidden * _bytes_per_value(on_gpu) + one_layer
    else:
        per_token = shape.layers * one_layer

    logits = 3 * 4 * LOGIT_CHUNK * shape.vocabulary  # three float32 tensors of that size exist at once
    return weights + tokens * per_token + logits + PROCESS_BYTES


def largest_micro_batch(shape: Shape, train: Train, workers: int, room: float) -> int:
    """The default tokens of a forward pass, on a GPU with `room` bytes free."""
    usable = 0.95 * room  # the rest is lost to fragmentation
    for tokens in MICRO_BATCHES:
        if trainer_bytes(shape, train, workers, on_gpu=True, tokens=tokens) <= usable:
            return tokens
    return MICRO_BATCHES[-1]


def host_bytes(shape: Shape, train: Train, sleeps: bool) -> float:
    """The host memory that is needed for each GPU."""
    # Weights pass through host memory in 16 bits. A full checkpoint is gathered there: weights and two moments.
    per_parameter = 12 if train.full else 2
    if sleeps:  # a sleeping engine keeps its weights there too
        per_parameter += 2
    return per_parameter * shape.parameters + 2 * PROCESS_BYTES


def _bytes_per_value(on_gpu: bool) -> int:
    return 2 if on_gpu else 4


def _lora_parameters(shape: Shape, rank: int) -> int:
    """With an adapter on all seven projections of a layer. Each takes `rank` times its input and output widths."""
    widths = 7 * shape.hidden + 2 * shape.attention + 2 * shape.kv + 3 * shape.feed_forward
    return rank * shape.layers * widths
