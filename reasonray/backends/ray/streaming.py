"""A chunk's requests to an engine, in few calls. A call costs Ray more than a short reply costs everything else.

Requests that are made together go in one call. Their results come back as each ends, so that a long reply holds up
neither the grading of the others nor their next turns.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any

from reasonray.backends.ray.calls import call
from reasonray.core.requests import Completion, Request
from reasonray.rollout.batcher import Batcher
from reasonray.rollout.requests import Generate

Order = tuple[Request, list[int]]  # a request, and a seed for each of its completions
Ended = list[tuple[int, list[Completion]]]  # some orders, by their places in the call


async def as_they_end(generate: Generate, orders: list[Order]) -> AsyncIterator[Ended]:
    """The engine's end of a call."""
    places = {asyncio.ensure_future(generate(*order)): place for place, order in enumerate(orders)}
    try:
        while places:
            done, _ = await asyncio.wait(places, return_when=asyncio.FIRST_COMPLETED)
            yield [(places.pop(task), task.result()) for task in done]
    finally:
        for task in places:
            task.cancel()


class EngineClient:
    """The rollout worker's end, for one chunk and one role."""

    def __init__(self, actor: Any, count_tokens: Callable[[list[tuple[int, int]]], None]) -> None:
        """`count_tokens` hears what each completion has read and written."""
        self._actor = actor
        self._count_tokens = count_tokens
        self._batcher = Batcher(self._send)
        self._calls: set[asyncio.Task[None]] = set()  # the event loop alone would not keep them

    async def generate(self, request: Request, seeds: list[int]) -> list[Completion]:
        result = await self._batcher(None, (request, seeds))
        return await result

    async def _send(self, _: None, orders: list[Order]) -> list[asyncio.Future[list[Completion]]]:
        results: list[asyncio.Future[list[Completion]]] = [asyncio.Future() for _ in orders]
        receiving = asyncio.create_task(self._receive(orders, results))
        self._calls.add(receiving)
        receiving.add_done_callback(self._calls.discard)
        return results

    async def _receive(self, orders: list[Order], results: list[asyncio.Future[list[Completion]]]) -> None:
        try:
            async for reference in self._actor.generate.remote(orders):
                costs = []
                for place, completions in await call(reference):
                    request, _ = orders[place]
                    costs += [completion.cost(request) for completion in completions]
                    if not results[place].done():  # its episode may have been cancelled
                        results[place].set_result(completions)
                self._count_tokens(costs)
        except Exception as error:
            for result in results:
                if not result.done():
                    result.set_exception(error)
