"""Choosing each row's next token from its logits, for the Transformers engine."""

import asyncio
import random
from dataclasses import dataclass, field

import torch
from torch import Tensor

from reasonray.core.requests import Completion, Request


@dataclass
class Sample:
    """One completion that is being written. It has its own generator, so its tokens do not depend on the batch."""

    request: Request
    rng: random.Random
    result: asyncio.Future[Completion]
    token_ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)


def choose_tokens(logits: Tensor, samples: list[Sample], unknown_ids: Tensor) -> tuple[list[int], list[float]]:
    """Each sample's next token, and its log-probability before temperature. `logits` is [samples, vocabulary].

    `unknown_ids` are never chosen. They still count in the log-probabilities, as they do in the trainer's.
    """
    logprobs = logits.float().log_softmax(-1).index_fill_(1, unknown_ids, -torch.inf)
    permitted = _only_allowed_ids(logprobs, samples)

    rows_by_settings: dict[tuple[float, float, int | None], list[int]] = {}
    for row, sample in enumerate(samples):
        settings = (sample.request.temperature, sample.request.top_p, sample.request.top_k)
        rows_by_settings.setdefault(settings, []).append(row)

    tokens = torch.empty(len(samples), dtype=torch.long, device=logits.device)
    for (temperature, top_p, top_k), rows in rows_by_settings.items():
        selection = slice(None) if len(rows) == len(samples) else rows  # a list would copy them all
        scores = permitted[selection]
        if temperature == 0:
            tokens[selection] = scores.argmax(-1)
        else:
            # In (0, 1], so that the first token to reach a draw has some probability.
            draws = torch.tensor([1 - samples[row].rng.random() for row in rows], device=logits.device)
            tokens[selection] = _draw(scores, draws[:, None], temperature, top_p, top_k)
    return tokens.tolist(), logprobs.gather(1, tokens[:, None])[:, 0].tolist()


def _only_allowed_ids(logprobs: Tensor, samples: list[Sample]) -> Tensor:
    """Where a request has `allowed_ids`, every other token gets minus infinity. The input is not changed."""
    allowed_by_row = {
        row: list(sample.request.allowed_ids) for row, sample in enumerate(samples) if sample.request.allowed_ids
    }
    if not allowed_by_row:
        return logprobs
    permitted = logprobs.index_fill(0, torch.tensor(list(allowed_by_row), device=logprobs.device), -torch.inf)
    for row, allowed in allowed_by_row.items():
        permitted[row, allowed] = logprobs[row, allowed]
    return permitted


def _draw(scores: Tensor, draws: Tensor, temperature: float, top_p: float, top_k: int | None) -> Tensor:
    """For each row, the token at which the cumulative probability reaches its uniform draw. `draws` is [rows, 1]."""
    ranked_tokens = None
    if top_k or top_p < 1:  # only a truncation needs the tokens sorted
        vocabulary = scores.shape[1]
        scores, ranked_tokens = scores.topk(min(top_k or vocabulary, vocabulary))
    probabilities = (scores / temperature).softmax(-1)
    if top_p < 1:  # drop a token if the likelier ones already reach top_p
        probabilities[probabilities.cumsum(-1) - probabilities >= top_p] = 0
    cumulative = probabilities.cumsum_(-1)
    chosen = torch.searchsorted(cumulative, draws * cumulative[:, -1:])
    if ranked_tokens is not None:
        chosen = ranked_tokens.gather(1, chosen)
    return chosen[:, 0]
