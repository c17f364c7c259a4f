"""The forecast against a made-up engine whose true costs are known."""

import random

import pytest

from reasonray.pilot.pace import Capacity, Pace, Timed, Work


def simulate(lengths, prompts, max_batch, true):
    """Continuous batching, step by step."""
    waiting, running, seconds = list(lengths), [], prompts * true.per_prompt_token
    while waiting or running:
        while waiting and len(running) < max_batch:
            running.append(waiting.pop())
        seconds += true.per_step + len(running) * true.per_completion_token
        running = [left - 1 for left in running if left > 1]
    return Timed(Work(len(lengths), max(lengths), sum(lengths), prompts), Capacity(1, max_batch), seconds)


@pytest.mark.parametrize(
    ("true", "max_batch"), [(Pace(0.06, 0.003, 0.002), 64), (Pace(0.007, 0.00006, 0.00001), 1024)], ids=["cpu", "gpu"]
)
@pytest.mark.parametrize("episodes", [4, 100, 5000])
def test_a_few_bursts_predict_a_stage_of_any_size(true, max_batch, episodes):
    shapes = [([12], 80), ([20] * 8, 160), ([20] * 64, 1280), ([1] * 64, 5120)]
    pace = Pace.fit([simulate(lengths, prompts, max_batch, true) for lengths, prompts in shapes])
    rng = random.Random(0)
    stage = simulate(
        [min(512, int(rng.lognormvariate(5, 0.5))) for _ in range(episodes)], 20 * episodes, max_batch, true
    )
    assert pace.seconds(stage.work, stage.capacity) == pytest.approx(stage.seconds, rel=0.1)


def test_replicas_share_the_tokens_but_not_the_tail():
    pace, large, small = Pace(0.01, 0.0001, 0), Work(80_000, 500, 2e7, 0), Work(8, 500, 2000, 0)
    one, eight = Capacity(1, 256), Capacity(8, 256)
    assert pace.seconds(large, one) / pace.seconds(large, eight) == pytest.approx(8, rel=0.02)
    assert pace.seconds(small, one) / pace.seconds(small, eight) == pytest.approx(1, rel=0.05)


def test_the_small_run_is_the_largest_that_fits_its_time():
    pace, task, capacity = Pace(0.06, 0.003, 0.002), Work(4, 200, 600, 100), Capacity(1, 64)
    count = pace.max_tasks(task, capacity, 50, 2048)
    assert pace.seconds(task.scaled(count), capacity) <= 50 < pace.seconds(task.scaled(count + 1), capacity)
