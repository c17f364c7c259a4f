"""A step's gradient is the plain model's, whatever the packing, the precision, the memory and the workers."""

import os
import random
import subprocess
import sys

import peft
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from reasonray import RunError
from reasonray.config.training import Train
from reasonray.models import devices, kernels
from reasonray.models.find import Weights
from reasonray.models.kernels import fuse_norms
from reasonray.models.loading import load_model
from reasonray.training import head, logprobs, plan
from reasonray.training.adapters import lora_config
from reasonray.training.fused import fuse_lora
from reasonray.training.gradients import Gradients
from reasonray.training.logprobs import Scorer
from reasonray.training.requests import Dpo
from tests.support import models
from tests.support.examples import both_series, random_examples, random_pairs, train


def plain_step(model, examples):
    """Each example alone through the unmodified model, and the mean over the step's tokens."""
    picked = [models.plain_logprobs(model, e.input_ids)[torch.tensor(e.loss_mask[1:])] for e in examples]
    loss = -torch.cat(picked).mean()
    loss.backward()
    return loss.item(), torch.cat([p.grad.flatten() for p in model.parameters() if p.requires_grad])


def adapted(model):
    torch.manual_seed(0)
    config = lora_config(model, Train())
    config.init_lora_weights = False  # or half of the gradients would be zero
    return peft.get_peft_model(model, config)


@pytest.mark.parametrize("architecture", models.ARCHITECTURES)
def test_batched_and_chunked_equals_plain(tmp_path, architecture, monkeypatch):
    changes, packs = models.ARCHITECTURES[architecture]
    folder = models.make_model(tmp_path, architecture, **changes)
    examples = random_examples(6)
    plain = AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    loss, expected = plain_step(plain, examples)
    scorer = logprobs.Scorer(AutoModelForCausalLM.from_pretrained(folder))
    monkeypatch.setattr(kernels, "MAX_SCORES", 2000)
    monkeypatch.setattr(head, "LOGIT_CHUNK", 7)
    gradients = Gradients(scorer, 4096)
    assert scorer.packs == packs
    assert gradients.compute(examples)[0] == pytest.approx(loss, rel=1e-5)
    torch.testing.assert_close(gradients.flat, expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("architecture", ["gemma2", "granite"])
def test_a_frozen_head_caps_and_scales_its_logits(tmp_path, architecture):
    folder = models.make_model(tmp_path, architecture, **models.ARCHITECTURES[architecture][0])
    examples = random_examples(2)
    _, expected = plain_step(
        adapted(AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")), examples
    )
    scorer = logprobs.Scorer(AutoModelForCausalLM.from_pretrained(folder))
    adapted(scorer.model)
    logits = []
    scorer.model.register_forward_hook(lambda _module, _inputs, output: logits.append(output.logits.numel()))
    gradients = Gradients(scorer, 4096)
    gradients.compute(examples)
    torch.testing.assert_close(gradients.flat, expected, atol=1e-5, rtol=1e-4)
    assert logits == [0]  # one pass, in which the model itself computes no logits


def test_logits_that_change_in_an_unknown_way_are_the_models_own(tiny):
    def favour_one_token(_module, _inputs, output):
        output.logits[..., 7] += 5

    plain, model = (AutoModelForCausalLM.from_pretrained(tiny) for _ in range(2))
    plain.register_forward_hook(favour_one_token)
    model.register_forward_hook(favour_one_token)
    examples = random_examples(2)
    loss, _ = plain_step(plain, examples)
    assert Gradients(logprobs.Scorer(model), 4096).compute(examples)[0] == pytest.approx(loss, rel=1e-5)


def test_a_dynamic_rope_follows_each_sequences_own_length(tmp_path):
    rope = {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 4.0}
    folder = models.make_model(tmp_path, rope_parameters=rope, max_position_embeddings=16)
    # Shortest first, since Transformers keeps the frequencies of the longest sequence so far.
    examples = sorted(random_examples(4), key=lambda example: len(example.input_ids))
    loss, _ = plain_step(AutoModelForCausalLM.from_pretrained(folder), examples)
    scorer = logprobs.Scorer(AutoModelForCausalLM.from_pretrained(folder))
    assert Gradients(scorer, 4096).compute(examples)[0] == pytest.approx(loss, rel=1e-6)


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("micro_batch_tokens", [1, 50, 4096])
def test_lora_gradients_do_not_depend_on_the_micro_batch(tiny, micro_batch_tokens, checkpointing):
    examples = random_examples(6)
    loss, expected = plain_step(adapted(AutoModelForCausalLM.from_pretrained(tiny)), examples)
    scorer = logprobs.Scorer(AutoModelForCausalLM.from_pretrained(tiny))
    if checkpointing:
        scorer.model.gradient_checkpointing_enable({"use_reentrant": False})
    fuse_lora(adapted(scorer.model).train())
    gradients = Gradients(scorer, micro_batch_tokens)
    assert gradients.compute(examples)[0] == pytest.approx(loss, rel=1e-5)
    torch.testing.assert_close(gradients.flat, expected, atol=1e-5, rtol=1e-4)


def as_on_a_gpu(_device):
    return torch.bfloat16


@pytest.mark.parametrize(("full", "master"), [(False, False), (False, True), (True, True)])
def test_the_gpu_precisions_stay_close_to_float32(tiny, full, master, monkeypatch):
    def gradient():
        scorer = logprobs.Scorer(load_model(Weights(str(tiny)), torch.device("cpu"), master_weights=master))
        assert scorer.packs
        if not full:
            adapted(scorer.model)
        fuse_lora(scorer.model)
        gradients = Gradients(scorer, 4096)
        gradients.compute(random_examples(6))
        return gradients.flat

    exact = gradient()
    monkeypatch.setattr(devices, "compute_dtype", as_on_a_gpu)
    assert 0 < (gradient() - exact).norm() < 0.1 * exact.norm()


def test_log_probabilities_lose_nothing_to_16_bits_beyond_the_logits_own_rounding(tiny):
    model = AutoModelForCausalLM.from_pretrained(tiny, dtype=torch.bfloat16).requires_grad_(False)
    scorer = logprobs.Scorer(model)
    pack = plan.single_sequence_pack(list(range(100)))
    hidden, targets = scorer.hidden_states(pack)
    exact = model.lm_head(hidden).double().log_softmax(-1)[range(99), targets]
    torch.testing.assert_close(scorer.logprobs(pack).double(), exact, atol=1e-5, rtol=0)


def out_of_memory_above(tokens, monkeypatch):
    """The forward pass succeeds, and the backward pass fails after it has added some gradients."""

    def fail(_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    def hook(module, inputs, output):
        if output.requires_grad and output.shape[1] > tokens:
            output.register_hook(fail)

    def build(scorer, model, real=logprobs.Scorer.__init__):
        real(scorer, model)
        next(module for name, module in model.named_modules() if name.endswith("0.mlp")).register_forward_hook(hook)

    monkeypatch.setattr(logprobs.Scorer, "__init__", build)


def test_running_out_of_memory_halves_the_passes_and_changes_no_update(tiny, tmp_path, monkeypatch):
    roomy = train(tiny, tmp_path, "roomy", random_examples(9), batch_size=12)
    out_of_memory_above(50, monkeypatch)
    tight = train(tiny, tmp_path, "tight", random_examples(9), batch_size=12)
    assert tight.losses == pytest.approx(roomy.losses, rel=1e-5)
    assert 25 <= tight.micro_batch_tokens < 100 < roomy.micro_batch_tokens


def test_one_example_that_does_not_fit_names_what_to_change(tiny, tmp_path, monkeypatch):
    out_of_memory_above(10, monkeypatch)
    with pytest.raises(RunError, match=r"one example of \d+ tokens.*train\.fsdp"):
        train(tiny, tmp_path, "a", random_examples(9))


def test_a_shared_prompt_is_computed_once(tiny):
    examples = random_examples(6)
    prompts = {e.task_id: e.prefix_length - 1 for e in examples}
    _, tokens = Gradients(logprobs.Scorer(AutoModelForCausalLM.from_pretrained(tiny)), 4096).compute(examples)
    assert tokens == sum(prompts.values()) + sum(len(e.input_ids) - e.prefix_length for e in examples)


@pytest.mark.long
def test_two_workers_equal_one_even_when_a_worker_has_nothing(tiny, tmp_path, pytestconfig):
    environment = os.environ | {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "OMP_NUM_THREADS": "1",
    }
    workers = [
        subprocess.Popen(
            [sys.executable, "-m", "tests.training.two_workers", rank, tiny, tmp_path],
            cwd=pytestconfig.rootpath,
            env=environment,
        )
        for rank in "01"
    ]
    try:
        assert [worker.wait(180) for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    loss, expected = plain_step(adapted(AutoModelForCausalLM.from_pretrained(tiny)), random_examples(6))
    for name in ("uneven-0", "uneven-1", "empty-0", "empty-1"):
        their_loss, gradient = torch.load(tmp_path / f"{name}.pt")
        assert their_loss == pytest.approx(loss, rel=1e-5)
        torch.testing.assert_close(gradient, expected, atol=1e-5, rtol=1e-4)

    both_series(tiny, tmp_path, "one")
    for kind in ("ppo", "grpo"):
        by_one = load_file(tmp_path / f"{kind}-one-3/adapter_model.safetensors")
        for fsdp in (False, True):
            by_two = load_file(tmp_path / f"{kind}-fsdp-{fsdp}-3/adapter_model.safetensors")
            torch.testing.assert_close(by_two, by_one, atol=5e-4, rtol=1e-3)

    train(tiny, tmp_path, "dpo-one", random_pairs(9), objective=Dpo(0.1), batch_size=4, epochs=2)
    adapters = (load_file(tmp_path / f"{name}/adapter_model.safetensors") for name in ("dpo", "dpo-one"))
    torch.testing.assert_close(*adapters, atol=2e-5, rtol=1e-3)

    for full, file, others in ((False, "adapter_model", ["two"]), (True, "model", [])):
        settings = {"batch_size": 4, "epochs": 1, "full": full}
        losses = train(tiny, tmp_path, "one", random_examples(9), **settings).losses
        steps = len(losses)
        half, dtype = torch.load(tmp_path / f"half-{full}-0.pt")
        assert half == pytest.approx(losses, rel=1e-2) and half != pytest.approx(losses, rel=1e-6)
        assert dtype == ("float32" if full else "bfloat16")
        seen = []  # one worker goes on from the checkpoint of two sharded ones
        train(tiny, tmp_path, f"shrunk-{full}", random_examples(9), report=seen.append, **settings)
        assert [progress.step for progress in seen] == list(range(3, steps + 1))
        one = load_file(tmp_path / f"one/{file}.safetensors")
        for name in (*others, f"sharded-{full}", f"resumed-{full}", f"shrunk-{full}"):
            by_two_workers = load_file(tmp_path / f"{name}/{file}.safetensors")
            torch.testing.assert_close(by_two_workers, one, atol=2e-6 if full else 2e-5, rtol=0 if full else 1e-3)


@pytest.mark.parametrize(("architecture", "fused"), [("qwen3", True), ("gemma3_text", False)])
def test_fused_norms_change_no_gradient(tmp_path, architecture, fused):
    folder = models.make_model(tmp_path, architecture)
    examples = random_examples(2)
    plain, candidate = (AutoModelForCausalLM.from_pretrained(folder) for _ in range(2))
    fuse_norms(candidate)
    assert ("forward" in vars(candidate.model.norm)) == fused
    torch.testing.assert_close(plain_step(candidate, examples), plain_step(plain, examples), atol=1e-5, rtol=1e-4)


def test_a_norm_whose_weight_is_a_placeholder_is_not_fused(tmp_path):
    model = AutoModelForCausalLM.from_pretrained(models.make_model(tmp_path, "falcon_mamba", state_size=4))
    expected = models.plain_logprobs(model, [1, 2, 3])
    fuse_norms(model)
    torch.testing.assert_close(models.plain_logprobs(model, [1, 2, 3]), expected)


def test_layers_are_recomputed_only_while_activations_would_not_fit(tiny, monkeypatch):
    examples = random_examples(6)
    scorer = logprobs.Scorer(AutoModelForCausalLM.from_pretrained(tiny))
    _, expected = plain_step(adapted(AutoModelForCausalLM.from_pretrained(tiny)), examples)
    fuse_lora(adapted(scorer.model).train())
    monkeypatch.setattr(torch.cuda, "memory_allocated", iter([0, 1000] * 3).__next__)  # before and after each trial
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda: 0)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (10_000, 10_000))
    for budget, recomputes in ((100, False), (4096, True), (100, False)):
        gradients = Gradients(scorer, budget)
        gradients.choose_checkpointing(max_length=41)
        gradients.compute(examples)
        assert scorer.model.is_gradient_checkpointing == recomputes
        torch.testing.assert_close(gradients.flat, expected, atol=1e-5, rtol=1e-4)


def test_tokens_that_sequences_begin_with_are_computed_once_and_score_as_they_would_alone(tiny):
    rng = random.Random(0)
    sequences = [[9] * 5 + rng.choices([3, 4], k=rng.randint(2, 6)) for _ in range(12)]
    pack = [tree for ids in sequences for tree in plan.single_sequence_pack(ids)]
    plain, scorer = (load_model(Weights(str(tiny)), torch.device("cpu")) for _ in range(2))
    scorer, computed = Scorer(scorer), []
    scorer.model.get_input_embeddings().register_forward_pre_hook(lambda _, inputs: computed.append(inputs[0].numel()))

    expected = torch.cat([models.plain_logprobs(plain, ids) for ids in sequences])
    assert torch.allclose(scorer.logprobs(pack), expected, atol=1e-5)
    assert computed == [len({tuple(ids[:end]) for ids in sequences for end in range(1, len(ids))})]
