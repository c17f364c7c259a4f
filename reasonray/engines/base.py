"""The engine protocol."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from reasonray.config.schema import Endpoint
from reasonray.core.requests import Completion, Request
from reasonray.models.find import Weights

MAX_ADAPTERS = 8  # kept loaded by one engine


@dataclass(frozen=True)
class EngineSpec:
    kind: Literal["vllm", "transformers"]
    weights: Weights
    context: int
    max_batch: int = 64
    gpus: float = 0
    lora_rank: int | None = 16  # None: no adapter will be served
    roles: int = 1  # adapters that one batch may mix
    sleeps: bool = False
    vllm_args: dict[str, Any] = field(default_factory=dict)
    endpoint: Endpoint | None = None  # in place of all that
    patience: float = 3600  # seconds for which an endpoint may keep a request waiting


@dataclass(frozen=True)
class EngineStatus:
    device: str  # as torch names its type, or `endpoint`
    dtype: str  # or the name of a quantization
    waiting: str = ""  # what holds its requests up, in words


class Engine(Protocol):
    async def generate(self, request: Request, seeds: list[int]) -> list[Completion]:
        """One completion for each seed. Concurrent calls share batches."""

    async def score(self, token_ids: list[int], adapter: str | None) -> list[float]:
        """The log-probability of each token after the first. For short sequences."""

    async def load(self, adapter: str, folder: Path) -> None:
        """Serve a PEFT adapter under a name that no other weights ever had."""

    async def unload(self, adapter: str) -> None: ...

    def steps(self) -> int:
        """A count that rises for as long as the engine works. Raises if the engine is dead."""

    def status(self) -> EngineStatus: ...

    def close(self) -> None: ...
