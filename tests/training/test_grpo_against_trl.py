"""A step of `method: grpo`, from stored episodes to gradients, beside TRL's `GRPOTrainer` on the same episodes."""

import random
from dataclasses import replace

import peft
import pytest
import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer

from reasonray.store import tables
from reasonray.store.files import Store
from reasonray.training.algorithms import GroupRl
from reasonray.training.fused import fuse_lora
from reasonray.training.logprobs import Scorer
from reasonray.training.objectives import RATIO_CAP
from tests.support.scripted_runs import PLUGINS, ScriptedBackend, ScriptedRun
from tests.training.test_gradients import adapted

trl = pytest.importorskip("trl")

SAMPLES = 3


def guesses(prompt, adapter, rng):
    return str(rng.randrange(6))


@pytest.fixture
def run(job, monkeypatch):
    """Episodes of several turns, from a sampler far enough from the model that some ratios are capped."""
    complete = ScriptedBackend._complete

    def with_logprobs(self, request, seed):
        completion = complete(self, request, seed)
        rng = random.Random(seed)
        return replace(completion, logprobs=[rng.uniform(-8, -4) for _ in completion.token_ids])

    monkeypatch.setattr(ScriptedBackend, "_complete", with_logprobs)
    grpo = {"steps": 1, "tasks_per_step": 6, "samples": SAMPLES, "help": []}
    job |= {"method": "grpo", "rounds": 1, "grpo": grpo, "env": f"{PLUGINS}:Guess", "engine": {"context": 200}}
    return ScriptedRun(job, script=guesses).go()


def trl_step(tiny, folder, episodes):
    """Observations are masked by TRL's `env_mask`, and the sampler's log-probabilities are its old ones."""
    completions, masks, sampled = [], [], []
    for episode in episodes:
        ids, mask, logprobs = [], [], []
        for number, turn in enumerate(episode["turns"]):
            observed = turn["prompt_ids"] if number else []
            ids += observed + turn["completion_ids"]
            mask += [0] * len(observed) + [1] * len(turn["completion_ids"])
            logprobs += [0.0] * len(observed) + turn["logprobs"]
        completions.append(ids)
        masks.append(mask)
        sampled.append(logprobs)

    def rollout(prompts, trainer):
        prompt_ids = [episode["turns"][0]["prompt_ids"] for episode in episodes]
        return {"prompt_ids": prompt_ids, "completion_ids": completions, "logprobs": sampled, "env_mask": masks}

    def reward(completions, **_):
        return [episode["reward"] for episode in episodes]

    settings = trl.GRPOConfig(
        str(folder),
        loss_type="cispo",
        epsilon_high=RATIO_CAP,
        scale_rewards="none",
        num_generations=SAMPLES,
        per_device_train_batch_size=len(episodes),
        gradient_checkpointing=False,
        use_cpu=True,
        bf16=False,
        report_to="none",
    )
    model = adapted(AutoModelForCausalLM.from_pretrained(tiny))
    rows = [{"prompt": episode["task_id"]} for episode in episodes]
    tokenizer = AutoTokenizer.from_pretrained(tiny)
    trainer = trl.GRPOTrainer(
        model, reward, settings, Dataset.from_list(rows), processing_class=tokenizer, rollout_func=rollout
    )
    model.train()
    trainer.current_gradient_accumulation_steps = 1
    inputs = trainer._generate_and_score_completions(rows)
    inputs["old_per_token_logps"] = inputs["sampling_per_token_logps"]
    loss = trainer.compute_loss(model, inputs)
    loss.backward()
    return loss.item(), torch.cat([p.grad.flatten() for p in model.parameters() if p.requires_grad])


@pytest.mark.filterwarnings("ignore:You are using 'rollout_func'")
def test_loss_and_gradients_equal_trls(run, tiny, tmp_path):
    episodes = run.rows("episodes", stage="grpo-0001")
    (request,) = run.backend.orders
    rows = tables.read_examples(Store(str(run.folder)), request.files).to_pylist()
    assert 0 < len(rows) < len(episodes) and any(len(episode["turns"]) > 1 for episode in episodes)
    expected_loss, expected_gradient = trl_step(tiny, tmp_path / "trl", episodes)

    scorer = Scorer(AutoModelForCausalLM.from_pretrained(tiny))
    assert isinstance(adapted(scorer.model), peft.PeftModel)
    fuse_lora(scorer.model)
    algorithm = GroupRl(request, scorer, lambda: None)
    algorithm.prepare(request, [])
    loss, _ = algorithm.compute([tables.example_from_row(row) for row in rows])
    assert loss == pytest.approx(expected_loss, rel=1e-4)
    torch.testing.assert_close(algorithm.gradients[0].flat, expected_gradient, atol=1e-6, rtol=1e-3)
    assert 0 < algorithm.ratios().capped < 1 and expected_gradient.abs().max() > 1e-4
