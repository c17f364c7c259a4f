"""What an engine is asked, and what it answers: tokens in, tokens out."""

from dataclasses import dataclass

from reasonray.core.records import Finish


@dataclass(frozen=True)
class Request:
    """A prompt to continue. Every decoding setting is spelt out: an engine adds none of its own."""

    prompt_ids: tuple[int, ...]
    max_tokens: int
    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int | None = None
    stop: tuple[str, ...] = ()
    stop_ids: tuple[int, ...] = ()
    adapter: str | None = None
    allowed_ids: tuple[int, ...] = ()  # if any, the only tokens that may be written


@dataclass(frozen=True)
class Completion:
    token_ids: list[int]  # with the end token or the stop string's tokens, if either ended it
    logprobs: list[float]  # before temperature and truncation
    finish: Finish
    usage: tuple[int, int] | None = None  # the tokens read and written, where the ids are not the model's own

    def cost(self, request: Request) -> tuple[int, int]:
        return self.usage or (len(request.prompt_ids), len(self.token_ids))
