"""The contract of an engine: how one is described, and what it can be asked."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from reasonray.config.pools import Endpoint
from reasonray.core.requests import Completion, Request
from reasonray.models.find import Weights

MAX_ADAPTERS = 8  # kept loaded by one engine


@dataclass(frozen=True)
class EngineSpec:
    """Everything that a process needs to start an engine."""

    kind: Literal["vllm", "transformers"]
    weights: Weights
    context: int  # the most tokens of a prompt and its completion
    max_batch: int = 64  # sequences that are written at once
    gpus: float = 0  # a fraction shares a GPU, and more than one is tensor parallel
    lora_rank: int | None = 16  # None: no adapter will be served
    roles: int = 1  # adapters that one batch may mix
    sleeps: bool = False  # it will be asked to free its GPU for the trainer
    vllm_args: dict[str, Any] = field(default_factory=dict)
    endpoint: Endpoint | None = None  # if set, requests go there, and the fields above are not read
    patience: float = 3600  # seconds for which an endpoint may keep a request waiting


@dataclass(frozen=True)
class EngineStatus:
    device: str  # as torch names its type, or `endpoint`
    dtype: str  # or the name of a quantization
    waiting: str = ""  # what holds its requests up, in words


class Engine(Protocol):
    """One base model with any number of LoRA adapters, which requests choose by name."""

    async def generate(self, request: Request, seeds: list[int]) -> list[Completion]:
        """One completion for each seed. Concurrent calls share batches."""

    async def score(self, token_ids: list[int], adapter: str | None) -> list[float]:
        """The log-probability of each token after the first. It is meant for short sequences."""

    async def load(self, adapter: str, folder: Path) -> None:
        """Serve a PEFT adapter under a name that no other weights ever had."""

    async def unload(self, adapter: str) -> None:
        """Drop an adapter that no running request uses."""

    def steps(self) -> int:
        """A count that rises for as long as the engine works. Raises if the engine is dead."""

    def status(self) -> EngineStatus:
        """Where and in which precision the engine really runs."""

    def close(self) -> None:
        """Stop the engine's threads and processes."""


class SleepingEngine(Engine, Protocol):
    """An engine that can leave its GPU to the trainer for a while. Only vLLM can."""

    async def sleep(self) -> None:
        """Move the weights to host memory and free the GPU. No request may be running."""

    async def wake(self) -> None:
        """Move the weights back."""


def unknown_ids(tokenizer: Any, num_logits: int) -> list[int]:
    """The ids that have a logit and no token, since many output layers are padded. No engine may sample them."""
    known = set(tokenizer.get_vocab().values())
    return [token for token in range(num_logits) if token not in known]
