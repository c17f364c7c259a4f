"""Continuous batching over a Transformers model, on a CPU, CUDA or MPS."""

import asyncio
import logging
import random
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor

from reasonray.core.records import Finish
from reasonray.core.requests import Completion, Request
from reasonray.engines.base import EngineSpec, EngineStatus
from reasonray.engines.decoders import OrdinaryDecoder, PackedDecoder, Row
from reasonray.engines.lora import Adapters
from reasonray.engines.prepack import prepack
from reasonray.models.devices import dtype_name, pick_device
from reasonray.models.find import load_tokenizer
from reasonray.models.loading import load_model
from reasonray.models.packing import enable_packing

log = logging.getLogger(__name__)

PREFILL_TOKENS = 2048  # prompt tokens admitted in one step, which bounds activation memory

T = TypeVar("T")


@dataclass
class _Sample:
    request: Request
    rng: random.Random
    done: asyncio.Future[Completion]
    written: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)


class TransformersEngine:
    def __init__(self, spec: EngineSpec) -> None:
        self._max_batch = spec.max_batch
        self._tokenizer = load_tokenizer(spec.weights)
        # All use of the model, so the event loop stays free. Loading too: with a second team of threads,
        # OpenMP would put both to sleep after every operation.
        self._thread = ThreadPoolExecutor(1)
        self._thread.submit(self._load_model, spec).result()
        self._waiting: deque[_Sample] = deque()
        self._running: dict[Row, _Sample] = {}
        self._steps = 0
        self._loop: asyncio.Task[None] | None = None

    def _load_model(self, spec: EngineSpec) -> None:
        self.model = load_model(spec.weights, pick_device(spec.gpus))
        self._adapters = Adapters(self.model)
        with torch.inference_mode():
            kind = PackedDecoder if enable_packing(self.model) else OrdinaryDecoder
            if kind is PackedDecoder and self.model.device.type == "cpu":
                prepack(self.model)
            self.decoder: PackedDecoder | OrdinaryDecoder = kind(self.model, self._adapters)

    async def generate(self, request: Request, seeds: list[int]) -> list[Completion]:
        samples = [_Sample(request, random.Random(seed), asyncio.Future()) for seed in seeds]
        self._waiting.extend(samples)
        if self._loop is None or self._loop.done():
            self._loop = asyncio.create_task(self._run())
        return await asyncio.gather(*(sample.done for sample in samples))

    async def score(self, token_ids: list[int], adapter: str | None) -> list[float]:
        def score() -> list[float]:
            logprobs = self.decoder.all_logits(token_ids[:-1], adapter).float().log_softmax(-1)
            return logprobs[range(len(logprobs)), token_ids[1:]].tolist()

        return await self._call(score)

    async def load(self, adapter: str, folder: Path) -> None:
        await self._call(self._adapters.load, adapter, folder)

    async def unload(self, adapter: str) -> None:
        await self._call(self._adapters.unload, adapter)

    def steps(self) -> int:
        return self._steps

    def status(self) -> EngineStatus:
        return EngineStatus(self.model.device.type, dtype_name(self.model.dtype))

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    async def _call(self, function: Callable[..., T], *args: Any) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, torch.inference_mode()(function), *args)

    async def _run(self) -> None:
        while self._waiting or self._running:
            try:
                finished = await self._call(self._step_within_memory)
            except Exception as error:
                for sample in self._running.values():
                    if not sample.done.done():
                        sample.done.set_exception(error)
                self._running, finished = {}, []
            for sample, completion in finished:
                if not sample.done.done():
                    sample.done.set_result(completion)
            if not self._running:
                self.decoder.clear()

    def _step_within_memory(self) -> list[tuple[_Sample, Completion]]:
        """When memory runs out, the batch is halved, and the running samples queue again with what they have."""
        try:
            return self._step()
        except torch.OutOfMemoryError:
            if len(self._running) <= 1:
                raise
        self._max_batch = len(self._running) // 2
        log.warning("out of memory; going on with batches of %d", self._max_batch)
        self._waiting.extendleft(reversed(self._running.values()))
        self._running = {}
        self.decoder.clear()
        return []

    def _step(self) -> list[tuple[_Sample, Completion]]:
        for row in [row for row, sample in self._running.items() if sample.done.cancelled()]:
            self._drop(row)
        self._admit()
        self._steps += 1
        rows = list(self.decoder.rows)
        if not rows:
            return []
        samples = [self._running[row] for row in rows]
        finished = []
        for row, sample, token, logprob in zip(rows, samples, *_choose(self.decoder.step(), samples), strict=True):
            row.tokens.append(token)
            sample.written.append(token)
            sample.logprobs.append(logprob)
            if finish := self._finish(sample.request, sample.written):
                finished.append((sample, Completion(sample.written, sample.logprobs, finish)))
                self._drop(row)
        return finished

    def _drop(self, row: Row) -> None:
        self.decoder.remove(row)
        del self._running[row]

    def _admit(self) -> None:
        longest = max((_length(sample.request) for sample in self._running.values()), default=0)
        budget, prefilling = PREFILL_TOKENS, set()
        twins: list[_Sample] = []  # they wait one step, and then copy the prompt instead of computing it
        while self._waiting and budget > 0 and (count := len(self._running) + len(twins)) < self._max_batch:
            request = self._waiting[0].request
            longest = max(longest, _length(request))
            if count and not self.decoder.fits(count + 1, longest):
                break
            sample = self._waiting.popleft()
            if sample.done.cancelled():
                continue
            if (request.adapter, request.prompt_ids) in prefilling:
                twins.append(sample)
                continue
            row = Row([*request.prompt_ids, *sample.written], request.adapter)
            self._running[row] = sample
            self.decoder.add(row)
            budget -= len(row.tokens) - row.cached
            if len(row.tokens) - row.cached > 1:
                prefilling.add((request.adapter, request.prompt_ids))
        self._waiting.extendleft(reversed(twins))

    def _finish(self, request: Request, written: list[int]) -> Finish | None:
        if written[-1] in request.stop_ids:
            return "end"
        if request.stop:
            # A token holds at least one byte; one more keeps a leading space from being stripped.
            tail = self._tokenizer.decode(written[-1 - max(len(stop.encode()) for stop in request.stop) :])
            if any(stop in tail for stop in request.stop):
                return "stop"
        return "length" if len(written) >= request.max_tokens else None


def _length(request: Request) -> int:
    return len(request.prompt_ids) + request.max_tokens


def _choose(logits: Tensor, samples: list[_Sample]) -> tuple[list[int], list[float]]:
    """Each row's token and its log-probability. A row draws from its own generator, whatever the batch."""
    logprobs = permitted = logits.float().log_softmax(-1)
    if limited := {i: list(s.request.allowed_ids) for i, s in enumerate(samples) if s.request.allowed_ids}:
        permitted = logprobs.index_fill(0, torch.tensor(list(limited), device=logits.device), -torch.inf)
        for i, allowed in limited.items():
            permitted[i, allowed] = logprobs[i, allowed]
    by_settings: dict[tuple[float, float, int | None], list[int]] = {}
    for i, sample in enumerate(samples):
        by_settings.setdefault((sample.request.temperature, sample.request.top_p, sample.request.top_k), []).append(i)
    tokens = torch.empty(len(samples), dtype=torch.long, device=logits.device)
    for (temperature, top_p, top_k), rows in by_settings.items():
        scores = permitted if len(rows) == len(samples) else permitted[rows]
        if temperature == 0:
            tokens[rows] = scores.argmax(-1)
            continue
        order = None
        if top_k or top_p < 1:
            scores, order = scores.topk(min(top_k or scores.shape[1], scores.shape[1]))
        weights = (scores / temperature).softmax(-1)
        if top_p < 1:
            weights[weights.cumsum(-1) - weights >= top_p] = 0
        cumulative = weights.cumsum_(-1)
        # In (0, 1], so that the first token to reach it has some weight.
        draws = torch.tensor([[1 - samples[i].rng.random()] for i in rows], device=logits.device)
        chosen = torch.searchsorted(cumulative, draws * cumulative[:, -1:])
        tokens[rows] = (chosen if order is None else order.gather(1, chosen))[:, 0]
    return tokens.tolist(), logprobs.gather(1, tokens[:, None])[:, 0].tolist()
