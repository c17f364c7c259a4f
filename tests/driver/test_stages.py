"""Stages on their own: given their policies, described by their fields, and cut into chunks by tokens."""

import asyncio
import io
import json

from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from reasonray import Task
from reasonray.config.schema import Sampling
from reasonray.core.records import Policy
from reasonray.driver import chunks
from reasonray.driver.display import Display
from reasonray.driver.evaluating import evaluate
from reasonray.driver.method_round import MethodRound
from reasonray.driver.roles import starting_from
from reasonray.driver.run import Run
from reasonray.results.export import export
from reasonray.store.files import Store
from reasonray.store.progress import describe_stage
from tests.support.environments import worker_for
from tests.support.plugins import sums
from tests.support.scripted_runs import ScriptedBackend, ScriptedRun, read_rows

LOOKALIKE = """
from reasonray.methods.rest import accepted, attempt


class Lookalike:
    roles = ("generator",)

    async def round(self, r):
        stages = [await r.explore(name, attempt) for name in ("eval-again", "ppo-0001")]
        await r.train("generator", accepted, stages[0])
"""


def test_a_round_can_train_while_other_policies_are_scored(job):
    prepared = ScriptedRun(job).prepared
    backend = ScriptedBackend(prepared, sums, worker_for(prepared.job))
    run = Run(prepared, Store(job["output"]), backend, Display(None, Console(file=io.StringIO())))
    run_chunk = backend.run_chunk

    async def main():
        trained = asyncio.Event()

        async def scores_wait(request):
            if request.stage.evaluates:
                await trained.wait()
            return await run_chunk(request)

        backend.run_chunk = scores_wait
        scoring = asyncio.create_task(evaluate(run, 0, prepared.policies))
        first = MethodRound(run, 1, prepared.tasks.train, starting_from(prepared.policies))
        await prepared.method.round(first)
        trained.set()
        return first, await scoring

    first, result = asyncio.run(main())
    assert first.states["generator"].policy.trained and result.policies == {"generator": Policy()}
    scored = [episode for episode in read_rows(job["output"], "episodes") if episode["round"] == 0]
    assert {turn["policy"] for episode in scored for turn in episode["turns"]} == {"base"}


def test_a_stage_named_like_one_of_the_runs_own_is_still_the_methods(job, tmp_path):
    (tmp_path / "lookalike.py").write_text(LOOKALIKE)
    job |= {"method": f"{tmp_path}/lookalike.py:Lookalike"}
    run = ScriptedRun(job, "rounds=1").go()
    assert [stage.name for stage in run.summary.rounds[1].stages if stage.evaluates] == ["validation", "eval"]
    assert len(ScriptedRun(job, "rounds=2").go().summary.rounds) == 3  # a run that has begun PPO takes no more rounds

    (run.folder / "stages/round-001/eval-again.json").unlink()  # as while it is still running
    assert not describe_stage(Store(job["output"]), 1, "eval-again").evaluates
    export(job["output"], str(tmp_path / "pairs"), "preference", 1, "generator", "float32")
    pairs = [json.loads(line) for line in (tmp_path / "pairs/train.jsonl").read_text().splitlines()]
    assert any("/eval-again/" in pair["rejected_episode_id"] for pair in pairs)


@given(st.lists(st.integers(0, 40_000), max_size=200), st.integers(1, 64), st.integers(1, 32_768))
def test_chunks_keep_the_tasks_in_order_and_stay_within_their_tokens(lengths, samples, max_tokens):
    tasks = [Task(str(number), "x" * length) for number, length in enumerate(lengths)]
    split = chunks.split_into_chunks(tasks, Sampling(samples=samples, max_tokens=max_tokens))
    assert [task_id for chunk in split for task_id in chunk] == [task.id for task in tasks]
    for chunk in split:
        tokens = sum(samples * (lengths[int(task_id)] // 4 + max_tokens) for task_id in chunk)
        assert len(chunk) == 1 or (tokens <= chunks.CHUNK_TOKENS and len(chunk) * samples <= chunks.CHUNK_EPISODES)


def test_long_replies_make_smaller_chunks():
    tasks = [Task(str(number), "?") for number in range(4096)]
    sizes = [len(chunks.split_into_chunks(tasks, Sampling(samples=8, max_tokens=n))[0]) for n in (256, 32_768)]
    assert sizes == [32, 2]
