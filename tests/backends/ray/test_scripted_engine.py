"""The cluster tests rely on their scripted engine to refuse an adapter that arrives wrong."""

import asyncio
import shutil

import pytest

from reasonray.engines.base import EngineSpec
from reasonray.engines.server import NotServed, load_and_probe
from reasonray.models.find import Weights
from tests.support import models
from tests.support.examples import random_examples, train
from tests.support.scripted import Script


@pytest.mark.parametrize("architecture", ["llama", "qwen3"])
def test_the_probe_passes_the_trainers_adapter_and_refuses_other_weights(architecture, tmp_path):
    model = models.make_model(tmp_path / "model", architecture)
    for seed, name in enumerate("ab"):
        train(model, tmp_path, name, random_examples(2, seed))
    engine = Script(EngineSpec("transformers", Weights(str(model)), 64))
    agreement = asyncio.run(load_and_probe(engine, "a", tmp_path / "a"))
    assert agreement.miss < agreement.effect / 100

    shutil.copy(tmp_path / "a/adapter_model.safetensors", tmp_path / "b")
    with pytest.raises(NotServed):
        asyncio.run(load_and_probe(engine, "b", tmp_path / "b"))
