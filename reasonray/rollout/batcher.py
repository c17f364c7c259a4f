import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
In = TypeVar("In")
Out = TypeVar("Out")


class Batcher(Generic[K, In, Out]):
    """Joins the calls that are made with one key in one turn of the event loop into a single call.

    So a method plays its episodes one by one, and an engine still gets a prompt once for all its samples.
    """

    def __init__(self, send: Callable[[K, list[In]], Awaitable[list[Out]]], *, one_at_a_time: bool = False) -> None:
        """With `one_at_a_time`, calls also gather for as long as an earlier batch is out."""
        self._send, self._turn = send, asyncio.Lock() if one_at_a_time else contextlib.nullcontext()
        self._open: dict[K, tuple[list[In], asyncio.Task[list[Out]]]] = {}

    async def __call__(self, key: K, item: In) -> Out:
        if key not in self._open:
            self._open[key] = ([], asyncio.create_task(self._flush(key)))
        items, results = self._open[key]
        place = len(items)
        items.append(item)
        return (await results)[place]

    async def _flush(self, key: K) -> list[Out]:
        async with self._turn:
            return await self._send(key, self._open.pop(key)[0])
