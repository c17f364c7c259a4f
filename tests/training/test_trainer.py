"""What one trainer stores, over several requests and across a resume."""

import peft
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from reasonray import RunError
from reasonray.store.files import Store
from reasonray.training.trainer import Trainer
from tests.support.examples import interrupt, random_examples, train
from tests.support.models import plain_logprobs

EXAMPLES = random_examples(4)
QUICK = {"learning_rate": 5e-3, "epochs": 10, "batch_size": 100}


def loss(model):
    picked = [plain_logprobs(model, e.input_ids)[torch.tensor(e.loss_mask[1:])] for e in EXAMPLES]
    return -torch.cat(picked).mean().item()


def test_one_trainer_serves_fresh_and_continued_requests(tiny, tmp_path):
    trainer = Trainer(Store(str(tmp_path)), torch.device("cpu"))
    first = train(tiny, tmp_path, "a", EXAMPLES, trainer=trainer, **QUICK)
    continued = train(tiny, tmp_path, "b", EXAMPLES, start=first.policy, trainer=trainer, **QUICK)
    fresh = train(tiny, tmp_path, "c", EXAMPLES, trainer=trainer, **QUICK)
    assert fresh.losses == pytest.approx(first.losses) and first.examples == len(EXAMPLES)
    saved = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "a")
    assert continued.losses[-1] < continued.losses[0] == pytest.approx(loss(saved), rel=1e-4)
    assert continued.losses[0] < first.losses[0] - 1


def test_full_fine_tuning_writes_a_model_that_later_requests_build_on(tiny, tmp_path):
    full = train(tiny, tmp_path, "model", EXAMPLES, full=True, **QUICK)
    assert (full.policy.base, full.policy.adapter) == ("model", None)
    assert AutoTokenizer.from_pretrained(tmp_path / "model").chat_template
    tuned = loss(AutoModelForCausalLM.from_pretrained(tmp_path / "model"))
    assert tuned < full.losses[0] - 1
    assert train(tiny, tmp_path, "b", EXAMPLES, start=full.policy, **QUICK).losses[0] == pytest.approx(tuned, rel=1e-4)


def test_divergence_stores_nothing(tiny, tmp_path):
    with pytest.raises(RunError, match="diverged"):
        train(tiny, tmp_path, "a", EXAMPLES, **QUICK | {"learning_rate": 1e30})
    assert not (tmp_path / "a").exists()


def test_a_failed_request_leaves_nothing_in_the_next_ones_base(tiny, tmp_path):
    trainer = Trainer(Store(str(tmp_path)), torch.device("cpu"))
    before = train(tiny, tmp_path, "before", EXAMPLES, trainer=trainer)
    interrupt(tiny, tmp_path, "failed", EXAMPLES, trainer=trainer, lora={"rank": 2})
    assert train(tiny, tmp_path, "after", EXAMPLES, trainer=trainer).losses == before.losses


def test_resumed_equals_uninterrupted_even_if_the_batch_size_has_changed(tiny, tmp_path):
    whole = train(tiny, tmp_path, "whole", EXAMPLES, batch_size=3, epochs=2)
    interrupt(tiny, tmp_path, "resumed", EXAMPLES, batch_size=3, epochs=2)
    resumed = train(tiny, tmp_path, "resumed", EXAMPLES, batch_size=50, epochs=2)
    assert (resumed.losses, resumed.tokens) == (pytest.approx(whole.losses, abs=1e-6), whole.tokens)
