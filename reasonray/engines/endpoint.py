"""The engine for a frozen model behind an OpenAI-compatible chat API.

Its tokenizer is unknown, so the tokens here are those of `EndpointRenderer`, which turn back into messages exactly.
"""

import asyncio
import math
import os
import re
import time
from pathlib import Path
from typing import Any

import openai

from reasonray.config.pools import Endpoint
from reasonray.core.errors import RunError, UserError, first_line
from reasonray.core.records import Message
from reasonray.core.requests import Completion, Request
from reasonray.engines.base import EngineStatus
from reasonray.models.endpoint_renderer import EndpointRenderer
from reasonray.models.reasoning import STANDARD, split_reply
from reasonray.models.tool_calls import OFFER, offered, with_tool_calls, write_call

RETRIES = 12  # the client waits as long as `Retry-After` asks, or else longer each time
BUSY = (429, 503, 529)  # statuses that say to come back later; these are asked again beyond the client's retries
BUSY_PAUSE = 30.0  # seconds, where the server names none
REFUSED = (400, 401, 403, 404, 422)  # statuses that blame the job's settings, such as its key or its model's name
# How servers say that a prompt does not fit, as in "This model's maximum context length is 4096 tokens".
_TOO_LONG = re.compile(r"context[ _](length|window|size)|maximum model length", re.IGNORECASE)
REASONING_FIELDS = ("reasoning", "reasoning_content")  # of a reply, as vLLM and as DeepSeek name it
BYTES_PER_TOKEN = 4  # to estimate the tokens where a server does not count them


class EndpointEngine:
    def __init__(self, endpoint: Endpoint, patience: float = 3600) -> None:
        """`patience` is the seconds for which the server may be too busy to answer any request."""
        self._endpoint = endpoint
        self._key = _api_key(endpoint)
        self._renderer = EndpointRenderer()
        self._client = openai.AsyncOpenAI(base_url=endpoint.url, api_key=self._key, max_retries=RETRIES)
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
        arguments = self._chat_arguments(request, seed)
        try:
            async with self._slots:
                answer = await self._ask_patiently(arguments)
        except openai.APIError as error:
            if isinstance(error, openai.BadRequestError) and _TOO_LONG.search(str(error)):
                return Completion([], [], "length", (0, 0))
            refused = isinstance(error, openai.APIStatusError) and error.status_code in REFUSED
            reason = first_line(error).replace(self._key, "***")[:500]
            error_type = UserError if refused else RunError
            raise error_type(f"{self._endpoint.url}: {reason}") from None
        return self._completion(request, answer)

    def _chat_arguments(self, request: Request, seed: int) -> dict[str, Any]:
        chat = with_tool_calls([_without_reasoning(message) for message in self._renderer.messages(request.prompt_ids)])
        arguments: dict[str, Any] = {
            "messages": [message for message in chat if message["role"] != OFFER],
            "max_completion_tokens": request.max_tokens,
            "temperature": request.temperature,
            "top_p": request.top_p,
            "seed": seed % 2**31,
        }
        if tools := offered(chat):
            arguments["tools"] = tools
        if request.stop:
            arguments["stop"] = list(request.stop)
        if request.top_k:  # OpenAI's API lacks it, and other servers take it
            arguments["extra_body"] = {"top_k": request.top_k}
        return arguments

    def _completion(self, request: Request, answer: Any) -> Completion:
        if not getattr(answer, "choices", None):
            raise RunError(f"{self._endpoint.url}: its answer is not a chat completion")
        choice = answer.choices[0]
        is_cut_off = choice.finish_reason in ("length", "content_filter")
        ids = self._renderer.encode(_reply_text(choice.message, is_cut_off))
        usage = (
            getattr(answer.usage, "prompt_tokens", None) or math.ceil(len(request.prompt_ids) / BYTES_PER_TOKEN),
            getattr(answer.usage, "completion_tokens", None) or math.ceil(len(ids) / BYTES_PER_TOKEN),
        )
        if is_cut_off:
            return Completion(ids, [], "length", usage)
        return Completion([*ids, self._renderer.end_of_turn], [], "end", usage)

    async def _ask_patiently(self, arguments: dict[str, Any]) -> Any:
        """Waits out a rate limit, unless the server has answered no request at all for too long."""
        while True:
            try:
                answer = await self._client.chat.completions.create(model=self._endpoint.model, **arguments)
            except openai.APIStatusError as error:
                out_of_credit = error.code == "insufficient_quota"  # it comes as a rate limit, but no wait ends it
                if error.status_code not in BUSY or out_of_credit:
                    raise
                if self._busy_since is None:
                    self._busy_since = time.monotonic()
                retry_after = error.response.headers.get("retry-after", "")
                pause = float(retry_after) if retry_after.isdigit() else BUSY_PAUSE
                if time.monotonic() + pause - self._busy_since > self._patience:
                    raise
                await asyncio.sleep(pause)
            else:
                self._busy_since = None
                return answer


def _reply_text(message: Any, is_cut_off: bool) -> str:
    """A reply in the standard form, with the reasoning that the server gives apart from the answer."""
    functions = [call.function for call in message.tool_calls or []]
    calls = [write_call(function.name, function.arguments or "{}") for function in functions]
    answer = "\n".join(filter(None, (message.content, *calls)))
    given = (getattr(message, name, None) for name in REASONING_FIELDS)
    reasoning = next((text.strip() for text in given if isinstance(text, str) and text.strip()), "")
    if not reasoning:
        return answer
    if is_cut_off and not answer.strip():
        return STANDARD.opening + reasoning
    return STANDARD.opening + reasoning + STANDARD.closing + answer.lstrip()


def _without_reasoning(message: Message) -> Message:
    """An earlier reply goes back as the server's own clients would send it, and its reasoning is not paid for again."""
    if message["role"] != "assistant":
        return message
    reasoning, answer = split_reply(message["content"])
    return {**message, "content": answer} if reasoning and answer is not None else message


def _api_key(endpoint: Endpoint) -> str:
    name = endpoint.key_variable
    if not name:
        return "unused"  # given none, the client would send OPENAI_API_KEY, which may be meant for another server
    key = os.environ.get(name, "").strip()
    if not key:
        raise UserError(f"endpoint.key_variable: {name} is not set on the workers; `submit --env {name}` sends it")
    return key
