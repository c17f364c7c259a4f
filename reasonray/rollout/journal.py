"""An endpoint's replies are paid for, so each is stored as it comes, and a chunk that runs again does not ask again."""

import asyncio

from pydantic import TypeAdapter

from reasonray.core.records import digest
from reasonray.core.requests import Completion, Request
from reasonray.rollout.requests import ChunkRequest, Generate, Setup
from reasonray.store.files import Store
from reasonray.store.manifests import round_name

FOLDER = "calls"
_COMPLETION = TypeAdapter(Completion)


class CallJournal:
    """One chunk's replies, until its file is committed. Each is known by all that it was asked with."""

    def __init__(self, store: Store, setup: Setup, chunk: ChunkRequest) -> None:
        self._store = store
        self._folder = f"{FOLDER}/{round_name(chunk.stage.round)}.{chunk.stage.name}.{chunk.chunk:06d}"
        self._stored: set[str] = set()
        # By role, the names of the served models. A judge is left out: a chunk may run again for want of its ruling.
        self._served: dict[str, str] = {}
        for role in chunk.policies:
            endpoint = setup.models[role].endpoint
            if endpoint and role not in setup.judges and chunk.stage.kind == "explore":
                self._served[role] = endpoint.model

    def keeps(self, role: str) -> bool:
        return role in self._served

    async def open(self) -> None:
        if self._served:
            self._stored = set(await asyncio.to_thread(self._store.names, self._folder))

    async def sample(self, role: str, engine: Generate, request: Request, seed: int) -> Completion:
        name = f"{digest(self._served[role], vars(request), seed)}.json"
        file = f"{self._folder}/{name}"
        if name in self._stored:
            return _COMPLETION.validate_json(await asyncio.to_thread(self._store.read, file))
        (completion,) = await engine(request, [seed])
        # Another reply's failure cancels this call, and must not take a write that still waits for its thread with it.
        writing = asyncio.get_running_loop().run_in_executor(
            None, self._store.write, file, _COMPLETION.dump_json(completion)
        )
        await asyncio.shield(writing)
        return completion

    async def discard(self) -> None:
        if self._served:
            await asyncio.to_thread(self._store.delete, self._folder)
