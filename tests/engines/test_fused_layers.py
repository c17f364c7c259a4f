"""Fused layers against the plain model. Their cache and batches are tested with the engine's."""

import asyncio

import peft
import pytest
import torch
from transformers import AutoModelForCausalLM
from transformers.models.llama.modeling_llama import LlamaMLP

from reasonray.engines.base import EngineSpec
from reasonray.engines.transformers import TransformersEngine
from reasonray.models.find import Weights
from tests.support import models
from tests.support.examples import random_examples, train

IDS = list(range(40, 80))


def with_uneven_norms_and_biases(folder):
    """A new model's are all ones and zeros, which would hide one that is left out or misplaced."""
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(folder)
    for parameter in model.parameters():
        if parameter.dim() == 1:
            parameter.data += 0.3 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return model


def is_fused_and_scores(folder, adapter=None):
    engine = TransformersEngine(EngineSpec("transformers", Weights(str(folder)), 512))

    async def score():
        if adapter:
            await engine.load("a", adapter)
        return await engine.score(IDS, adapter and "a")

    return hasattr(engine.model.model.layers[0], "fused_qkv_proj"), asyncio.run(score())


@pytest.mark.parametrize(
    ("architecture", "changes", "targets"),
    [
        ("llama", {"attention_bias": True, "mlp_bias": True}, None),
        ("mistral", {"sliding_window": 16}, ["k_proj", "up_proj"]),
        ("qwen2", {}, ["v_proj", "lm_head"]),
        ("qwen3", {}, None),
    ],
)
def test_each_family_gives_the_plain_models_logprobs_with_an_adapter(tmp_path, architecture, changes, targets):
    folder = models.make_model(tmp_path / "model", architecture, **changes)
    model = with_uneven_norms_and_biases(folder)
    train(folder, tmp_path, "a", random_examples(2), learning_rate=3e-3, lora={"targets": targets})
    expected = models.plain_logprobs(peft.PeftModel.from_pretrained(model, tmp_path / "a"), IDS)
    is_fused, scores = is_fused_and_scores(folder, tmp_path / "a")
    assert is_fused and scores == pytest.approx(expected.tolist(), abs=1e-4)


def test_a_layer_that_transformers_computes_in_another_way_is_left_alone(tiny, monkeypatch):
    forward = LlamaMLP.forward
    monkeypatch.setattr(LlamaMLP, "forward", lambda self, x: 2 * forward(self, x))
    expected = models.plain_logprobs(AutoModelForCausalLM.from_pretrained(tiny), IDS)
    is_fused, scores = is_fused_and_scores(tiny)
    assert not is_fused and scores == pytest.approx(expected.tolist(), abs=1e-4)
