"""A series on one learner: it stays warm, and any new one finds its way to the same weights."""

import pytest
import torch
from safetensors.torch import load_file

from reasonray.core.errors import DamagedFile
from reasonray.training import checkpoint
from reasonray.training.model import ModelBuilder
from tests.support.examples import GRPO, PPO, Steps, random_examples, segmented, table, train, weighted

SERIES = {"ppo": (PPO, segmented), "grpo": (GRPO, weighted)}


def adapter(folder, name):
    return load_file(folder / name / "adapter_model.safetensors")


@pytest.mark.parametrize("kind", SERIES)
def test_a_learner_that_is_lost_at_any_step_comes_to_the_same_weights(tiny, tmp_path, kind):
    objective, make = SERIES[kind]
    kept = Steps(tiny, tmp_path, "kept", objective)
    lost = Steps(tiny, tmp_path, "lost", objective)
    for number in range(1, 6):
        lost.lose_the_trainer()
        results = [steps.take(make(2 + number % 2), ends_round=number == 2) for steps in (kept, lost)]
        assert results[0].losses == pytest.approx(results[1].losses) and results[0].saved == (number == 2)
        torch.testing.assert_close(adapter(tmp_path, f"lost-{number}"), adapter(tmp_path, f"kept-{number}"))
    last, earlier = adapter(tmp_path, "kept-5"), adapter(tmp_path, "kept-4")
    assert not any(last[name].equal(earlier[name]) for name in last)
    assert sorted(path.name for path in (tmp_path / "kept-5").iterdir()) == [
        "adapter_config.json",
        "adapter_model.safetensors",
        "probe.json",
    ]


def test_a_series_builds_its_model_once_and_leaves_the_base_clean(tiny, tmp_path, monkeypatch):
    calls = []
    for owner, name in ((ModelBuilder, "build"), (checkpoint, "load"), (checkpoint, "save")):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, f=original, name=name: calls.append(name) or f(*args))
    steps = Steps(tiny, tmp_path, "ppo", PPO)
    for _ in range(3):
        steps.take(segmented(2))
    assert calls == ["build", "load"]

    after_ppo = train(tiny, tmp_path, "after", random_examples(3), trainer=steps.trainer)
    assert after_ppo.losses == pytest.approx(train(tiny, tmp_path, "alone", random_examples(3)).losses)


def test_a_step_whose_result_was_lost_after_its_checkpoint_is_not_taken_twice(tiny, tmp_path):
    steps = Steps(tiny, tmp_path, "grpo", GRPO, checkpoint_seconds=0)
    steps.take(weighted(3))
    first_request = steps.request
    result = steps.take(weighted(2))
    weights = adapter(tmp_path, "grpo-2")
    steps.lose_the_trainer()
    assert steps.trainer.train(steps.request, table(weighted(2)), lambda _: None) == result
    torch.testing.assert_close(adapter(tmp_path, "grpo-2"), weights)
    with pytest.raises(DamagedFile, match="does not lead to step 1"):
        steps.trainer.train(first_request, table(weighted(3)), lambda _: None)
