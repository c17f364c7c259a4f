"""Rough memory needs, from a model's sizes alone. They have not been compared with a real GPU's."""

from dataclasses import dataclass

from reasonray.config.training import Train

GIB = 2**30

PROCESS_BYTES = 1.5 * GIB  # libraries, and on a GPU the CUDA context
SLEEPING_ENGINE_BYTES = 2 * GIB  # what a sleeping engine keeps on its GPU
TRAINED_WEIGHT_BYTES = 16  # the weight, its gradient and AdamW's two moments, each in float32
FOUR_BIT_BYTES = 4.127 / 8  # of a weight, with its share of the scales
MICRO_BATCHES = (16384, 8192, 4096, 2048, 1024, 512)  # tokens in a forward pass, to choose from
LOGIT_CHUNK = 512  # positions whose logits the trainer holds at one time


@dataclass(frozen=True)
class Shape:
    """The sizes of a model that decide its memory. `reasonray.models.shapes` counts them."""

    layers: int
    hidden: int
    vocabulary: int
    feed_forward: int  # the inner width that a token passes through, in all the experts that it is routed to
    parameters: int
    embeddings: int  # those of the parameters that are in the input embeddings and the output layer
    quantized: int  # those of the parameters that are held in 4 bits
    cached: int  # the keys and values that all layers keep of one token
    lora_widths: int  # the sum of the adapted layers' input and output widths
    has_experts: bool


def engine_bytes(shape: Shape, context: int, gpus: float) -> float:
    """The least that an engine needs on one device: its part of the weights, and of the cache of one whole context."""
    on_gpu = bool(gpus)
    total = _frozen_bytes(shape, shape.parameters, on_gpu) + _bytes_per_value(on_gpu) * shape.cached * context
    return total / max(1, gpus) + PROCESS_BYTES


def trainer_bytes(shape: Shape, train: Train, workers: int, on_gpu: bool, tokens: int) -> float:
    """What one training worker needs, with so many tokens in a forward pass."""
    shards = workers if train.fsdp else 1
    held_parameters = (shape.parameters - shape.embeddings) / shards + shape.embeddings
    if train.full:
        weights = TRAINED_WEIGHT_BYTES * held_parameters
    else:
        adapter = TRAINED_WEIGHT_BYTES * train.lora.rank * shape.lora_widths
        weights = _frozen_bytes(shape, held_parameters, on_gpu) + adapter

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


def _frozen_bytes(shape: Shape, parameters: float, on_gpu: bool) -> float:
    """Of so many frozen parameters, which include all the quantized ones."""
    return _bytes_per_value(on_gpu) * (parameters - shape.quantized) + FOUR_BIT_BYTES * shape.quantized
