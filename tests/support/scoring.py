"""Scores of a few fixed tokens, from an engine and from a plain model."""

import asyncio

import pytest
import torch

from reasonray.engines.base import EngineSpec
from reasonray.engines.server import load_and_probe
from reasonray.engines.start import start_engine
from tests.support import models

IDS = list(range(40, 52))


def served(weights, adapter):
    """The engine's scores with the adapter, which must differ from those without it."""
    engine = start_engine(EngineSpec("transformers", weights, 64))

    async def score():
        await load_and_probe(engine, "a", adapter)
        return await engine.score(IDS, "a"), await engine.score(IDS, None)

    tuned, base = asyncio.run(score())
    engine.close()
    assert tuned != pytest.approx(base, abs=1e-2)
    return pytest.approx(tuned, abs=1e-4)


@torch.no_grad()
def scores(model):
    return models.plain_logprobs(model.eval(), IDS).tolist()
