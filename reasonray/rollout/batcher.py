"""Joins concurrent calls into batches, for the engines and the environment's worker."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
In = TypeVar("In")
Out = TypeVar("Out")


class Batcher(Generic[Key, In, Out]):
    """Joins the calls that are made with one key in one turn of the event loop into a single call.

    So a method plays its episodes one by one, and an engine still gets a prompt once for all its samples.
    """

    def __init__(self, send: Callable[[Key, list[In]], Awaitable[list[Out]]], *, one_at_a_time: bool = False) -> None:
        """With `one_at_a_time`, calls also gather for as long as an earlier batch is out."""
        self._send = send
        self._lock = asyncio.Lock() if one_at_a_time else contextlib.nullcontext()
        # By key, the items of a batch that is not sent yet, and the task that will send it.
        self._pending: dict[Key, tuple[list[In], asyncio.Task[list[Out]]]] = {}

    async def __call__(self, key: Key, item: In) -> Out:
        if key not in self._pending:
            self._pending[key] = ([], asyncio.create_task(self._flush(key)))
        items, results = self._pending[key]
        index = len(items)
        items.append(item)
        return (await results)[index]

    async def _flush(self, key: Key) -> list[Out]:
        async with self._lock:
            items, _ = self._pending.pop(key)
            return await self._send(key, items)
