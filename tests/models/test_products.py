"""bfloat16 products on a CPU: which models get them, and how close engine and trainer stay to float32."""

import asyncio

import peft
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from reasonray.core.requests import Request
from reasonray.engines.base import EngineSpec
from reasonray.engines.server import Server
from reasonray.engines.transformers import TransformersEngine
from reasonray.models import products
from reasonray.models.find import Weights
from reasonray.models.loading import load_model
from reasonray.store.files import Store
from reasonray.training.fused import fuse_lora
from reasonray.training.gradients import Gradients
from reasonray.training.logprobs import Scorer
from reasonray.training.trainer import Trainer
from tests.support import models
from tests.support.examples import both_series, random_examples, train
from tests.training.test_gradients import adapted, plain_step

CPU = torch.device("cpu")
WIDE = {"hidden_size": 128, "head_dim": 64, "initializer_range": 0.05}  # or most layers would be too small to change

# Any CPU with AVX-512 can emulate the instructions, which is enough for a test.
needs_kernels = pytest.mark.skipif(
    not (torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()),
    reason="oneDNN has no bfloat16 kernels for this CPU",
)


def published(folder, dtype, architecture="llama", **changes):
    models.make_model(folder, architecture, **WIDE, **changes)
    model = AutoModelForCausalLM.from_pretrained(folder)
    for name, parameter in model.named_parameters():
        if name.endswith(".bias"):
            parameter.data.normal_()
    model.to(dtype).save_pretrained(folder)
    return folder


def start(folder):
    return TransformersEngine(EngineSpec("transformers", Weights(str(folder)), 512))


@pytest.mark.parametrize(
    ("dtype", "has_instructions"), [(torch.float32, True), (torch.float16, True), (torch.bfloat16, False)]
)
def test_other_models_and_other_processors_keep_float32(tmp_path, dtype, has_instructions, monkeypatch):
    monkeypatch.setattr(products, "has_bfloat16_instructions", lambda: has_instructions)
    folder = published(tmp_path / "model", dtype)
    trainer = Trainer(Store(str(tmp_path)), CPU)
    train(folder, tmp_path, "a", random_examples(1), trainer=trainer, epochs=1)
    assert trainer.dtype == start(folder).status().dtype == "float32"


@needs_kernels
@pytest.mark.parametrize(("architecture", "changes"), [("qwen2", {}), ("llama", {"tie_word_embeddings": True})])
def test_an_adapter_is_trained_probed_and_served_close_to_float32(tmp_path, architecture, changes, monkeypatch):
    monkeypatch.setattr(products, "has_bfloat16_instructions", lambda: True)
    folder = published(tmp_path / "model", torch.bfloat16, architecture, **changes)
    trainer = Trainer(Store(str(tmp_path)), CPU)
    train(folder, tmp_path, "a", random_examples(2), trainer=trainer, learning_rate=3e-3)
    engine = start(folder)
    server = Server(engine, tmp_path.joinpath)
    request = Request((1, 2, 3), 20, 1.0, adapter="a")
    completions = asyncio.run(server.generate(request, list(range(10))))

    assert trainer.dtype == engine.status().dtype == "bfloat16"
    assert server.agreement.served > 10 * server.agreement.noise
    assert {tensor.dtype for tensor in load_file(tmp_path / "a/adapter_model.safetensors").values()} == {torch.float32}
    plain = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "a", dtype=torch.float32)
    for completion in completions:
        expected = models.plain_logprobs(plain, [*request.prompt_ids, *completion.token_ids])[2:]
        assert completion.logprobs == pytest.approx(expected.tolist(), abs=0.03)


@needs_kernels
def test_ppo_and_group_rl_take_their_steps(tmp_path, monkeypatch):
    monkeypatch.setattr(products, "has_bfloat16_instructions", lambda: True)
    both_series(published(tmp_path / "model", torch.bfloat16), tmp_path, "half")
    adapters = [load_file(file) for file in tmp_path.rglob("adapter_model.safetensors")]
    assert adapters
    for adapter in adapters:
        assert all(tensor.dtype == torch.float32 and tensor.isfinite().all() for tensor in adapter.values())
        assert any(tensor.any() for name, tensor in adapter.items() if "lora_B" in name)


def test_gradients_stay_close_to_float32(tmp_path):
    weights = Weights(str(published(tmp_path, torch.bfloat16, "qwen2")))
    examples = random_examples(4)
    loss, expected = plain_step(adapted(load_model(weights, CPU)), examples)
    scorer = Scorer(load_model(weights, CPU))
    products.use_bfloat16_products(scorer.model)
    fuse_lora(adapted(scorer.model))
    gradients = Gradients(scorer, 4096)
    assert gradients.compute(examples)[0] == pytest.approx(loss, rel=1e-3)
    assert 0 < (gradients.flat - expected).norm() < 0.03 * expected.norm()


@torch.no_grad()
def test_the_largest_logits_are_not_rounded(tmp_path):
    model = load_model(Weights(str(published(tmp_path, torch.bfloat16))), CPU)
    hidden = 20 * torch.randn(1, 5, WIDE["hidden_size"])
    largest = model.lm_head(hidden).topk(4)
    products.use_bfloat16_products(model)
    torch.testing.assert_close(model.lm_head(hidden).gather(-1, largest.indices), largest.values)
