"""The engine and the trainer in bfloat16 on a real GPU, against float32 on the CPU. Needs no Ray or downloads."""

import asyncio

import peft
import pytest
import torch
import torch.distributed as dist
from transformers import AutoModelForCausalLM

from reasonray.core.requests import Request
from reasonray.engines.base import EngineSpec
from reasonray.engines.server import Server
from reasonray.engines.start import start_engine
from reasonray.models.find import Weights
from reasonray.models.loading import load_model
from reasonray.store.files import Store
from reasonray.training.fused import fuse_lora
from reasonray.training.gradients import Gradients
from reasonray.training.logprobs import Scorer
from reasonray.training.sharding import shard_layers
from reasonray.training.trainer import Trainer
from tests.support import models
from tests.support.examples import interrupt, random_examples, train
from tests.training.test_gradients import adapted, plain_step

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
CUDA = torch.device("cuda", 0)


@pytest.fixture(params=models.ARCHITECTURES)
def folder(request, tmp_path):
    return models.make_model(tmp_path / "model", request.param, **models.ARCHITECTURES[request.param][0])


def assert_plain_gradients(folder, *, full=False, sharded=False, longest=40):
    examples = random_examples(6)
    plain = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    scorer = Scorer(load_model(Weights(str(folder)), CUDA, master_weights=full, on_host=sharded))
    if not full:
        plain = adapted(plain)
        weights = peft.get_peft_model_state_dict(plain)
        peft.set_peft_model_state_dict(adapted(scorer.model), weights)
        fuse_lora(scorer.model)
    if sharded:
        shard_layers(scorer.model, CUDA, replicate_trainable=True)
    loss, expected = plain_step(plain, examples)
    gradients = Gradients(scorer, 100)
    scorer.model.train()
    gradients.choose_checkpointing(longest)
    assert gradients.compute(examples)[0] == pytest.approx(loss, rel=1e-2)
    assert (gradients.flat.cpu() - expected).norm() < 0.1 * expected.norm()
    return scorer.model.is_gradient_checkpointing


@pytest.mark.parametrize("full", [False, True])
def test_gradients(folder, full):
    assert assert_plain_gradients(folder, full=full) == full


def test_layers_are_recomputed_when_activations_would_not_fit(tiny):
    assert assert_plain_gradients(tiny, longest=10**9)


def test_sharded_layers_over_nccl(tiny):
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    try:
        assert_plain_gradients(tiny, sharded=True)
    finally:
        dist.destroy_process_group()


@pytest.mark.parametrize("full", [False, True])
def test_resumed_equals_uninterrupted(tiny, tmp_path, full):
    def settings():
        return {"trainer": Trainer(Store(str(tmp_path)), CUDA), "full": full, "learning_rate": 2e-3, "epochs": 4}

    whole = train(tiny, tmp_path, "whole", random_examples(4), **settings())
    interrupt(tiny, tmp_path, "resumed", random_examples(4), **settings())
    resumed = train(tiny, tmp_path, "resumed", random_examples(4), **settings())
    assert resumed.losses == pytest.approx(whole.losses, rel=1e-2) and whole.losses[-1] < whole.losses[0] - 0.5


def test_the_engine_serves_what_was_trained(folder, tmp_path):
    train(folder, tmp_path, "a", random_examples(2), trainer=Trainer(Store(str(tmp_path)), CUDA), learning_rate=3e-3)
    engine = start_engine(EngineSpec("transformers", Weights(str(folder)), 512, max_batch=5, gpus=1))
    requests = [Request((*range(9 * n), n), 5 + 3 * n, 1.0, 0.9, adapter="a" if n % 2 else None) for n in range(6)]

    async def together():
        server = Server(engine, tmp_path.joinpath)
        return await asyncio.gather(*(server.generate(request, [1, 2, 3]) for request in requests))

    plain = {None: AutoModelForCausalLM.from_pretrained(folder)}
    plain["a"] = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "a").cpu()
    assert engine.model.device == CUDA
    for request, completions in zip(requests, asyncio.run(together()), strict=True):
        for completion in completions:
            expected = models.plain_logprobs(plain[request.adapter], [*request.prompt_ids, *completion.token_ids])
            assert completion.logprobs == pytest.approx(expected[-request.max_tokens :].tolist(), abs=0.15)
