"""The keys that say what serves and grades a run, and how long it bears with their faults."""

import re
from typing import Any, Literal

from pydantic import (
    field_validator,
)

from reasonray.config.section import Location, Section, free, key


class Replicas(Section):
    replicas: int | None = free(None, "The most replicas. Default: 1, or 4 for each GPU of the job.", ge=1)
    min_replicas: int = free(0, "Replicas to keep when idle, on a cluster that autoscales.", ge=0)


class EnvWorkers(Replicas):
    gpus: float = free(
        0.0,
        "The share of a GPU for each worker, taken from the job's. `replicas` then defaults to what fits on one GPU.",
        ge=0,
        le=1,
    )


class EnginePool(Replicas):
    replicas: int | None = free(None, "The most replicas. Default: 1; for the shared pool, all that fit.", ge=1)
    gpus: float = free(1.0, "GPUs for each replica of a GPU job: a fraction, or several for tensor parallel.", gt=0)
    accelerator: str | None = free(None, "Ray's name of a GPU type, such as `L4` or `A100`.")

    @field_validator("gpus")
    @classmethod
    def _whole_above_one(cls, gpus: float) -> float:
        if gpus > 1 and gpus % 1:
            raise ValueError("more than one GPU must be a whole number")
        return gpus


class Engine(EnginePool):
    kind: Literal["auto", "vllm", "transformers"] = free("auto", "`auto` is vLLM on GPUs, else Transformers.")
    context: int | None = key(
        None,
        "The most tokens in an episode, prompts included. Default: `max_tokens` + 3584, within the model's limit.",
        ge=2,
    )
    max_batch: int | None = free(
        None, "Sequences that a replica writes at once. Default: 256, or 1024 on a GPU from 70 GiB.", ge=1
    )
    sleep: bool = free(
        True, "While the trainer has their GPUs, vLLM engines sleep instead of stopping, where the cluster allows it."
    )
    vllm_args: dict[str, Any] = free({}, "More vLLM engine arguments, such as `gpu_memory_utilization`.")


class Endpoint(Section):
    url: Location = free(..., "The base URL of an OpenAI-compatible chat API, which usually ends in `/v1`.")
    model: str = key(..., "The name that it serves the model under.", min_length=1)
    key_variable: str | None = free(
        None, "The environment variable that holds the API key. Default: none is sent.", pattern=r"^[A-Z_][A-Z\d_]*$"
    )
    concurrency: int = free(64, "The most requests in flight.", ge=1)

    @field_validator("url")
    @classmethod
    def _is_http(cls, url: str) -> str:
        if not re.fullmatch(r"https?://[^\s?]+", url):
            raise ValueError("should begin with http:// or https://, and have no query")
        return url


class Limits(Section):
    retries: int = free(2, "Further tries after a fault, such as a crashed grader or worker.", ge=0)
    step_seconds: float | None = free(
        None, "An environment step that takes longer is an `error`. Default: the environment's own limit.", gt=0
    )
    stall_seconds: float = free(
        300.0, "Replace an engine or a trainer that has work and makes no progress for so long.", gt=0
    )
    idle_seconds: float = free(60.0, "On a cluster that autoscales, release a replica after so long idle.", gt=0)
    wait_seconds: float = free(3600.0, "Stop after waiting so long for nodes, storage or an endpoint.", gt=0)
    max_error_share: float = free(0.05, "Stop when a larger share of a stage's episodes ends in `error`.", ge=0, le=1)
    max_overlong_share: float = free(0.1, "Stop when a larger share of a round's examples is too long.", ge=0, le=1)
