"""The Transformers engine: continuous batching on a CPU, CUDA or MPS.

Samples wait in a queue. Each step admits those that fit, gives every running one a token, and retires the finished.
The decoder runs the model, and `sampling` chooses the tokens.
"""

import asyncio
import logging
import random
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import torch

from reasonray.core.records import Finish
from reasonray.core.requests import Completion, Request
from reasonray.engines.base import EngineSpec, EngineStatus, unknown_ids
from reasonray.engines.decoders import Decoder, Row
from reasonray.engines.fused_layers import fuse_layers
from reasonray.engines.lora import Adapters
from reasonray.engines.packed_decoder import PackedDecoder
from reasonray.engines.padded_decoder import PaddedDecoder
from reasonray.engines.prepack import prepack
from reasonray.engines.sampling import Sample, choose_tokens
from reasonray.models.devices import pick_device
from reasonray.models.find import Weights, load_tokenizer
from reasonray.models.loading import choose_products, load_model, precision
from reasonray.models.packing import enable_packing
from reasonray.models.rope import Rope

log = logging.getLogger(__name__)

PREFILL_TOKENS = 2048  # prompt tokens admitted in one step, which bounds activation memory
TURN_SECONDS = 0.05  # for which steps may keep the model's thread from other calls
KEEP_SECONDS = 10  # for which an idle engine keeps its finished rows, while environments answer them
MIN_FREE_SHARE = 0.25  # of the batch, before a decoder that prefills apart spends a pass on new rows

T = TypeVar("T")


class TransformersEngine:
    def __init__(self, spec: EngineSpec) -> None:
        self._max_batch = spec.max_batch
        self._tokenizer = load_tokenizer(spec.weights)
        # One thread makes every call of the model, so the event loop stays free. It loads the model too: with a
        # second team of threads, OpenMP would put both teams to sleep after every operation.
        self._model_thread = ThreadPoolExecutor(1)
        self._model_thread.submit(self._load_model, spec).result()
        self._waiting: deque[Sample] = deque()
        self._running: dict[Row, Sample] = {}
        self._steps = 0
        self._decode_task: asyncio.Task[None] | None = None
        self._forgetting: asyncio.TimerHandle | None = None

    def _load_model(self, spec: EngineSpec) -> None:
        self.model = load_model(spec.weights, pick_device(spec.gpus))
        self._adapters = Adapters(self.model)
        self._rope = Rope(self.model)
        with torch.inference_mode():
            self.decoder = _make_decoder(self.model, spec.weights, self._adapters, self._rope)
            num_logits = self.decoder.all_logits([0], None).shape[1]
        unknown = unknown_ids(self._tokenizer, num_logits)
        self._unknown_ids = torch.tensor(unknown, dtype=torch.long, device=self.model.device)
        log.info("this model samples %s", self.decoder.path)

    async def generate(self, request: Request, seeds: list[int]) -> list[Completion]:
        samples = [Sample(request, random.Random(seed), asyncio.Future()) for seed in seeds]
        self._waiting.extend(samples)
        if self._decode_task is None or self._decode_task.done():
            self._decode_task = asyncio.create_task(self._decode_until_idle())
        return await asyncio.gather(*(sample.result for sample in samples))

    async def score(self, token_ids: list[int], adapter: str | None) -> list[float]:
        def score() -> list[float]:
            logprobs = self.decoder.all_logits(token_ids[:-1], adapter).float().log_softmax(-1)
            return logprobs[range(len(logprobs)), token_ids[1:]].tolist()

        return await self._in_model_thread(score)

    async def load(self, adapter: str, folder: Path) -> None:
        def load() -> None:
            self._adapters.load(adapter, folder)
            self.decoder.forget()  # other weights may have had this name

        await self._in_model_thread(load)

    async def unload(self, adapter: str) -> None:
        await self._in_model_thread(self._adapters.unload, adapter)

    def steps(self) -> int:
        return self._steps

    def status(self) -> EngineStatus:
        return EngineStatus(self.model.device.type, precision(self.model))

    def close(self) -> None:
        if self._decode_task:  # or it would go on asking the thread for steps, and never let the event loop run
            self._decode_task.cancel()
        if self._forgetting:  # it holds the model
            self._forgetting.cancel()
        self._model_thread.shutdown(cancel_futures=True)

    async def _in_model_thread(self, function: Callable[..., T], *args: Any) -> T:
        without_gradients = torch.inference_mode()(function)
        return await asyncio.get_running_loop().run_in_executor(self._model_thread, without_gradients, *args)

    async def _decode_until_idle(self) -> None:
        if self._forgetting:
            self._forgetting.cancel()
        while self._waiting or self._running:
            try:
                finished = await self._in_model_thread(self._take_turn)
            except Exception as error:  # the batch fails, and the engine goes on with those that wait
                for sample in self._running.values():
                    if not sample.result.done():
                        sample.result.set_exception(error)
                self._running = {}
                finished = []
            for sample, completion in finished:
                if not sample.result.done():  # its caller may have been cancelled
                    sample.result.set_result(completion)
            if not self._running:
                self.decoder.clear()
        self._forgetting = asyncio.get_running_loop().call_later(KEEP_SECONDS, self.decoder.forget)

    def _take_turn(self) -> list[tuple[Sample, Completion]]:
        """Step until a sample finishes or the turn is over. A change of threads costs a small model much of a step."""
        deadline = time.monotonic() + TURN_SECONDS
        while True:
            finished = self._step_within_memory()
            if finished or not self._running or time.monotonic() > deadline:
                return finished

    def _step_within_memory(self) -> list[tuple[Sample, Completion]]:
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

    def _step(self) -> list[tuple[Sample, Completion]]:
        """Give each running sample one more token, and return those that this finishes."""
        cancelled = [row for row, sample in self._running.items() if sample.result.cancelled()]
        for row in cancelled:
            self._drop(row)
        if self._waiting:
            self._admit()
        self._steps += 1
        rows = list(self.decoder.rows)  # a copy, since dropping a row reorders the decoder's
        if not rows:
            return []

        samples = [self._running[row] for row in rows]
        tokens, logprobs = choose_tokens(self.decoder.step(), samples, self._unknown_ids)
        finished = []
        leaving = []
        for row, sample, token, logprob in zip(rows, samples, tokens, logprobs, strict=True):
            row.tokens.append(token)
            sample.token_ids.append(token)
            sample.logprobs.append(logprob)
            if finish := self._finish_reason(sample.request, sample.token_ids):
                finished.append((sample, Completion(sample.token_ids, sample.logprobs, finish)))
                leaving.append(row)
            elif self._rope.stage(len(row.tokens)) != row.rope_stage:  # its cache is stale, so it is computed again
                leaving.append(row)
                self._waiting.appendleft(sample)
        for row in reversed(leaving):  # so that no row that leaves is first moved into another's slot
            self._drop(row)
        return finished

    def _drop(self, row: Row) -> None:
        self.decoder.remove(row)
        del self._running[row]

    def _admit(self) -> None:
        """Start waiting samples in order, for as long as the batch, the cache and the step's prefill have room."""
        free_rows = self._max_batch - len(self._running)
        if self.decoder.prefills_apart and free_rows < min(len(self._waiting), MIN_FREE_SHARE * self._max_batch):
            return
        longest = max((_final_length(sample.request) for sample in self._running.values()), default=0)
        # An empty batch takes one prompt, so that the others can copy what they share with it, such as a system prompt.
        goes_alone = not (self._running or self.decoder.prefills_apart) and self._waiting[0].request.max_tokens > 1
        prefill_budget = 1 if goes_alone else PREFILL_TOKENS
        prefilling: set[tuple[str | None, tuple[int, ...]]] = set()  # the adapters and prompts that this step computes
        deferred: list[Sample] = []  # they have one of those prompts: they wait a step, and copy it from the cache
        while self._waiting and prefill_budget > 0:
            batch_size = len(self._running) + len(deferred)
            if batch_size >= self._max_batch:
                break
            request = self._waiting[0].request
            longest = max(longest, _final_length(request))
            if batch_size and not self.decoder.fits(batch_size + 1, longest):  # one row is always tried
                break

            sample = self._waiting.popleft()
            if sample.result.cancelled():
                continue
            tokens = (*request.prompt_ids, *sample.token_ids)
            prompt = (request.adapter, tokens)
            if prompt in prefilling:
                deferred.append(sample)
                continue

            row = Row(list(tokens), request.adapter, self._rope.stage(len(tokens)))
            self._running[row] = sample
            self.decoder.add(row)
            uncached = len(row.tokens) - row.cached
            prefill_budget -= uncached
            if uncached > 1 and not self.decoder.prefills_apart:
                prefilling.add(prompt)
        self._waiting.extendleft(reversed(deferred))

    def _finish_reason(self, request: Request, token_ids: list[int]) -> Finish | None:
        if token_ids[-1] in request.stop_ids:
            return "end"
        if request.stop:
            # A token holds at least one byte. One more token keeps a leading space from being stripped.
            tail_tokens = max(len(stop.encode()) for stop in request.stop) + 1
            tail = self._tokenizer.decode(token_ids[-tail_tokens:])
            if any(stop in tail for stop in request.stop):
                return "stop"
        return "length" if len(token_ids) >= request.max_tokens else None


def _make_decoder(model: Any, weights: Weights, adapters: Adapters, rope: Rope) -> Decoder:
    if not enable_packing(model):
        return PaddedDecoder(model, adapters, rope)
    if model.device.type == "cpu":
        fuse_layers(model, adapters)
        choose_products(model, weights)
        prepack(model)
    return PackedDecoder(model, adapters, rope)


def _final_length(request: Request) -> int:
    """The most tokens that a row of this request can reach."""
    return len(request.prompt_ids) + request.max_tokens
