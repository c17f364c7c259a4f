"""Tasks that crash a worker, and errors within the limit."""

import pytest

from reasonray.backends.faults import ChunkRetrier, Failed
from reasonray.core.records import Outcome, Verdict
from reasonray.envs.runtime.worker import EnvWorker
from tests.support.scripted_runs import PLUGINS, ScriptedBackend, ScriptedRun, sum_rows, sums, write_jsonl


class Crash(Exception):
    pass


@pytest.fixture
def retried(monkeypatch):
    """As on a cluster, where any exception of a chunk may be a dead worker."""
    once = ScriptedBackend.run_chunk

    async def run_chunk(backend, order):
        async def attempt(order):
            try:
                return await once(backend, order)
            except Exception as error:
                raise Failed("crash", error) from error

        return await ChunkRetrier(attempt, 0, lambda cause: None).run(order)

    monkeypatch.setattr(ScriptedBackend, "run_chunk", run_chunk)
    monkeypatch.setattr("reasonray.driver.chunks.MIN_CHUNKS", 2)


@pytest.mark.parametrize(
    ("settings", "stage", "sign"),
    [({"method": f"{PLUGINS}:TwoRoles"}, "repair", "Again"), ({"select": {"verified": True}}, "verify", "You mark")],
)
def test_a_crashing_task_costs_only_itself_in_a_later_stage(job, roomy, tmp_path, retried, settings, stage, sign):
    def script(prompt, adapter, rng):
        if sign in prompt and "13 + 6" in prompt:
            raise Crash
        return "Final Judgement: correct" if "You mark" in prompt else "0"

    write_jsonl(tmp_path / "train.jsonl", sum_rows(1, 24))
    job["tasks"]["validation"] = str(write_jsonl(tmp_path / "validation.jsonl", sum_rows(200, 1)))
    job |= settings | {"model": roomy, "rounds": 1, "sampling": {"samples": 1}, "verifier": {"constrained": False}}
    episodes = ScriptedRun(job, script=script).go().rows("episodes", stage=stage)
    assert [episode["task_id"] for episode in episodes if episode["outcome"] == "error"] == ["t13"]
    assert len(episodes) == 24


class Outage:
    """An environment that fails on one task, so many times."""

    def __init__(self, run, times):
        self.worker, self.times = EnvWorker(run.prepared.job.env, run.prepared.job.limits), times

    def play(self, moves):
        replies = self.worker.play(moves)
        for place, move in enumerate(moves):
            if move.actions and move.episode_id.startswith("round-000/eval/t100/") and self.times:
                self.times -= 1
                replies[place] = Verdict(0.0, Outcome.ERROR, "The judge is down.")
        return replies


@pytest.mark.parametrize(("times", "errors"), [(1, 0), (2, 1)])
def test_errors_in_a_score_are_played_again_at_once_and_on_resume(job, times, errors):
    run = ScriptedRun(job, "rounds=1", "limits.max_error_share=0.2", script=lambda p, a, rng: sums(p, "skilled", Sure))
    env = Outage(run, times)
    try:
        assert run.go(env).summary.rounds[0].eval["eval"].outcomes["error"] == errors
        assert run.go(env).backend.chunks == ["episodes/round-000/eval/000000.parquet"] * errors
    finally:
        env.worker.close()
    assert [result.eval["eval"].accuracy for result in run.summary.rounds] == [1, 1]


class Sure:
    random, choice = staticmethod(lambda: 0), staticmethod(lambda options: options[0])
