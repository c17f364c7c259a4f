from collections import Counter

import pytest

from reasonray.driver import chunks
from tests.support.plugins import sums
from tests.support.scripted_runs import ScriptedRun


@pytest.mark.parametrize(("hopeless", "each"), [(1, 16), (6, 6)])
def test_solved_tasks_give_their_samples_to_unsolved_ones(job, monkeypatch, hopeless, each):
    def script(prompt, adapter, rng):
        a, b = map(int, prompt.split("user\n")[1].split("?")[0].split("+"))
        return "no idea" if a < hopeless else str(a + b)

    monkeypatch.setattr(chunks, "MIN_CHUNKS", 1)
    run = ScriptedRun(job, "rounds=1", "sampling.enough=2", script=script).go()
    counts = Counter(row["task_id"] for row in run.rows("episodes", stage="attempt"))
    assert counts == {f"t{n}": each if n < hopeless else 2 for n in range(12)}
    assert len(run.rows("episodes", stage="eval")) == 2 * 6


def test_it_keeps_the_budget_and_draws_the_same_samples(job, tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "MIN_CHUNKS", 3)
    adaptive = ScriptedRun(job, "rounds=1", "sampling.enough=3", script=sums).go().rows("episodes", stage="attempt")
    plain = ScriptedRun(job, "rounds=1", "sampling.samples=16", f"output={tmp_path}/plain").go().rows("episodes")
    assert 12 * 3 < len(adaptive) <= 12 * 4 and all(episode in plain for episode in adaptive)
