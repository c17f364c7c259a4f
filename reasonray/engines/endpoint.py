"""A frozen model behind an OpenAI-compatible chat API."""

import asyncio
import os
import re
import time
from pathlib import Path
from typing import Any

import openai

from reasonray.config.schema import Endpoint
from reasonray.core.errors import RunError, UserError, first_line
from reasonray.core.requests import Completion, Request
from reasonray.engines.base import EngineStatus
from reasonray.models.renderer import EndpointRenderer

RETRIES = 12  # the client waits as long as `Retry-After` asks, or else longer each time
BUSY = (429, 503, 529)  # statuses that say to come back later; these are asked again beyond the client's retries
BUSY_PAUSE = 30.0  # seconds, where the server names none
_TOO_LONG = re.compile(r"context[ _](length|window|size)|maximum model length", re.IGNORECASE)


class EndpointEngine:
    def __init__(self, endpoint: Endpoint, patience: float = 3600) -> None:
        if not (key := os.environ.get(endpoint.key_variable, "").strip() if endpoint.key_variable else "unused"):
            name = endpoint.key_variable
            raise UserError(f"endpoint.key_variable: {name} is not set on the workers; `submit --env {name}` sends it")
        self._endpoint, self._key, self._chat = endpoint, key, EndpointRenderer()
        self._client = openai.AsyncOpenAI(base_url=endpoint.url, api_key=key, max_retries=RETRIES)
        self._slots = asyncio.Semaphore(endpoint.concurrency)  # held while a request waits out a rate limit
        self._patience = patience
        self._busy_since: float | None = None

    async def generate(self, request: Request, seeds: list[int]) -> list[Completion]:
        if request.allowed_ids:
            raise UserError(f"{self._endpoint.url}: an endpoint cannot be made to pick among set replies")
        return await asyncio.gather(*(self._sample(request, seed) for seed in seeds))

    async def score(self, token_ids: list[int], adapter: str | None) -> list[float]:
        raise UserError(f"{self._endpoint.url}: an endpoint scores no tokens")

    async def load(self, adapter: str, folder: Path) -> None:
        raise UserError(f"{self._endpoint.url}: an endpoint cannot serve {adapter}")

    async def unload(self, adapter: str) -> None: ...

    def steps(self) -> int:
        return time.monotonic_ns()  # waiting for a server is no stall: the client has its own time limit

    def status(self) -> EngineStatus:
        if self._busy_since is None:
            return EngineStatus("endpoint", "")
        seconds = time.monotonic() - self._busy_since
        return EngineStatus("endpoint", "", f"{self._endpoint.url} has been too busy to answer for {seconds:.0f} s")

    def close(self) -> None: ...

    async def _sample(self, request: Request, seed: int) -> Completion:
        settings: dict[str, Any] = {"temperature": request.temperature, "top_p": request.top_p, "seed": seed % 2**31}
        settings |= {"stop": list(request.stop)} if request.stop else {}
        settings |= {"extra_body": {"top_k": request.top_k}} if request.top_k else {}
        settings |= {"messages": self._chat.messages(request.prompt_ids), "max_completion_tokens": request.max_tokens}
        try:
            async with self._slots:
                answer = await self._ask_patiently(settings)
        except openai.APIError as error:
            if isinstance(error, openai.BadRequestError) and _TOO_LONG.search(str(error)):
                return Completion([], [], "length", (0, 0))
            refused = isinstance(error, openai.APIStatusError) and error.status_code in (400, 401, 403, 404, 422)
            reason = first_line(error).replace(self._key, "***")[:500]
            raise (UserError if refused else RunError)(f"{self._endpoint.url}: {reason}") from None
        if not getattr(answer, "choices", None):
            raise RunError(f"{self._endpoint.url}: its answer is not a chat completion")
        choice, used = answer.choices[0], answer.usage
        ids = self._chat.encode(choice.message.content or "")
        usage = (used.prompt_tokens, used.completion_tokens) if used else (0, 0)
        if choice.finish_reason in ("length", "content_filter"):
            return Completion(ids, [], "length", usage)
        return Completion([*ids, self._chat.end_of_turn], [], "end", usage)

    async def _ask_patiently(self, settings: dict[str, Any]) -> Any:
        """Waits out a rate limit, unless the server has answered no request at all for too long."""
        while True:
            try:
                answer = await self._client.chat.completions.create(model=self._endpoint.model, **settings)
            except openai.APIStatusError as error:
                # No wait ends the second: the account is out of credit.
                if error.status_code not in BUSY or error.code == "insufficient_quota":
                    raise
                if self._busy_since is None:
                    self._busy_since = time.monotonic()
                asked = error.response.headers.get("retry-after", "")
                pause = float(asked) if asked.isdigit() else BUSY_PAUSE
                if time.monotonic() + pause - self._busy_since > self._patience:
                    raise
                await asyncio.sleep(pause)
            else:
                self._busy_since = None
                return answer
