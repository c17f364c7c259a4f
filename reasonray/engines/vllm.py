"""The vLLM engine: continuous batching, prefix caching and several adapters at once.

vLLM is optional and slow to load, so it is imported only inside the functions that use it.
"""

import asyncio
import dataclasses
import fcntl
import itertools
import math
import os
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from reasonray.core.errors import UserError, suggest
from reasonray.core.records import Finish, digest
from reasonray.core.requests import Completion, Request
from reasonray.engines.base import MAX_ADAPTERS, EngineSpec, EngineStatus, unknown_ids
from reasonray.models.find import load_tokenizer
from reasonray.models.quantization import FOUR_BIT

LORA_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)  # the sizes that vLLM allocates
MAX_BANNED_IDS = 1024  # the most logit biases that vLLM takes for a request


class VllmEngine:
    def __init__(self, spec: EngineSpec) -> None:
        gpu_name = f"{socket.gethostname()}-gpu-{os.environ.get('CUDA_VISIBLE_DEVICES', '')}"
        _set_environment(gpu_name)  # vLLM reads some of it on import
        from vllm import AsyncEngineArgs
        from vllm.usage.usage_lib import UsageContext
        from vllm.v1.engine.async_llm import AsyncLLM

        known = [field.name for field in dataclasses.fields(AsyncEngineArgs)]
        if unknown := sorted(spec.vllm_args.keys() - known):
            raise UserError(f"unknown key 'engine.vllm_args.{unknown[0]}'; {suggest(unknown[0], known)}")

        self._four_bit = spec.weights.quantization == FOUR_BIT
        self._step_counter = _step_counter_class()
        with _start_lock(gpu_name):
            self._llm = AsyncLLM.from_engine_args(
                AsyncEngineArgs(**engine_args(spec)),
                usage_context=UsageContext.LLM_CLASS,  # steps sized for throughput on this card, as `vllm.LLM` has them
                stat_loggers=[self._step_counter],
            )
        num_logits = self._llm.vllm_config.model_config.get_vocab_size()
        self._unknown_ids = frozenset(unknown_ids(load_tokenizer(spec.weights), num_logits))
        self._lora_requests: dict[str | None, Any] = {None: None}  # by adapter
        self._ids = itertools.count(1)  # for both requests and adapters

    async def generate(self, request: Request, seeds: list[int]) -> list[Completion]:
        return await asyncio.gather(*(self._sample(request, seed) for seed in seeds))

    async def score(self, token_ids: list[int], adapter: str | None) -> list[float]:
        # One forced token at a time: vLLM's `prompt_logprobs` fails under LoRA where the head is not tied.
        async def score_token(position: int) -> float:
            token = token_ids[position]
            prefix = token_ids[:position]
            output = await self._run(prefix, adapter, max_tokens=1, allowed_token_ids=[token], logprobs=0)
            return output.outputs[0].logprobs[0][token].logprob

        return await asyncio.gather(*(score_token(position) for position in range(1, len(token_ids))))

    async def load(self, adapter: str, folder: Path) -> None:
        from vllm.lora.request import LoRARequest

        # The prefix cache goes by name and the weights by number, so neither is ever used twice.
        number = next(self._ids)
        request = LoRARequest(f"{adapter}#{number}", number, str(folder))
        await self._llm.add_lora(request)
        self._lora_requests[adapter] = request

    async def unload(self, adapter: str) -> None:
        await self._llm.remove_lora(self._lora_requests.pop(adapter).lora_int_id)

    async def sleep(self) -> None:
        await self._llm.sleep(level=1)  # this level keeps the weights in host memory, and drops the cache

    async def wake(self) -> None:
        await self._llm.wake_up()

    def steps(self) -> int:
        if self._llm.errored:  # its own process can die while this one lives
            raise RuntimeError("vLLM's engine process is dead")
        return self._step_counter.steps

    def status(self) -> EngineStatus:
        config = self._llm.vllm_config
        dtype = config.model_config.quantization or str(config.model_config.dtype).removeprefix("torch.")
        return EngineStatus(config.device_config.device_type, FOUR_BIT if self._four_bit else dtype)

    def close(self) -> None:
        self._llm.shutdown()
        self._llm.shutdown = lambda: None  # its `__del__` calls this again, which fails while Python is exiting

    async def _sample(self, request: Request, seed: int) -> Completion:
        """A sample that has an id with no token is drawn again, from the same seed, with such ids banned.

        Trained models seldom write one, and a ban on every request would slow every step.
        """
        completion = await self._draw(request, seed, banned=[])
        met: set[int] = set()
        while unknown := self._unknown_ids.intersection(completion.token_ids):
            if unknown <= met:
                raise RuntimeError("the model keeps writing ids that its tokenizer lacks; do the two belong together?")
            met |= unknown
            banned = [*sorted(met), *sorted(self._unknown_ids - met)]
            completion = await self._draw(request, seed, banned[:MAX_BANNED_IDS])
        return completion

    async def _draw(self, request: Request, seed: int, banned: list[int]) -> Completion:
        output = await self._run(
            list(request.prompt_ids),
            request.adapter,
            max_tokens=request.max_tokens,
            temperature=request.temperature,
            top_p=request.top_p,
            top_k=request.top_k or 0,
            seed=seed,
            allowed_token_ids=list(request.allowed_ids) or None,
            logit_bias=dict.fromkeys(banned, -math.inf) or None,
            stop=list(request.stop),
            stop_token_ids=list(request.stop_ids),
            ignore_eos=True,  # the request's own stop ids are the only ones
            detokenize=bool(request.stop),
            skip_special_tokens=False,
            logprobs=0,  # of the sampled token, and of no alternative
            flat_logprobs=True,  # or each token of a long reply would be a dictionary and an object to collect
        )
        sample = output.outputs[0]
        if sample.finish_reason not in ("stop", "length"):
            raise RuntimeError(f"vLLM ended a request with '{sample.finish_reason}'")
        ids = list(sample.token_ids)
        finish: Finish = "end" if ids[-1] in request.stop_ids else sample.finish_reason
        logprobs = [step[token].logprob for token, step in zip(ids, sample.logprobs, strict=True)]
        return Completion(ids, logprobs, finish)

    async def _run(self, token_ids: list[int], adapter: str | None, **settings: Any) -> Any:
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        outputs = self._llm.generate(
            {"prompt_token_ids": token_ids},
            SamplingParams(output_kind=RequestOutputKind.FINAL_ONLY, **settings),
            request_id=str(next(self._ids)),
            lora_request=self._lora_requests[adapter],
        )
        return [output async for output in outputs][-1]


def _set_environment(gpu_name: str) -> None:
    os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
    os.environ.setdefault("VLLM_USE_FLASHINFER_SAMPLER", "0")  # slow to compile, and no seeded request uses it
    os.environ.setdefault("VLLM_CPU_KVCACHE_SPACE", "2")  # GiB; the CPU build otherwise takes most memory
    # Engines that start together must not share a compile cache, and a restarted one should find its own again.
    cache_root = os.environ.get("VLLM_CACHE_ROOT") or Path.home() / ".cache/vllm"
    cache = Path(cache_root, gpu_name)
    cache.mkdir(parents=True, exist_ok=True)
    os.environ["VLLM_CACHE_ROOT"] = str(cache)


@contextmanager
def _start_lock(gpu_name: str) -> Iterator[None]:
    """Engines start one at a time on a GPU: vLLM takes whatever memory goes during its start to be its own."""
    # Not beside the compile cache, since nodes may share a home folder.
    path = Path(tempfile.gettempdir(), f"reasonray-{os.getuid()}-{digest(gpu_name)}.lock")
    with path.open("w") as lock:
        fcntl.lockf(lock, fcntl.LOCK_EX)
        yield


def _step_counter_class() -> Any:
    """A new statistics logger that only counts the engine's steps. vLLM makes the instances, so the class counts."""
    from vllm.v1.metrics.loggers import StatLoggerBase

    class StepCounter(StatLoggerBase):
        steps = 0

        def __init__(self, *_: Any, **__: Any) -> None: ...

        def log_engine_initialized(self) -> None: ...

        def record(self, *_: Any, **__: Any) -> None:
            StepCounter.steps += 1

    return StepCounter


def engine_args(spec: EngineSpec) -> dict[str, Any]:
    """The arguments of vLLM's engine for a spec. The job's own `vllm_args` override them."""
    args: dict[str, Any] = {
        "model": spec.weights.name,
        "revision": spec.weights.revision,
        "tokenizer_revision": spec.weights.revision,
        "max_model_len": spec.context,
        "max_num_seqs": spec.max_batch,
        "enable_prefix_caching": True,
        "generation_config": "vllm",  # or the model's own file would fill in sampling settings
        "disable_log_stats": True,
        "language_model_only": True,  # an image tower takes no memory, and needs no processor
    }
    if spec.gpus:
        args |= {"dtype": "bfloat16", "tensor_parallel_size": math.ceil(spec.gpus), "enable_sleep_mode": spec.sleeps}
        if spec.gpus < 1:  # on a GPU of its own, vLLM measures how much it can take
            args["gpu_memory_utilization"] = 0.9 * spec.gpus
    else:
        args |= {"dtype": "float32", "enforce_eager": True}
        # On a CPU, a seeded request whose prompt is split over two steps kills the engine.
        args |= {"enable_chunked_prefill": False, "max_num_batched_tokens": max(spec.context, 2048)}
    if spec.weights.quantization == FOUR_BIT:
        # A plug-in of vLLM, which quantizes as the trainer does. It loads only into 16 bits, even on a CPU.
        args |= {"quantization": "bitsandbytes", "load_format": "bitsandbytes", "dtype": "bfloat16"}
    if spec.gpus > 1:
        args["distributed_executor_backend"] = "mp"  # inside the GPUs that this actor holds
    if spec.lora_rank:
        # Older CPU builds give a request without an adapter the last slot's, so there one stays empty.
        slots = spec.roles if spec.gpus else MAX_ADAPTERS + 1
        args |= {
            "enable_lora": True,
            "max_lora_rank": next(rank for rank in LORA_RANKS if rank >= spec.lora_rank),
            "max_loras": slots,
            "max_cpu_loras": max(MAX_ADAPTERS, slots),
        }
    return args | spec.vllm_args
