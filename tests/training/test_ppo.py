"""PPO's loss against its formulas, and that it learns."""

import math

import peft
import pytest
import torch
from transformers import AutoModelForCausalLM

from reasonray.config.training import Ppo, Train
from reasonray.core.records import SegmentedExample
from reasonray.training.adapters import lora_config
from reasonray.training.logprobs import Scorer
from reasonray.training.ppo.actor_critic import ActorCritic
from tests.support import models
from tests.support.examples import PPO, Steps, segmented


def by_segment(model, head, example):
    """Each segment's log-probability, and the value before it, from plain forward passes."""
    model.set_adapter("default")
    mask = torch.tensor(example.loss_mask[1:])
    logprobs = models.plain_logprobs(model, example.input_ids)[mask].split(example.segments)
    model.set_adapter("critic")
    hidden = model(torch.tensor([example.input_ids]), output_hidden_states=True).hidden_states[-1][0, :-1]
    values = head(hidden)[mask, 0].split(example.segments)
    model.set_adapter("default")
    return [part.sum().item() for part in logprobs], [part[0].item() for part in values]


@pytest.mark.parametrize("architecture", ["llama", "lfm2"])
def test_the_loss_equals_the_formulas(tmp_path, architecture):
    folder = models.make_model(tmp_path, architecture, **models.ARCHITECTURES[architecture][0])
    scorer = Scorer(AutoModelForCausalLM.from_pretrained(folder))
    examples = segmented(5)
    model = peft.get_peft_model(scorer.model, lora_config(scorer.model, Train()))
    settings = Ppo(gamma=0.9, gae_lambda=0.8, kl=0.1)
    torch.manual_seed(0)
    with torch.no_grad():
        for name, parameter in scorer.model.named_parameters():
            if "lora_B" in name:
                parameter += 0.15 * torch.randn_like(parameter)
    learner = ActorCritic(scorer, model, settings, 40)

    @torch.no_grad()
    def shake(by=0.15):
        for name, parameter in scorer.model.named_parameters():
            if ("lora_B" in name and "reference" not in name) or "value_head" in name:
                parameter += by * torch.randn_like(parameter)
        packed = scorer.model.config._attn_implementation
        scorer.model.set_attn_implementation("eager")
        scores = [by_segment(model, scorer.model.value_head, example) for example in examples]
        scorer.model.set_attn_implementation(packed)
        return scores

    reference = shake(by=0)
    old = shake()
    learner.estimate_advantages(examples)
    new = shake()

    rows = []
    for example, (first, _), (before, values), (after, later) in zip(examples, reference, old, new, strict=True):
        n = len(values)
        following = [*values[1:], 0]
        deltas = [example.rewards[h] - 0.1 * (before[h] - first[h]) + 0.9 * following[h] - values[h] for h in range(n)]
        for h in range(n):
            advantage = sum((0.9 * 0.8) ** (k - h) * deltas[k] for k in range(h, n))
            rows.append((advantage, math.exp(after[h] - before[h]), values[h], later[h]))
    advantages = torch.tensor([row[0] for row in rows])
    total = 0
    cases = set()
    for advantage, ratio, was, value in rows:
        target = advantage + was
        a = ((advantage - advantages.mean()) / advantages.std()).item()
        loss = max(-a * ratio, -a * min(max(ratio, 0.8), 1.2))
        if a < 0 and ratio > 3:
            cases.add("dual")
        else:
            cases.add("plain" if loss == -a * ratio else "clipped")
        total += min(loss, -3 * a) if a < 0 else loss
        total += 0.5 * max((value - target) ** 2, (min(max(value, was - 0.5), was + 0.5) - target) ** 2)
    assert cases == {"dual", "plain", "clipped"}
    assert learner.compute(examples)[0] == pytest.approx(total / len(rows), rel=1e-3)


def test_it_raises_the_reward(tiny, tmp_path):
    """Two tokens are drawn, and each is right if it is below 64."""
    steps = Steps(tiny, tmp_path, "ppo", PPO)
    model = AutoModelForCausalLM.from_pretrained(tiny)
    means = []
    draws = torch.Generator().manual_seed(0)
    for number in range(1, 17):
        ids = torch.ones(64, 1, dtype=torch.long)
        for _ in range(2):
            ids = torch.cat([ids, model(ids).logits[:, -1].softmax(-1).multinomial(1, generator=draws)], 1)
        rewards = (ids[:, 1:] < 64).float().mean(1).tolist()
        examples = [
            SegmentedExample(
                str(i), "", str(i), 1, "", 0, row, [False, True, True], 1, segments=[1, 1], rewards=[0, rewards[i]]
            )
            for i, row in enumerate(ids.tolist())
        ]
        means.append(sum(rewards) / 64)
        steps.take(examples)
        model = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / f"ppo-{number}")
    assert sum(means[-3:]) / 3 > means[0] + 0.2
