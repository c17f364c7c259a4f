"""The Transformers engine's batching and cache, against the plain model."""

import asyncio
import random

import peft
import pytest
import torch
from transformers import AutoModelForCausalLM

from reasonray.core.requests import Request
from reasonray.engines.base import EngineSpec
from reasonray.engines.packed_decoder import PackedDecoder
from reasonray.engines.server import Server
from reasonray.engines.transformers import TransformersEngine
from reasonray.models.find import Weights
from tests.support import models
from tests.support.examples import random_examples, train


def start(folder, max_batch):
    return TransformersEngine(EngineSpec("transformers", Weights(str(folder)), 512, max_batch))


def generate(engine, *jobs, **options):
    async def together():
        return await asyncio.gather(*(engine.generate(*job) for job in jobs), **options)

    return asyncio.run(together())


@pytest.mark.parametrize(
    ("architecture", "saved_as"), [*((name, torch.float32) for name in models.ARCHITECTURES), ("llama", torch.bfloat16)]
)
def test_rows_that_join_share_and_leave_get_the_plain_models_logits(tmp_path, architecture, saved_as):
    changes, packs = models.ARCHITECTURES[architecture]
    folder = models.make_model(tmp_path / "model", architecture, **changes)
    rng = random.Random(0)
    AutoModelForCausalLM.from_pretrained(folder).to(saved_as).save_pretrained(folder)
    train(folder, tmp_path, "a", random_examples(2), learning_rate=3e-3)
    engine = start(folder, max_batch=20 if architecture == "llama" else 5)
    common = rng.choices(range(256), k=90)
    requests = [
        Request(
            (*common[: rng.randint(0, 90)], rng.randrange(256)),
            rng.randint(1, 25),
            1.0,
            adapter=rng.choice([None, "a"]),
        )
        for _ in range(12)
    ]
    results = generate(Server(engine, tmp_path.joinpath), *((request, [1, 2, 3]) for request in requests))
    plain = {
        None: AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32),
        "a": peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "a", dtype=torch.float32),
    }
    assert isinstance(engine.decoder, PackedDecoder) == packs
    for request, completions in zip(requests, results, strict=True):
        for completion in completions:
            expected = models.plain_logprobs(plain[request.adapter], [*request.prompt_ids, *completion.token_ids])
            assert completion.logprobs == pytest.approx(expected[-request.max_tokens :].tolist(), abs=1e-3)


def test_requests_share_passes_a_prompt_is_computed_once_and_finished_rows_cost_nothing(tiny):
    engine = start(tiny, max_batch=16)
    passes = []
    engine.model.get_input_embeddings().register_forward_hook(lambda _, ids, out: passes.append(ids[0].numel()))
    generate(engine, (Request((1,) * 40, 3, 1.0), [1, 2, 3, 4]), (Request((2,) * 30, 20, 1.0), [1, 2]))
    assert sum(passes) == (39 + 4 * 3) + (29 + 2 * 20) and len(passes) == 21


def test_the_cache_stays_within_its_memory(tiny):
    engine = start(tiny, max_batch=16)
    rows = []
    engine.decoder._max_tokens = 100
    engine.model.register_forward_hook(lambda *_: rows.append(len(engine.decoder.rows)))
    short, long = generate(engine, (Request((1,) * 20, 10, 1.0), list(range(8))), (Request((2,) * 200, 2), [0]))
    assert max(rows) == 3 and len(short) == 8 and len(long[0].token_ids) == 2


def test_a_failed_batch_fails_its_requests_and_not_the_engine(tiny):
    engine = start(tiny, max_batch=4)
    assert isinstance(generate(engine, (Request((10**6,), 2), [0]), return_exceptions=True)[0], IndexError)
    assert len(generate(engine, (Request((1,), 2), [0]))[0][0].token_ids) == 2
