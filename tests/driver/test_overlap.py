"""A round is scored while the next one samples, but only where its score cannot end the run."""

import asyncio
import io
import random
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from rich.console import Console

from reasonray import RunError
from reasonray.driver import overlap
from reasonray.driver.display import Display
from tests.support.scripted_runs import ScriptedBackend, ScriptedRun, read_rows


@pytest.fixture
def events(monkeypatch):
    """When each chunk and training begins and ends. Scores take longest, as their few long replies make them."""
    seen = []
    run_chunk, train = ScriptedBackend.run_chunk, ScriptedBackend.train

    async def slow_scores(self, request):
        stage = request.stage
        seen.append(("began", stage.round, stage.name))
        for _ in range(50 if stage.evaluates else 0):
            await asyncio.sleep(0.001)
        tally = await run_chunk(self, request)
        seen.append(("ended", stage.round, stage.name))
        return tally

    async def noted_training(self, request, report):
        seen.append(("began", int(request.output[-3:]), "train"))
        return await train(self, request, report)

    monkeypatch.setattr(ScriptedBackend, "run_chunk", slow_scores)
    monkeypatch.setattr(ScriptedBackend, "train", noted_training)
    return seen


def begins_while_scoring(events, number, stage):
    """Whether a stage of a round begins before the round before has been scored."""
    scored = [place for place, event in enumerate(events) if event == ("ended", number - 1, "eval")]
    return events.index(("began", number, stage)) < scored[-1]


@pytest.mark.parametrize(
    ("overrides", "overlapping"),
    [([], [1, 2]), (["patience=2"], [1, 2]), (["patience=1"], [1]), (["max_hours=9"], [])],
)
def test_sampling_overlaps_a_score_that_cannot_end_the_run_and_training_never_does(job, events, overrides, overlapping):
    ScriptedRun(job, *overrides).go()
    assert [number for number in (1, 2) if begins_while_scoring(events, number, "attempt")] == overlapping
    assert not any(begins_while_scoring(events, number, "train") for number in (1, 2))
    assert events.index(("began", 0, "eval")) < events.index(("began", 1, "attempt"))
    assert events.index(("began", 2, "eval")) < events.index(("ended", 2, "validation"))


def test_a_score_that_fails_stops_the_next_round_before_it_trains_and_a_resume_ends_as_any_run(job, monkeypatch):
    run_chunk = ScriptedBackend.run_chunk

    async def failing(self, request):
        if (request.stage.round, request.stage.name) == (1, "eval"):
            while not self._store.exists("stages/round-002/select-generator.json"):
                await asyncio.sleep(0.01)
            raise RunError("lost")
        return await run_chunk(self, request)

    stopped = ScriptedRun(job)
    with monkeypatch.context() as patch, pytest.raises(RunError, match="lost"):
        patch.setattr(ScriptedBackend, "run_chunk", failing)
        stopped.go()
    assert len(stopped.backend.orders) == 1

    resumed, whole = ScriptedRun(job).go(), ScriptedRun(job, f"output={job['output']}2").go()
    assert not any("attempt" in file for file in resumed.backend.chunks)
    assert read_rows(resumed.folder, "episodes") == read_rows(whole.folder, "episodes")


def test_a_round_is_still_recorded_when_the_next_one_fails_beside_it(job, monkeypatch):
    run_chunk = ScriptedBackend.run_chunk

    async def failing(self, request):
        if request.stage.round == 2:
            raise RunError("lost")
        return await run_chunk(self, request)

    monkeypatch.setattr(ScriptedBackend, "run_chunk", failing)
    run = ScriptedRun(job)
    with pytest.raises(RunError, match="lost"):
        run.go()
    assert "Round 1" in run.shown


def test_the_seconds_of_stages_add_up_to_the_time_in_which_any_ran(monkeypatch):
    rng, time, busy, total = random.Random(0), [0.0], 0.0, 0.0
    monkeypatch.setattr(overlap, "time", SimpleNamespace(monotonic=lambda: time[0]))
    clock, running = overlap.SharedClock(), []
    for _ in range(200):
        if running and rng.random() < 0.55:
            stage, seconds = running.pop(rng.randrange(len(running)))
            total += seconds()
            stage.close()
        else:
            stage = ExitStack()
            running.append((stage, stage.enter_context(clock.timing())))
        passed = rng.random()
        time[0] += passed
        busy += passed * bool(running)
    assert total + sum(seconds() for _, seconds in running) == pytest.approx(busy)


def test_a_bar_stays_on_the_terminal_when_an_earlier_one_ends():
    console = Console(file=io.StringIO(), force_terminal=True, width=100)
    display, first = Display(None, console), ExitStack()
    first.enter_context(display.bar("scoring", 2, 0, "tasks"))
    with display.bar("sampling", 2, 0, "tasks"):
        first.close()
        written = console.file.tell()
        display.note("a note")
        redrawn = console.file.getvalue()[written:]
    assert "sampling" in redrawn and "scoring" not in redrawn
