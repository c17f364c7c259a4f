"""Durable stages. What is committed is not done again, so resuming is running the same program again."""

import asyncio
import logging
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from rich.console import Console

from reasonray.config.schema import Sampling, Train
from reasonray.core.errors import DamagedFile, RunError, UserError
from reasonray.core.records import GENERATOR, VERIFIER, Outcome, Policy, Task, derive_seed
from reasonray.driver.backend import Backend
from reasonray.driver.display import Display
from reasonray.driver.prepare import Prepared
from reasonray.driver.trackers import Metric, Tracker
from reasonray.methods.base import Builder, Program
from reasonray.methods.verify import verify_all, vetted
from reasonray.rollout.requests import ChunkRequest
from reasonray.store import tables
from reasonray.store.files import REMEDY, Store
from reasonray.store.identity import read_record
from reasonray.store.manifests import Allocation, Stage, Tally, round_name
from reasonray.store.progress import past_training
from reasonray.store.weights import own_folders, write_origin
from reasonray.tasks.split import FEWEST_VALIDATION
from reasonray.training.requests import PpoStep, TrainProgress, TrainRequest, supervised_objective

log = logging.getLogger(__name__)

CHUNK_EPISODES = 256  # at most, and so the most that one fault costs a worker
MIN_CHUNKS = 16  # a small stage is still spread over replicas, and commits as it goes
ON_POLICY = {"samples": 1, "temperature": 1.0, "top_p": 1.0, "top_k": None, "enough": None}


@dataclass
class Run:
    """What a run's rounds share. A resumed run rebuilds it from the manifests as it goes."""

    prepared: Prepared
    store: Store
    backend: Backend
    display: Display
    policies: dict[str, Policy]
    origins: dict[str, Policy]  # what `train.start: fresh` goes back to
    selected: dict[str, list[Stage]] = field(default_factory=dict)  # every round's examples, by role
    steps: Counter[str] = field(default_factory=Counter)  # trained so far, by role
    trackers: Sequence[Tracker] = ()

    def track(self, metric: Metric, label: str, value: float, step: int) -> None:
        for tracker in self.trackers:
            tracker.log(metric, label, value, step)


class DurableRound:
    """The `Round` that methods get."""

    def __init__(self, run: Run, number: int, tasks: list[Task], settings: Train) -> None:
        self.number = number
        self.stages: list[Stage] = []
        self._run, self._tasks, self._settings = run, tasks, settings
        self._job, self._store = run.prepared.job, run.store
        self._names: set[str] = set()
        self._bars = run.display

    async def explore(
        self,
        name: str,
        program: Program,
        *,
        over: Sequence[Stage] = (),
        roles: Sequence[str] | None = None,
        tasks: list[Task] | None = None,
        sampling: Sampling | None = None,
        assisted: bool = False,
    ) -> Stage:
        sources = [source.name for source in over]
        stage = Stage(round=self.number, name=name, kind="explore", over=sources, assisted=assisted)
        roles = self._run.prepared.method.roles if roles is None else roles
        return self._sealed(stage) or await self._chunks(stage, program, over, roles, tasks, sampling)

    async def train(self, role: str, build: Builder, *stages: Stage) -> None:
        if self._job.role(role).endpoint:
            raise UserError(f"roles.{role}.endpoint: the method trains this role, and an endpoint cannot be trained")
        if self._job.select.verified and role == GENERATOR and self.number:
            stages += (await self.explore("verify", verify_all, over=stages, roles=[VERIFIER]),)
            build = partial(vetted, build)
        stage = Stage(round=self.number, name=f"select-{role}", kind="select")
        selected = self._sealed(stage) or await self._chunks(stage, build, stages, [role])
        self._run.selected.setdefault(role, []).append(selected)
        if selected.tally.overlong:
            self._run.display.note(f"Dropped {selected.tally.overlong} examples that are too long to train on.")
        seen = sum((source.tally for source in stages), Tally())
        self._run.track(
            "acceptance", role, selected.tally.examples / (seen.episodes or selected.tally.examples or 1), self.number
        )
        if not selected.tally.examples:
            self._run.display.note(_nothing_accepted(role, self.number, seen))
            return
        stage = Stage(round=self.number, name=f"train-{role}", kind="train")
        run, settings = self._run, self._settings
        sources = run.selected[role] if settings.data == "all" else [selected]
        start = (run.origins if settings.start == "fresh" else run.policies)[role]
        order = self._order(stage, role, sources, start, settings)
        order = replace(order, objective=supervised_objective(self._job, role, self.number))
        self._adopt(role, self._sealed(stage) or await self._fit(stage, role, order))
        self._store.delete(order.checkpoint)

    async def reinforce(self, role: str, program: Program, build: Builder, others: Sequence[str] = ()) -> None:
        """Each step is three small stages, so it resumes as any other. Their like stages are reported as one."""
        run, ppo, first = self._run, self._job.ppo, len(self.stages)
        if ppo is None:
            raise UserError("ppo: this method needs it; `ppo: {}` takes the defaults")
        sampling = self._job.sampling.model_copy(update=ON_POLICY)
        start, self._bars = run.policies[role], Display(None, Console(quiet=True))
        last: TrainRequest | None = None
        with run.display.bar(f"round {self.number} ppo", ppo.steps, 0, "steps") as bar:
            for step in range(1, ppo.steps + 1):
                name, tasks = f"ppo-{step:04d}", run.prepared.window(step, ppo.tasks_per_step, "ppo")
                played = await self.explore(name, program, roles=[role, *others], tasks=tasks, sampling=sampling)
                stage = Stage(round=self.number, name=f"select-{name}", kind="select")
                selected = self._sealed(stage) or await self._chunks(stage, build, [played], [role], tasks)
                bar.update(step, f"reward {(reward := played.tally.reward / max(1, played.tally.episodes)):.3f}")
                log.info("%s: mean reward %.4f", name, reward)
                if not selected.tally.examples:
                    continue
                stage = Stage(round=self.number, name=f"train-{name}", kind="train")
                settings = self._settings.model_copy(update={"full": False})
                order = self._order(stage, role, [selected], start, settings, f"-{name}")
                order = replace(order, objective=PpoStep(ppo, last.checkpoint if last else None))
                self._adopt(role, self._sealed(stage) or await self._fit(stage, role, order))
                for used in (last.checkpoint, last.output) if last else ():
                    self._store.delete(used)
                last = order
        if last:
            self._store.delete(last.checkpoint)
        self._bars, steps = run.display, self.stages[first:]
        self.stages[first:] = [
            _merged(name, same)
            for kind, name in (("explore", "ppo"), ("select", "select-ppo"), ("train", "train-ppo"))
            if (same := [stage for stage in steps if stage.kind == kind])
        ]

    def _adopt(self, role: str, trained: Stage) -> None:
        assert trained.training
        self._run.policies[role] = trained.training.policy
        self._run.steps[role] += len(trained.training.losses)

    def _sealed(self, stage: Stage) -> Stage | None:
        if stage.name in self._names or not re.fullmatch(r"\w[\w.-]*", stage.name):
            raise UserError(f"method: a stage's name is one word, used once in a round, and '{stage.name}' is not")
        self._names.add(stage.name)
        if not self._store.exists(stage.manifest):
            return None
        sealed = read_record(self._store, stage.manifest, Stage)
        if self._reopens(sealed):
            return None
        self.stages.append(sealed)
        return sealed

    def _reopens(self, sealed: Stage) -> bool:
        """An error counts as a failure, and so passes for a gain in the next round. A resume plays it again."""
        if not (sealed.evaluates and sealed.tally.count(Outcome.ERROR)):
            return False
        if sealed.name.startswith("validation") and (self._job.patience or self._job.ppo):
            return False  # the run's later course rests on this score
        builds_on = [Stage(round=self.number, name=name, kind="explore").folder for name in sealed.over]
        weights = [folder for policy in self._run.policies.values() for folder in own_folders(policy)]
        return all(map(self._store.exists, [*builds_on, *weights]))

    def _seal(self, stage: Stage) -> Stage:
        self._store.write(stage.manifest, stage.model_dump_json(indent=2).encode())
        self.stages.append(stage)
        return stage

    async def _chunks(
        self,
        stage: Stage,
        work: Callable[..., Any],
        over: Sequence[Stage],
        roles: Sequence[str],
        tasks: list[Task] | None = None,
        sampling: Sampling | None = None,
    ) -> Stage:
        tasks, sampling = tasks or self._tasks, sampling or self._job.sampling
        by_id = {task.id: task for task in tasks}
        chunks = self._allocate(stage, tasks, sampling.samples, over)
        done = self._committed(stage, len(chunks), len(tasks))
        total = sum(done.values(), Tally())
        started = time.time() - total.seconds
        policies = {role: self._run.policies[role] for role in roles}
        pending = iter([i for i in range(len(chunks)) if i not in done])
        if stage.kind == "explore" and len(done) < len(chunks):
            self._check_weights(policies.values())

        async def take_chunks() -> None:
            nonlocal total
            for i in pending:
                ours = [by_id[task] for task in chunks[i]]
                earlier = [source.file(i) for source in over]
                order = ChunkRequest(stage, i, ours, work, earlier, policies, sampling, started)
                tally = await self._run.backend.run_chunk(order)
                if stage.evaluates and tally.count(Outcome.ERROR):  # the cause may have passed, and a score keeps them
                    tally = await self._run.backend.run_chunk(order)
                total += tally
                bar.update(total.tasks, _status(total, stage))
                self._check_errors(stage, total, len(tasks))

        with self._bars.bar(f"round {self.number} {stage.name}", len(tasks), total.tasks, "tasks") as bar:
            await _all([take_chunks() for _ in range(min(len(chunks), self._run.backend.chunks_at_once))])
        if total.overlong > self._job.limits.max_overlong_share * (total.examples + total.overlong):
            length = self._settings.max_length or self._run.prepared.models[roles[0]].context
            raise RunError(
                f"{total.overlong} of {total.examples + total.overlong} examples are longer than {length} tokens. "
                "Raise limits.max_overlong_share "
                "to go on without them, or start anew with a larger train.max_length or engine.context"
            )
        if errors := total.count(Outcome.ERROR):
            self._run.display.note(
                f"{errors} episodes of round {self.number} {stage.name} ended in an error. The first: {total.error}"
            )
        for measure in total.measures.values():  # or a way of answering would gain by the tasks that it crashes on
            measure.n += total.skipped
        total.seconds = time.time() - started
        return self._seal(stage.model_copy(update={"chunks": len(chunks), "tally": total}))

    def _allocate(self, stage: Stage, tasks: list[Task], samples: int, over: Sequence[Stage]) -> list[list[str]]:
        """A round's stages share one allocation, so chunk i of each holds the same tasks."""
        for known in (
            stage,
            *over,
            *(s for s in self.stages if tasks is self._tasks and s.kind == "explore"),
        ):
            if self._store.exists(known.allocation):
                allocation = read_record(self._store, known.allocation, Allocation)
                break
        else:
            size = max(1, min(CHUNK_EPISODES // samples, len(tasks) // MIN_CHUNKS))
            allocation = Allocation(chunks=[[t.id for t in tasks[i : i + size]] for i in range(0, len(tasks), size)])
        if any(source.round != self.number for source in over):
            raise UserError(f"method: stage '{stage.name}' builds on a stage of another round")
        self._store.write(stage.allocation, allocation.model_dump_json().encode())
        return allocation.chunks

    def _committed(self, stage: Stage, chunks: int, tasks: int) -> dict[int, Tally]:
        files = {f"{stage.folder}/{name}" for name in self._store.names(stage.folder)}
        done = {}
        for i in (i for i in range(chunks) if stage.file(i) in files):
            try:
                done[i] = tables.read_tally(self._store, stage.file(i))
            except DamagedFile:
                self._run.display.note(f"{stage.file(i)} is damaged, so its tasks are played again.")
        # Errors that stopped the run are played again, or it could never get past them. So are those in a score.
        if stage.evaluates or self._too_many_errors(stage, sum(done.values(), Tally()), tasks):
            return {i: tally for i, tally in done.items() if not tally.error}
        return done

    def _check_weights(self, policies: Iterable[Policy]) -> None:
        for folder in {folder for policy in policies for folder in own_folders(policy)}:
            if not self._store.exists(folder):
                raise self._store.missing(folder)

    def _too_many_errors(self, stage: Stage, total: Tally, tasks: int) -> bool:
        """Whether the errors so far already pass the limit for the whole stage."""
        episodes = max(total.episodes, total.tasks)  # a stage that builds on another plays none for most tasks
        share = self._job.limits.max_error_share
        if share and stage.evaluates and tasks >= FEWEST_VALIDATION:  # or one bad row would stop every resume
            share = max(share, 1.001 / tasks)
        return total.count(Outcome.ERROR) * total.tasks > share * episodes * tasks

    def _check_errors(self, stage: Stage, total: Tally, tasks: int) -> None:
        if self._too_many_errors(stage, total, tasks):
            errors, share = total.count(Outcome.ERROR), self._job.limits.max_error_share
            raise RunError(
                f"{errors} of {total.episodes} episodes of stage '{stage.name}' ended in an error, which passes "
                f"limits.max_error_share ({share:g}); a resumed run plays them again. The first: {total.error}"
            )

    def _order(
        self, stage: Stage, role: str, sources: list[Stage], start: Policy, settings: Train, suffix: str = ""
    ) -> TrainRequest:
        return TrainRequest(
            weights=self._run.prepared.models[role].weights,
            files=[source.file(i) for source in sources for i in range(source.chunks)],
            start=start,
            output=f"{'models' if settings.full else 'adapters'}/{role}/{round_name(self.number)}{suffix}",
            settings=settings,
            seed=derive_seed(self._job.seed, self.number, stage.name),
        )

    async def _fit(self, stage: Stage, role: str, order: TrainRequest) -> Stage:
        run, started = self._run, time.time()
        if past_training(self._store, self._job, self.number):  # new weights would be given the old ones' scores
            raise DamagedFile(
                f"{self._store.location(stage.manifest)} is missing, and later work rests on it; {REMEDY}"
            )
        self._check_weights([order.start])

        def report(progress: TrainProgress) -> None:
            log.info("%s: step %d/%d, loss %.4f", order.output, progress.step, progress.steps, progress.loss)
            run.track("loss", role, progress.loss, run.steps[role] + progress.step)
            bar.update(progress.step, f"loss {progress.loss:.3f}", progress.steps)

        with self._bars.bar(f"round {self.number} {stage.name}", None, 0, "steps") as bar:
            try:
                result = await run.backend.train(order, report)
            except Exception:
                for file in order.files:  # a damaged one is the cause to show, in place of the trainer's trace
                    tables.read_tally(self._store, file)
                raise
        write_origin(self._store, order.output, self.number)
        tally = Tally(examples=result.examples, seconds=time.time() - started)
        return self._seal(stage.model_copy(update={"tally": tally, "training": result}))


def _merged(name: str, stages: list[Stage]) -> Stage:
    tally = sum((stage.tally for stage in stages), Tally())
    tally.seconds = sum(stage.tally.seconds for stage in stages)
    losses = [loss for stage in stages if stage.training for loss in stage.training.losses]
    training = stages[-1].training and replace(stages[-1].training, losses=losses)
    return Stage(round=stages[0].round, name=name, kind=stages[0].kind, tally=tally, training=training)


async def _all(coroutines: list[Any]) -> None:
    """Run them together. The first failure cancels the rest, and is raised as it is."""
    try:
        async with asyncio.TaskGroup() as group:
            for coroutine in coroutines:
                group.create_task(coroutine)
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from failures.exceptions[0].__cause__


def _status(tally: Tally, stage: Stage) -> str:
    correct = tally.count(Outcome.CORRECT)
    if stage.kind == "select":
        return f"{tally.examples} kept"
    if stage.assisted:
        return f"{correct} solved with help"
    if tally.episodes:
        return f"{correct / tally.episodes:.0%} correct"
    return f"{sum(part.n for part in tally.roles.values())} replies"


def _nothing_accepted(role: str, number: int, seen: Tally) -> str:
    counts = ", ".join(f"{seen.count(outcome)} {outcome}" for outcome in Outcome if seen.count(outcome))
    advice = (
        " Raise sampling.max_tokens or engine.context." if 2 * seen.count(Outcome.TRUNCATED) > seen.episodes else ""
    )
    example = f" For example, {seen.failure}" if seen.failure else ""
    kept = f"Round {number} accepted nothing for the {role}, which keeps its weights"
    return f"{kept}{counts and ': '}{counts}.{advice}{example}"
