"""What every engine must do."""

import asyncio
import json
import shutil
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import peft
import pytest
import torch
from transformers import AutoModelForCausalLM

from reasonray import RunError
from reasonray.core.records import Example
from reasonray.core.requests import Request
from reasonray.engines.base import MAX_ADAPTERS, EngineSpec, EngineStatus
from reasonray.engines.server import Server
from reasonray.engines.start import start_engine
from reasonray.models.find import Weights
from reasonray.training.logprobs import Scorer
from reasonray.training.plan import Tree
from tests.support import models
from tests.support.examples import random_examples, train

TOKENIZER = models.make_tokenizer()
GREEDY = Request(tuple(TOKENIZER.encode("<|im_start|>user\nWhat is a prompt of some length?<|im_end|>\n")), 12)
SAMPLED = replace(GREEDY, temperature=1.0)


ENGINES = [
    pytest.param(("transformers", {}), id="transformers"),
    pytest.param(("vllm", {}), id="vllm", marks=pytest.mark.vllm),
    # From 0.35, vLLM runs Llama and Qwen2 this way.
    pytest.param(("vllm", {"model_impl": "transformers"}), id="vllm-on-transformers", marks=pytest.mark.vllm),
]


@pytest.fixture(scope="module", params=ENGINES)
def served(request, tmp_path_factory):
    kind, vllm_args = request.param
    folder = tmp_path_factory.mktemp("served")
    model = models.make_model(folder / "model")
    # Settings that an engine must not pick up.
    (model / "generation_config.json").write_text(
        json.dumps({"do_sample": True, "top_k": 1, "repetition_penalty": 2.0})
    )
    for seed, name in enumerate("ab"):
        train(model, folder, name, random_examples(3, seed), learning_rate=3e-3, epochs=4)

    async def start():
        return start_engine(EngineSpec(kind, Weights(str(model)), 256, max_batch=16, roles=2, vllm_args=vllm_args))

    with asyncio.Runner() as runner, pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "VLLM_HOST_IP": "127.0.0.1",
            "GLOO_SOCKET_IFNAME": "lo",
            "VLLM_WORKER_MULTIPROC_METHOD": "spawn",
        }.items():
            patch.setenv(name, value)
        engine = runner.run(start())
        assert engine.status() == EngineStatus("cpu", "float32")
        server = Server(engine, lambda name: folder / name)

        def generate(*jobs):
            async def together():
                return await asyncio.gather(*(server.generate(*job) for job in jobs))

            return runner.run(together())

        yield SimpleNamespace(
            folder=folder,
            model=model,
            engine=engine,
            generate=generate,
            one=lambda request, seed=0: generate((request, [seed]))[0][0],
        )
        engine.close()


def reference(served, adapter=None):
    model = AutoModelForCausalLM.from_pretrained(served.model)
    return peft.PeftModel.from_pretrained(model, served.folder / adapter) if adapter else model


def next_logits(served):
    with torch.no_grad():
        return reference(served)(torch.tensor([GREEDY.prompt_ids])).logits[0, -1]


def test_greedy_takes_the_models_likeliest_tokens(served):
    completion = served.one(GREEDY)
    logits = reference(served)(torch.tensor([[*GREEDY.prompt_ids, *completion.token_ids]])).logits[0]
    assert completion.token_ids == logits[len(GREEDY.prompt_ids) - 1 : -1].argmax(-1).tolist()
    assert (len(completion.token_ids), completion.finish) == (12, "length")


def test_the_step_count_rises_while_the_engine_works(served):
    before = served.engine.steps()
    served.one(GREEDY)
    assert served.engine.steps() > before


def test_concurrent_adapters_match_the_trainers_log_probabilities(served):
    requests = [replace(GREEDY, temperature=0.7, top_k=50, adapter=adapter) for adapter in (None, "a", "b")]
    for request, completions in zip(requests, served.generate(*((r, [1, 2]) for r in requests)), strict=True):
        scorer = Scorer(reference(served))
        prompt = list(request.prompt_ids)
        if request.adapter:
            peft.PeftModel.from_pretrained(scorer.model, served.folder / request.adapter)
        for completion in completions:
            mask = [False] * len(prompt) + [True] * len(completion.token_ids)
            example = Example("", "", "", 0, "", 0, prompt + completion.token_ids, mask, len(prompt))
            assert completion.logprobs == pytest.approx(scorer.logprobs([Tree(0, [example])]).tolist(), abs=1e-3)
    assert len({served.one(replace(GREEDY, adapter=adapter)).logprobs[0] for adapter in (None, "a", "b")}) == 3


def test_only_allowed_tokens_are_written_in_their_own_proportion(served):
    logprobs = next_logits(served).log_softmax(-1)
    allowed = logprobs.argsort()[[0, 40]].tolist()
    limited = replace(SAMPLED, max_tokens=1, allowed_ids=tuple(allowed))
    free = replace(GREEDY, max_tokens=1)
    sampled, (greedy,), (other,) = served.generate(
        (limited, list(range(200))), (replace(limited, temperature=0), [0]), (free, [0])
    )
    assert {completion.token_ids[0] for completion in sampled} == set(allowed)
    share = sum(completion.token_ids == allowed[:1] for completion in sampled) / 200
    assert share == pytest.approx(logprobs[allowed].softmax(0)[0].item(), abs=0.12)
    assert (greedy.token_ids, other.token_ids) == (allowed[1:], [logprobs.argmax().item()])


def test_a_seed_gives_its_own_sample_in_any_company(served):
    alone = served.one(SAMPLED, seed=2**59 + 99)
    other = replace(SAMPLED, prompt_ids=SAMPLED.prompt_ids[:9], max_tokens=5, adapter="a")
    crowd, _ = served.generate((SAMPLED, [*range(30), 2**59 + 99]), (other, [1, 2, 3]))
    assert crowd[-1].token_ids == alone.token_ids
    assert len({tuple(completion.token_ids) for completion in crowd}) == 31


def test_more_seeded_prompts_than_one_step_takes(served):
    requests = [Request((n,) * 233, 2, 1.0) for n in range(16)]
    assert [len(c.token_ids) for (c,) in served.generate(*((r, [1]) for r in requests))] == [2] * 16


def test_samples_follow_the_temperature_and_the_truncation(served):
    logits = next_logits(served)
    first = replace(GREEDY, max_tokens=1)

    def counts(**settings):
        return Counter(c.token_ids[0] for c in served.generate((replace(first, **settings), list(range(400))))[0])

    top = logits.topk(4)
    seen = counts(temperature=0.3, top_k=4)
    assert [seen[token] / 400 for token in top.indices.tolist()] == pytest.approx(
        (top.values / 0.3).softmax(0).tolist(), abs=0.08
    )
    assert set(seen) <= set(top.indices.tolist())
    weights, order = logits.softmax(0).sort(descending=True)
    assert set(counts(temperature=1.0, top_p=0.1)) == set(order[weights.cumsum(0) - weights < 0.1].tolist())
    assert len(counts(temperature=1.0)) > 100


def test_a_stop_id_ends_the_reply_and_stays_in_it(served):
    ids = served.one(SAMPLED).token_ids
    completion = served.one(replace(SAMPLED, stop_ids=(ids[4],)))
    assert (completion.token_ids, completion.finish) == (ids[: ids.index(ids[4]) + 1], "end")
    assert len(completion.logprobs) == len(completion.token_ids)


def test_a_stop_string_across_tokens_ends_the_reply(served):
    request = replace(SAMPLED, max_tokens=60)
    ids = served.one(request).token_ids
    pairs = {end: TOKENIZER.decode(ids[end - 2 : end]) for end in range(4, 60)}
    end = next(end for end, text in pairs.items() if text.isascii() and len(text) == 2)
    completion = served.one(replace(request, stop=("never said", pairs[end])))
    assert (completion.token_ids, completion.finish) == (ids[:end], "stop")


def test_an_unfinished_reply_is_continued(served):
    whole = served.one(replace(GREEDY, adapter="a")).token_ids
    rest = served.one(Request((*GREEDY.prompt_ids, *whole[:5]), 7, adapter="a"))
    assert rest.token_ids == whole[5:]


def test_the_last_token_of_the_context_can_be_used(served):
    assert len(served.one(Request((7,) * 255, 1)).token_ids) == 1


def test_the_probe_refuses_other_weights_and_an_adapter_that_does_nothing(served):
    shutil.copytree(served.folder / "a", served.folder / "stale")
    shutil.copy(served.folder / "b/probe.json", served.folder / "stale")
    peft.get_peft_model(reference(served), peft.LoraConfig(target_modules=["q_proj"])).save_pretrained(
        served.folder / "idle"
    )
    shutil.copy(served.folder / "a/probe.json", served.folder / "idle")
    for adapter in ("stale", "idle"):
        with pytest.raises(RunError, match=f"does not serve {adapter} as it was trained"):
            served.one(replace(GREEDY, adapter=adapter))


def test_adapters_come_and_go_without_a_restart(served):
    expected = {name: served.one(replace(GREEDY, adapter=name)).logprobs for name in "ab"}
    for number in range(MAX_ADAPTERS + 2):
        source = "ab"[number % 2]
        shutil.copytree(served.folder / source, served.folder / f"copy-{number}")
        assert served.one(replace(GREEDY, adapter=f"copy-{number}")).logprobs == pytest.approx(
            expected[source], abs=1e-4
        )
    assert served.one(replace(GREEDY, adapter="a")).logprobs == pytest.approx(expected["a"], abs=1e-4)


def test_ids_without_a_token_are_left_out_of_greedy_and_sampled_replies(served, monkeypatch):
    unknown = range(100, len(TOKENIZER))
    is_tensor = isinstance(served.engine._unknown_ids, torch.Tensor)
    monkeypatch.setattr(served.engine, "_unknown_ids", torch.tensor(unknown) if is_tensor else frozenset(unknown))
    (greedy,), sampled = served.generate((GREEDY, [0]), (SAMPLED, [1, 2, 3]))
    assert all(max(completion.token_ids) < 100 for completion in sampled)
    ids = [*GREEDY.prompt_ids, *greedy.token_ids]
    logits = reference(served)(torch.tensor([ids])).logits[0, len(GREEDY.prompt_ids) - 1 : -1]
    assert greedy.token_ids == logits[:, :100].argmax(-1).tolist()
    assert greedy.logprobs == pytest.approx(logits.log_softmax(-1)[range(12), greedy.token_ids].tolist(), abs=1e-3)
