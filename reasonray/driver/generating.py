"""`generate`: the method's round without its training, on one batch of tasks after another.

Each batch is stored as a round, and is sampled, graded and selected before the next begins. So the data so far can
always be exported, and a limit on tokens or hours needs only to choose how large the next batch is.
"""

import random
from collections.abc import Sequence
from typing import Any

from reasonray.core.errors import UserError
from reasonray.core.records import Outcome, Task, derive_seed
from reasonray.driver.batch_size import BatchSizer
from reasonray.driver.deadline import record_size, recorded_size
from reasonray.driver.judge_trials import try_judges
from reasonray.driver.method_round import MethodRound
from reasonray.driver.roles import starting_from
from reasonray.driver.run import Run
from reasonray.evaluation.generation import Generation
from reasonray.evaluation.summary import Summary
from reasonray.methods.base import Builder, Program
from reasonray.store.manifests import Stage
from reasonray.store.progress import SUMMARY_FILE, has_begun


async def generate_data(run: Run) -> Generation:
    """Answer the job's training tasks, or go on with that: a batch that is done returns at once."""
    tasks = run.prepared.tasks.train
    # Shuffled, so that a run that stops early has a fair sample of every source.
    waiting = random.Random(derive_seed(run.job.seed, "generate")).sample(tasks, len(tasks))
    sizer = BatchSizer(run)
    stages = await try_judges(run)
    made = Generation.of(len(tasks), 0, stages)
    number = 0
    while waiting:
        number += 1
        size = recorded_size(run.store, number)
        if size is None:
            size, limit = sizer.next_size(waiting, made)
            if not size:
                made.stopped_by = limit
                _write_summary(run, made)
                break
            record_size(run.store, number, size)

        batch = waiting[:size]
        waiting = waiting[size:]
        played = await _play_batch(run, number, batch, made)
        sizer.record(batch, played)
        stages += played
        made = Generation.of(len(tasks), len(tasks) - len(waiting), stages)
        if not has_begun(run.store, number + 1):  # a resumed run must not shorten its record
            _write_summary(run, made)

    failure = next((stage.tally.failure for stage in stages if stage.tally.failure), None)
    if failure and not made.examples:
        run.display.note(f"Nothing was accepted. For example, {failure}")
    return made


async def _play_batch(run: Run, number: int, tasks: list[Task], made: Generation) -> list[Stage]:
    """Returns its stages. The limit on errors is for all tasks together, or one bad row would stop a small batch."""
    job = run.job
    allowed_errors = job.limits.max_error_share * job.sampling.samples * (made.tasks - len(tasks))
    spare_errors = max(0.0, allowed_errors - made.outcomes.get(Outcome.ERROR, 0))
    batch = MethodRound(run, number, tasks, starting_from(run.prepared.policies), spare_errors=spare_errors)
    await batch.play(lambda r: run.prepared.method.round(_WithoutTraining(r)))
    return batch.stages


def _write_summary(run: Run, made: Generation) -> None:
    summary = Summary(finished=made.answered == made.tasks, generation=made)
    run.store.write(SUMMARY_FILE, summary.model_dump_json(indent=2).encode())


class _WithoutTraining:
    """The `Round` of a batch. To the method each is the first, since its tasks are new and its weights unchanged."""

    number = 1

    def __init__(self, batch: MethodRound) -> None:
        self._batch = batch

    def explore(self, name: str, program: Program, *, recalls: bool = False, **options: Any) -> Any:
        return self._batch.explore(name, program, **options)  # no earlier batch has had these tasks

    def train(self, role: str, build: Builder, *stages: Stage) -> Any:
        return self._batch.select(role, build, *stages)

    def reinforce(self, role: str, program: Program, build: Builder, others: Sequence[str] = (), **options: Any) -> Any:
        raise UserError("method: it learns while it samples, so it cannot generate without training; set method=rest")
