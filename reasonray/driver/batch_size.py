"""How many tasks `generate` takes next, so that it stays within `generate.token_cap` and `max_hours`."""

import math
from collections.abc import Sequence

from reasonray.config.task_sources import sampling_for
from reasonray.core.errors import UserError
from reasonray.core.records import GENERATOR, TEACHER, Task
from reasonray.driver.deadline import MARGIN
from reasonray.driver.run import Run
from reasonray.evaluation.generation import Generation, Limit
from reasonray.store.manifests import Stage

# A batch fills the back end so many times over, so that little time goes on waiting for its last replies.
REFILLS = 8
SAFETY = 2  # a task is taken to cost so many times what those of the dearest batch did


class BatchSizer:
    """A task is admitted only if the cap has room for the most that it is likely to cost.

    For plain attempts of one turn that is a bound: each reads the prompt and writes `max_tokens`. More turns, more
    stages and a judge cost more, which shows in the batches so far.
    """

    def __init__(self, run: Run) -> None:
        assert run.job.generate
        self._run = run
        self._cap = run.job.generate.token_cap
        self._multiple = 1.0  # of its bound, that a task is taken to cost

    def record(self, tasks: Sequence[Task], stages: Sequence[Stage]) -> None:
        """Learn from a finished batch."""
        if not self._cap:
            return
        spent = sum(stage.tally.prompt_tokens + stage.tally.completion_tokens for stage in stages)
        self._multiple = max(self._multiple, SAFETY * spent / sum(map(self._bound, tasks)))

    def next_size(self, waiting: Sequence[Task], made: Generation) -> tuple[int, Limit | None]:
        """How many of the waiting tasks to take. If that is none, also the limit that forbids one."""
        job = self._run.job
        size = len(waiting)
        if self._cap or job.max_hours:
            size = min(size, max(1, made.answered))  # no more than have shown what they cost
        if self._cap:
            size = self._within_tokens(waiting[:size], self._cap - made.tokens)
            if not (size or made.answered):
                needed = made.tokens + self._bound(waiting[0])
                raise UserError(
                    f"generate.token_cap: {self._cap:,} leaves no room for one task; raise it to {needed:,} or more, "
                    "or lower sampling.samples or sampling.max_tokens"
                )
            if not size:
                return 0, "generate.token_cap"
        if job.max_hours and made.answered:
            seconds_per_task = MARGIN * made.seconds / made.answered
            size = min(size, math.floor((3600 * job.max_hours - made.seconds) / seconds_per_task))
            if size < 1:
                return 0, "max_hours"
        return min(size, math.ceil(REFILLS * self._run.backend.chunks_at_once / job.sampling.samples)), None

    def _within_tokens(self, tasks: Sequence[Task], tokens: float) -> int:
        for count, task in enumerate(tasks):
            tokens -= self._multiple * self._bound(task)
            if tokens < 0:
                return count
        return len(tasks)

    def _bound(self, task: Task) -> int:
        """The most tokens that a task's plain attempts, and any teacher's, can take in one turn."""
        job = self._run.job
        prepared = self._run.prepared
        sampling = sampling_for(job, task.source, job.sampling)
        prompt_tokens = len(prepared.models[GENERATOR].renderer.encode(prepared.prompt_of(task)))
        bound = sampling.samples * (prompt_tokens + sampling.max_tokens)
        if TEACHER in prepared.method.roles:
            bound += job.teacher.tries * (prompt_tokens + (job.teacher.max_tokens or sampling.max_tokens))
        return bound
