"""The Transformers engine's batching and cache, against the plain model."""

import asyncio
import random

import peft
import pytest
import torch
from transformers import AutoModelForCausalLM

from reasonray.core.requests import Request
from reasonray.engines.base import EngineSpec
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
    ("architecture", "saved_as"),
    [*((name, torch.float32) for name in models.ARCHITECTURES if name != "phi3"), ("llama", torch.bfloat16)],
)
def test_rows_that_join_share_and_leave_get_the_plain_models_logits(tmp_path, architecture, saved_as, monkeypatch):
    monkeypatch.setattr("reasonray.models.products.has_bfloat16_instructions", lambda: False)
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
        None: AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager"),
        "a": peft.AutoPeftModelForCausalLM.from_pretrained(
            tmp_path / "a", dtype=torch.float32, attn_implementation="eager"
        ),
    }
    assert engine.decoder.path == ("packed" if packs else "padded")
    for request, completions in zip(requests, results, strict=True):
        for completion in completions:
            expected = models.plain_logprobs(plain[request.adapter], [*request.prompt_ids, *completion.token_ids])
            assert completion.logprobs == pytest.approx(expected[-request.max_tokens :].tolist(), abs=1e-3)


def computed_tokens(engine):
    """A list that gets the size of each of the engine's passes."""
    passes = []
    engine.model.get_input_embeddings().register_forward_hook(lambda _, ids, out: passes.append(ids[0].numel()))
    return passes


async def take_turns(engine, seed, adapter=None, turns=4):
    """Each turn's prompt is the episode so far, and an observation. Returns its tokens, and the last reply."""
    rng = random.Random(seed)
    tokens = []
    for _ in range(turns):
        tokens += rng.choices(range(256), k=70)
        (reply,) = await engine.generate(Request(tuple(tokens), rng.randint(1, 9), 1.0, adapter=adapter), [seed])
        tokens += reply.token_ids
    return tokens, reply


@pytest.mark.parametrize("episodes", [1, 5])
@pytest.mark.parametrize("architecture", ["llama", "mistral"])
def test_a_later_turn_computes_only_what_is_new_and_gets_the_plain_models_logits(tmp_path, architecture, episodes):
    folder = models.make_model(tmp_path, architecture, **models.ARCHITECTURES[architecture][0])
    engine = start(folder, max_batch=3)
    passes = computed_tokens(engine)

    async def together():
        return await asyncio.gather(*(take_turns(engine, seed) for seed in range(episodes)))

    played = asyncio.run(together())
    plain = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    for tokens, reply in played:
        expected = models.plain_logprobs(plain, tokens)[-len(reply.token_ids) :]
        assert reply.logprobs == pytest.approx(expected.tolist(), abs=1e-3)
    first_turns_again = episodes * (70 + 9)
    assert sum(passes) <= sum(len(tokens) for tokens, _ in played) + first_turns_again


@pytest.mark.parametrize("reason", ["idle", "new weights"])
def test_finished_rows_are_forgotten(tmp_path, reason, monkeypatch):
    monkeypatch.setattr("reasonray.engines.transformers.KEEP_SECONDS", 0.2 if reason == "idle" else 60)
    folder = models.make_model(tmp_path / "model")
    train(folder, tmp_path, "a", random_examples(2))
    engine = start(folder, max_batch=3)

    async def go_on_afterwards():
        await engine.load("a", tmp_path / "a")
        tokens, _ = await take_turns(engine, 0, "a")
        await (asyncio.sleep(0.3) if reason == "idle" else engine.load("a", tmp_path / "a"))
        passes = computed_tokens(engine)
        await engine.generate(Request(tuple(tokens), 1, adapter="a"), [0])
        assert sum(passes) == len(tokens)

    asyncio.run(go_on_afterwards())


@pytest.mark.parametrize("packs", [True, False])
def test_a_row_that_outgrows_the_short_rope_is_computed_again_and_changes_no_other(tmp_path, packs, monkeypatch):
    folder = models.make_model(tmp_path, "phi3", sliding_window=9, **models.ARCHITECTURES["phi3"][0])
    if not packs:
        monkeypatch.setattr("reasonray.engines.transformers.enable_packing", lambda _: False)
    engine = start(folder, max_batch=5)
    assert engine.decoder.path == ("packed" if packs else "padded")
    requests = [Request(tuple(range(length)), 8, 1.0) for length in (3, 17, 30, 15)]  # the switch is at 20
    plain = AutoModelForCausalLM.from_pretrained(folder)
    for request, (_, second) in zip(requests, generate(engine, *((r, [1, 2]) for r in requests)), strict=True):
        expected = models.stepwise_logprobs(plain, request.prompt_ids, second.token_ids)
        assert second.logprobs == pytest.approx(expected.tolist(), abs=1e-4)


def test_layers_that_share_keys_share_their_cache(tmp_path):
    shared = {"num_hidden_layers": 2, "num_kv_shared_layers": 1, "layer_types": ["full_attention"] * 2}
    folder = models.make_model(tmp_path, "gemma4_text", hidden_size_per_layer_input=0, global_head_dim=32, **shared)
    engine = start(folder, max_batch=4)
    cached = set()
    engine.model.register_forward_hook(lambda *_: cached.update(engine.decoder._cache._tensors))
    ((_, second),) = generate(engine, (Request((1, 2, 3), 4, 1.0), [1, 2]))
    expected = models.plain_logprobs(AutoModelForCausalLM.from_pretrained(folder), [1, 2, 3, *second.token_ids])
    assert second.logprobs == pytest.approx(expected[2:].tolist(), abs=1e-4)
    assert cached == {(0, "keys"), (0, "values")}


def test_ids_that_the_tokenizer_lacks_are_never_sampled(tmp_path):
    engine = start(models.make_model(tmp_path, vocab_size=1000), max_batch=4)
    sampled, greedy = generate(engine, (Request((1, 2), 12, 1.0), [1, 2]), (Request((1, 2), 12), [0]))
    assert max(max(completion.token_ids) for completion in sampled + greedy) < len(models.make_tokenizer())


def test_padded_rows_share_passes_and_a_prompt_is_computed_once(tmp_path):
    engine = start(models.make_model(tmp_path, "lfm2", **models.ARCHITECTURES["lfm2"][0]), max_batch=16)
    passes = []
    engine.model.get_input_embeddings().register_forward_hook(lambda _, ids, out: passes.append(ids[0].shape))
    generate(engine, (Request((1,) * 40, 3, 1.0), [1, 2, 3, 4]), (Request((2,) * 30, 5, 1.0), [1, 2]))
    assert passes == [(2, 40), (6, 1), (6, 1), (2, 1), (2, 1)]


def test_a_model_in_16_bits_with_logits_in_32_is_still_batched(tmp_path, monkeypatch):
    monkeypatch.setattr("reasonray.models.devices.compute_dtype", lambda _: torch.bfloat16)
    assert start(models.make_model(tmp_path, "falcon_mamba", state_size=4), max_batch=4).decoder.path == "padded"


def test_a_model_that_padding_changes_samples_one_row_at_a_time(tmp_path, monkeypatch):
    folder = models.make_model(tmp_path, "lfm2", **models.ARCHITECTURES["lfm2"][0])
    monkeypatch.setattr("transformers.models.lfm2.modeling_lfm2.apply_mask_to_padding_states", lambda x, _: x)
    engine = start(folder, max_batch=4)
    assert engine.decoder.path == "one at a time"
    _, (short,) = generate(engine, (Request((1,) * 9, 3, 1.0), [1, 2]), (Request((2,), 4, 1.0), [1]))
    expected = models.plain_logprobs(AutoModelForCausalLM.from_pretrained(folder), [2, *short.token_ids])
    assert short.logprobs == pytest.approx(expected.tolist(), abs=1e-4)


def test_requests_share_passes_a_prompt_is_computed_once_and_finished_rows_cost_nothing(tiny):
    engine = start(tiny, max_batch=16)
    passes = []
    engine.model.get_input_embeddings().register_forward_hook(lambda _, ids, out: passes.append(ids[0].numel()))
    generate(engine, (Request((1,) * 40, 3, 1.0), [1, 2, 3, 4]), (Request((2,) * 30, 20, 1.0), [1, 2]))
    assert sum(passes) == (39 + 4 * 3) + (29 + 2 * 20) and len(passes) == 22


def test_what_prompts_begin_with_is_computed_once_and_requests_for_one_token_share_a_pass(tiny):
    engine = start(tiny, max_batch=16)
    passes = []
    engine.model.get_input_embeddings().register_forward_hook(lambda _, ids, out: passes.append(ids[0].numel()))
    generate(engine, *((Request((*[1] * 30, 10 + task, 2), 2), [0]) for task in range(5)))
    assert sum(passes) == 30 + 5 * 3
    passes.clear()
    generate(engine, *((Request((10 + task, 2), 1), [0]) for task in range(5)))
    assert passes == [10]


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
