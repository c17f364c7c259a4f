"""DPO's loss and gradients against TRL's, and its reference across a resume."""

import peft
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from reasonray.config.training import Train
from reasonray.core.records import Policy
from reasonray.training.adapters import lora_config
from reasonray.training.fused import fuse_lora
from reasonray.training.gradients import Gradients
from reasonray.training.logprobs import Scorer
from reasonray.training.objectives import Preference
from reasonray.training.requests import Dpo
from tests.support import models
from tests.support.examples import interrupt, random_examples, random_pairs, train

DPO = {"objective": Dpo(0.1), "batch_size": 4, "epochs": 2, "learning_rate": 1e-3}


def adapted(model):
    torch.manual_seed(0)
    config = lora_config(model, Train())
    config.init_lora_weights = False  # so that it differs from its reference
    return peft.get_peft_model(model, config)


@pytest.mark.parametrize("micro_batch_tokens", [1, 4096])
def test_loss_and_gradients_equal_trls(tiny, tmp_path, micro_batch_tokens):
    from datasets import Dataset
    from trl import DPOConfig, DPOTrainer

    pairs = random_pairs(5)
    tokenizer = models.make_tokenizer()
    tokenizer.pad_token = tokenizer.eos_token
    settings = DPOConfig(tmp_path, beta=0.3, use_cpu=True, bf16=False, gradient_checkpointing=False, report_to="none")
    unused = Dataset.from_list([{"prompt": "a", "chosen": "b", "rejected": "c"}])
    model, reference = (AutoModelForCausalLM.from_pretrained(tiny) for _ in range(2))
    trl = DPOTrainer(model, reference, settings, train_dataset=unused, processing_class=tokenizer)
    adapted(model)
    sides = [pair.sides[side] for side in (0, 1) for pair in pairs]

    def padded(rows):
        return torch.nn.utils.rnn.pad_sequence([torch.tensor(row).long() for row in rows], batch_first=True)

    batch = {
        "input_ids": padded(side.input_ids for side in sides),
        "attention_mask": padded([1] * len(side.input_ids) for side in sides),
        "completion_mask": padded(side.loss_mask for side in sides),
    }
    expected = trl.compute_loss(model, batch)
    expected.backward()

    scorer = Scorer(AutoModelForCausalLM.from_pretrained(tiny))
    dpo = Preference(0.3)
    peft_model = adapted(scorer.model)
    fuse_lora(peft_model)
    gradients = Gradients(scorer, micro_batch_tokens, dpo)
    with peft_model.disable_adapter():
        gradients.score(pairs, dpo.set_reference)
    assert gradients.compute(pairs)[0] == pytest.approx(expected.item(), rel=1e-4)
    trl_gradients = torch.cat([p.grad.flatten() for p in model.parameters() if p.requires_grad])
    torch.testing.assert_close(gradients.flat, trl_gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("full", [False, True])
def test_the_reference_is_where_training_began_also_after_a_resume(tiny, tmp_path, full):
    warm = train(tiny, tmp_path, "warm", random_examples(4), learning_rate=1e-2, full=full).policy
    assert warm != Policy()
    whole = train(tiny, tmp_path, "whole", random_pairs(8), warm, full=full, **DPO)
    assert whole.losses[0] == pytest.approx(0.693147, abs=1e-4) and whole.losses[-1] < 0.68
    interrupt(tiny, tmp_path, "resumed", random_pairs(8), warm, full=full, **DPO)
    assert train(tiny, tmp_path, "resumed", random_pairs(8), warm, full=full, **DPO).losses == pytest.approx(
        whole.losses, abs=1e-4
    )
    file = "model.safetensors" if full else "adapter_model.safetensors"
    torch.testing.assert_close(*(load_file(tmp_path / name / file) for name in ("whole", "resumed")), atol=1e-4, rtol=0)
