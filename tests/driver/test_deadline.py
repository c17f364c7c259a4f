import pytest

from reasonray.driver import chunks, overlap, training
from reasonray.rollout import worker
from tests.support.scripted_runs import ScriptedRun, sum_rows, sums, write_jsonl


@pytest.fixture
def clock(monkeypatch):
    """A second passes for each answer."""

    class Clock:
        now = 0

        def time(self):
            return self.now

        monotonic = time

        def script(self, *args):
            self.now += 1
            return sums(*args)

    clock = Clock()
    for module in (chunks, overlap, training):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(worker, "time", clock)
    return clock


def sizes(run):
    return [result.stages[0].tasks for result in run.summary.rounds[1:]]


def test_the_last_round_shrinks_to_end_in_time_and_keeps_its_size_on_resume(job, tmp_path, clock):
    write_jsonl(tmp_path / "train.jsonl", sum_rows(0, 90))  # a whole round takes 370 s
    job["tasks"]["validation"] = str(write_jsonl(tmp_path / "validation.jsonl", sum_rows(200, 4)))
    run = ScriptedRun(job, "rounds=5", "max_hours=0.28", script=clock.script).go()
    assert sizes(run)[:2] == [90, 90] and 0 < sizes(run)[2] < 90 and len(sizes(run)) == 3
    assert 0.9 * 1008 < clock.now <= 1008 and run.summary.finished
    assert run.summary.rounds[-1].policies["generator"].adapter.endswith("003") and run.summary.rounds[-1].eval
    assert sizes(ScriptedRun(job, "rounds=4", script=clock.script).go()) == [*sizes(run), 90]
