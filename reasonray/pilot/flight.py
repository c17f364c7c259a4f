"""The pilot's program: measure the engines, run as much of the job as a few minutes allow, and stress the trainer."""

import random
import time
from dataclasses import replace
from typing import Any, TypeVar, get_args

from reasonray.config.schema import Generate
from reasonray.config.section import Section
from reasonray.config.task_sources import max_tokens_of
from reasonray.config.training import SeriesName
from reasonray.core.records import GENERATOR, Episode, Task, derive_seed
from reasonray.driver import preflight
from reasonray.driver.generating import generate_data
from reasonray.driver.prepare import Prepared
from reasonray.driver.rounds import run_rounds
from reasonray.driver.run import Run
from reasonray.driver.series import shape_of
from reasonray.driver.task_sets import TaskSets
from reasonray.pilot.bursts import BURST, Bursts
from reasonray.pilot.measurements import Measurements, PlayedStage
from reasonray.pilot.pace import Capacity, Work
from reasonray.pilot.stress import longest_example, stress
from reasonray.store import tables
from reasonray.store.manifests import Stage, round_name
from reasonray.tasks.mixing import tasks_by_source
from reasonray.training.plan import default_micro_batch

T = TypeVar("T", bound=Task)

EVAL_SECONDS = 15  # for each of the small run's evaluations
SAMPLING_SECONDS = 50  # for its round's sampling
MIN_TASKS = 4
MAX_TASKS = 2048
MAX_UNTIMED = 32  # tasks whose cost nothing has shown: episodes of unknown length, and calls to an endpoint
# Of a series. Two small steps would play too few tasks to say whether the job can learn.
MIN_STEPS = 2
MAX_STEPS = 8
EVAL_SET = "eval"  # the name of the small run's only eval set


def sample_of(prepared: Prepared, output: str) -> Prepared:
    """The job in another folder, on a random part of its tasks.

    The tasks that choose the best round stand in for all held-out ones, so that no eval set steers the user's settings.
    """
    job = prepared.job
    sets = prepared.tasks

    def random_part(tasks: list[T]) -> list[T]:
        """It begins with a task of each source, so that even a few tasks try every environment."""
        part = random.Random(derive_seed(job.seed, "pilot")).sample(tasks, min(len(tasks), MAX_TASKS))
        firsts = {own[0].id: own[0] for own in tasks_by_source([*part, *tasks]).values()}
        return [*firsts.values(), *(task for task in part if task.id not in firsts)][:MAX_TASKS]

    held_out = sets.validation or next(iter(sets.eval.values()), sets.train or sets.warm_start)
    tasks = replace(
        sets,
        train=random_part(prepared.round_tasks(1)),
        warm_start=random_part(sets.warm_start),
        chats=random_part(sets.chats),
        pairs=random_part(sets.pairs),
        validation=[],
        unsplit=[],
        eval={EVAL_SET: random_part(held_out)},
    )
    overrides: dict[str, Any] = {
        "output": output,
        "trackers": [],
        "max_hours": None,
        "patience": None,
        "tasks_per_round": None,
        "generate": Generate() if job.generate else None,  # without its cap, the small run is one batch
    }
    return replace(prepared, job=job.model_copy(update=overrides), tasks=tasks)


class Flight:
    def __init__(self, whole: Prepared, run: Run, measured: Measurements) -> None:
        """`whole` is the user's job, and `run` is of `sample_of(whole)`. Findings go into `measured` at once."""
        self._whole = whole
        self._run = run
        self._backend = run.backend
        self._measured = measured
        self._job = whole.job
        trained = whole.trained
        self._role = trained[0] if trained and GENERATOR not in trained else GENERATOR
        tasks = run.prepared.tasks
        self._bursts = Bursts(run, self._role, tasks.train or tasks.eval[EVAL_SET], self._capacity)

    async def fly(self) -> None:
        measured = self._measured
        display = self._run.display
        started = time.monotonic()
        first_policy = self._whole.policies[self._role]
        measured.plan = self._backend.plan
        try:
            display.note("Starting the engines and the trainer.")
            one_role_per_pool = {pool: role for role, pool in measured.plan.pools.items()}
            for role in one_role_per_pool.values():
                await self._bursts.wake(self._whole.policies[role], role)
            await self._backend.settle()
            measured.start_seconds += time.monotonic() - started
            display.note("Measuring the engines' pace.")
            measured.first_pace = await self._bursts.pace(first_policy, self._max_rows())
            await self._small_run()
            if self._whole.trained:
                await self._stress()
        finally:
            measured.observed = await self._backend.observe()

    async def _small_run(self) -> None:
        """Play round 0, and then resume for one round that is as large as round 0's replies allow."""
        job = self._job
        sets = self._run.prepared.tasks
        max_tokens = max_tokens_of(job, sets.eval[EVAL_SET], job.eval_sampling)
        prompt_tokens = len(self._whole.models[GENERATOR].renderer.encode(self._whole.prompt))
        one_answer = Work(episodes=1, longest=max_tokens, completion_tokens=max_tokens, prompt_tokens=prompt_tokens)
        eval_size = await self._tasks_within(EVAL_SECONDS, one_answer.scaled(1, job.evaluation.samples))
        held_out = sets.eval[EVAL_SET][: min(eval_size, MAX_UNTIMED)]
        warm_size = 2 * eval_size
        sets = replace(
            sets,
            eval={EVAL_SET: held_out},
            warm_start=sets.warm_start[:warm_size],
            chats=sets.chats[:warm_size],
            pairs=sets.pairs[:warm_size],
        )
        await self._play(sets, rounds=0, ppo=None, grpo=None)

        round_size = await self._round_size(len(held_out))
        shortened = {name: self._shortened(name, round_size) for name in get_args(SeriesName)}
        if job.last_round:
            await self._play(replace(sets, train=sets.train[:round_size]), rounds=min(1, job.rounds), **shortened)
        self._measured.finished_run = True

    def _shortened(self, name: SeriesName, round_size: int) -> Section | None:
        """The job's settings of a series, for a few steps that together play about a round's episodes."""
        settings = getattr(self._job, name)
        if settings is None:
            return None
        shape = shape_of(self._whole, name)
        affordable_tasks = round_size * self._job.sampling.samples // shape.sampling.samples
        tasks_per_step = max(1, min(affordable_tasks // MIN_STEPS, shape.tasks_per_step))
        steps = min(shape.steps, MAX_STEPS, max(MIN_STEPS, affordable_tasks // tasks_per_step))
        return settings.model_copy(update={"steps": steps, "tasks_per_step": tasks_per_step})

    async def _round_size(self, evaluated: int) -> int:
        """How many tasks the small run's round can take, judging by round 0's evaluation of so many."""
        job = self._job
        pace = self._measured.first_pace
        assert pace
        timed = next(played.timed for played in self._measured.stages if _scores_its_round(played.stage))
        one_task = timed.work.scaled(1 / evaluated, job.sampling.samples / job.evaluation.samples)
        seconds = SAMPLING_SECONDS / len(self._whole.method.roles)
        if not job.warm_start and timed.work.completion_tokens:
            # Its environment, or another role, may be slower than the engine.
            seconds *= min(1, pace.seconds(timed.work, timed.capacity) / timed.seconds)
        count = await self._tasks_within(seconds, one_task)
        has_endpoint = any(model.endpoint for model in self._whole.models.values())
        return min(count, MAX_UNTIMED) if has_endpoint else count

    async def _play(self, tasks: TaskSets, **changes: Any) -> None:
        """Run the job on these tasks, with these changes to its settings and one epoch for each training."""
        job = self._run.prepared.job
        changes["train"] = job.train.model_copy(update={"epochs": 1})
        if job.warm_start:
            changes["warm_start"] = job.warm_start.model_copy(update={"epochs": 1})
        prepared = replace(self._run.prepared, job=job.model_copy(update=changes), tasks=tasks)
        run = Run(prepared, self._run.store, self._backend, self._run.display)
        try:
            await (generate_data(run) if job.generate and prepared.job.rounds else run_rounds(run))
        finally:
            await self._collect(prepared.job.last_round)

    async def _collect(self, last_round: int) -> None:
        """Read the stages that were sealed since the last call."""
        store = self._run.store
        capacity = await self._capacity()
        known = {played.stage.manifest for played in self._measured.stages}
        for number in range(last_round + 1):
            folder = f"stages/{round_name(number)}"
            manifests = {f"{folder}/{name}" for name in store.names(folder)}
            for manifest in sorted(manifests - known):
                stage = Stage.model_validate_json(store.read(manifest))
                if stage.series == BURST:
                    continue
                episodes = list(tables.read_stage(store, stage)) if stage.kind == "explore" else []
                self._measured.stages.append(PlayedStage(stage, episodes, capacity))

    async def _stress(self) -> None:
        measured = self._measured
        plan = self._backend.plan
        episodes: list[Episode] = [episode for played in measured.stages for episode in played.episodes]
        length = longest_example(self._whole, self._role, episodes)
        estimate = preflight.estimate_memory(self._whole, plan)
        pass_tokens = estimate.micro_batch_tokens if estimate else default_micro_batch(bool(plan.gpus))
        step_tokens = max(pass_tokens, length) * plan.trainer.max_replicas
        measured.stress = await stress(self._run, self._role, length, step_tokens, episodes, self._bursts.wake)
        self._run.display.note("Measuring the engines' pace with the trained weights.")
        measured.tuned_pace = await self._bursts.pace(measured.stress.result.policy, self._max_rows())

    def _max_rows(self) -> int:
        """The widest batch that the whole job will run."""
        plan = self._backend.plan
        sets = self._whole.tasks
        attempts = len(self._whole.round_tasks(1)) * self._job.sampling.samples
        largest_set = max(len(tasks) for tasks in [sets.validation, *sets.eval.values()])
        answers = largest_set * self._job.evaluation.samples
        return min(max(attempts, answers), plan.pools[self._role].max_replicas * plan.max_batch)

    async def _capacity(self) -> Capacity:
        """The replicas that are there at the moment, which on a cluster that autoscales may be fewer than planned."""
        plan = self._backend.plan
        observed = await self._backend.observe()
        replicas = len(observed.engines.get(plan.pools[self._role].name, ()))
        endpoint = self._whole.models[self._role].endpoint
        return Capacity(max(1, replicas), endpoint.concurrency if endpoint else plan.max_batch)

    async def _tasks_within(self, seconds: float, one_task: Work) -> int:
        assert self._measured.first_pace
        count = self._measured.first_pace.max_tasks(one_task, await self._capacity(), seconds, MAX_TASKS)
        return max(count, MIN_TASKS, len(tasks_by_source(self._run.prepared.tasks.train)))


def _scores_its_round(stage: Stage) -> bool:
    """Whether it is an evaluation, but not that of the base model or a teacher, nor a further way of answering."""
    return stage.evaluates and not (stage.before_warm_start or stage.over or stage.role)
