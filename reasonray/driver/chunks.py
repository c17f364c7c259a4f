"""A stage as chunks of tasks: how large they are, and keeping the back end busy with those that are left."""

import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from reasonray.config.schema import Sampling
from reasonray.config.task_sources import max_tokens_of
from reasonray.core.concurrency import together
from reasonray.core.errors import UserError
from reasonray.core.records import Policy, Task
from reasonray.core.tally import Tally
from reasonray.driver.run import Run
from reasonray.rollout.requests import ChunkRequest
from reasonray.store.manifests import Stage

# A chunk is what a worker holds in memory, and what one fault costs it.
CHUNK_TOKENS = 2**19
CHUNK_EPISODES = 256  # short episodes cost by their number, in calls to the environment
MIN_CHUNKS = 16  # a small stage is still spread over replicas, and commits as it goes
CHARACTERS_PER_TOKEN = 4  # near enough to size a chunk, without tokenizing every question


@dataclass(frozen=True)
class StageInputs:
    """All that an explore or select stage works from."""

    tasks: list[Task]
    policies: Mapping[str, Policy]  # of the roles that take part
    sampling: Sampling
    over: Sequence[Stage] = ()  # the stages whose episodes it builds on
    beside: Sequence[Stage] = ()  # more stages on the same tasks, whose chunks it shares
    recalls: bool = False  # it reads what the stage of its name stored in earlier rounds
    min_chunks: int | None = None  # in place of `MIN_CHUNKS`
    spare_errors: float = 0  # that it may have beyond `limits.max_error_share`
    solved_in: Mapping[str, str] = field(default_factory=dict)  # by task id, an episode file with an earlier success


def split_into_chunks(tasks: Sequence[Task], sampling: Sampling, min_chunks: int | None = None) -> list[list[str]]:
    """The task ids of each chunk, in order. A task that alone has more than `CHUNK_TOKENS` is a chunk of its own."""
    max_tasks = max(1, min(CHUNK_EPISODES // sampling.samples, len(tasks) // (min_chunks or MIN_CHUNKS)))
    chunks: list[list[str]] = []
    tokens = 0
    for task in tasks:
        task_tokens = sampling.samples * (len(task.question) // CHARACTERS_PER_TOKEN + sampling.max_tokens)
        if not chunks or len(chunks[-1]) == max_tasks or tokens + task_tokens > CHUNK_TOKENS:
            chunks.append([])
            tokens = 0
        chunks[-1].append(task.id)
        tokens += task_tokens
    return chunks


class ChunkedStage:
    """An unsealed explore or select stage. Chunk i of it holds the same tasks as chunk i of those that it builds on."""

    def __init__(self, run: Run, stage: Stage, work: Callable[..., Any], inputs: StageInputs) -> None:
        if any(source.round != stage.round for source in inputs.over):
            raise UserError(f"method: stage '{stage.name}' builds on a stage of another round")
        self._run = run
        self._stage = stage
        self._work = work
        self._inputs = inputs
        longest = max_tokens_of(run.job, inputs.tasks, inputs.sampling)
        sampling = inputs.sampling.model_copy(update={"max_tokens": longest})
        proposed = split_into_chunks(inputs.tasks, sampling, inputs.min_chunks)
        self._chunks = run.ledger.allocate(stage, proposed, like=[*inputs.over, *inputs.beside])
        self.done, damaged = run.ledger.committed(stage, len(self._chunks))  # chunks' counts, by their number
        for file in damaged:
            run.display.note(f"{file} is damaged, so its tasks are played again.")

    @property
    def is_complete(self) -> bool:
        return len(self.done) == len(self._chunks)

    async def finish(
        self,
        run_chunk: Callable[[ChunkRequest], Awaitable[Tally]],
        describe: Callable[[Tally], str],
        check: Callable[[Tally], None] = lambda total: None,
    ) -> Stage:
        """Run the chunks that are not `done`, and return the stage with its results, ready to be sealed.

        After each chunk, `describe` words the counts so far for the progress bar, and `check` may raise to stop.
        """
        inputs = self._inputs
        by_id = {task.id: task for task in inputs.tasks}
        total = sum(self.done.values(), Tally())
        earlier_seconds = total.seconds
        started = time.time() - earlier_seconds
        left = iter([number for number in range(len(self._chunks)) if number not in self.done])
        earlier_files = self._run.ledger.earlier_files(self._stage) if inputs.recalls else {}

        async def take_chunks() -> None:
            nonlocal total
            for number in left:
                task_ids = self._chunks[number]
                request = ChunkRequest(
                    stage=self._stage,
                    chunk=number,
                    tasks=[by_id[task_id] for task_id in task_ids],
                    work=self._work,
                    earlier=[source.file(number) for source in inputs.over],
                    policies=dict(inputs.policies),
                    sampling=inputs.sampling,
                    started=started,
                    recalled=sorted({file for task_id in task_ids for file in earlier_files.get(task_id, ())}),
                    solved_in=inputs.solved_in,
                )
                tally = await run_chunk(request)
                total += tally
                bar.update(total.tasks, describe(total))
                check(total)

        run = self._run
        with run.bar(self._stage, len(inputs.tasks), total.tasks, "tasks") as bar, run.clock.timing() as seconds:
            at_once = min(len(self._chunks), run.backend.chunks_at_once)
            await together(take_chunks() for _ in range(at_once))
            total.seconds = earlier_seconds + seconds()
        return self._stage.model_copy(update={"chunks": len(self._chunks), "tally": total})
