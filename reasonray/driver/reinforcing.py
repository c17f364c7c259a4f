"""One round of PPO or group RL: step after step of sampling, selecting and updating the learner.

Each of those is a stage, so a series resumes as any other work does. Each update makes a new version of the policy.
"""

import asyncio
import logging
import statistics
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from reasonray.core.records import Policy
from reasonray.driver.chunks import StageInputs
from reasonray.driver.exploring import explore
from reasonray.driver.roles import RoleState
from reasonray.driver.run import Run
from reasonray.driver.selecting import select
from reasonray.driver.series import Draw, Sampled, Series, summed
from reasonray.driver.training import train, train_request
from reasonray.evaluation.steps import StepSummary, summarise_step
from reasonray.methods.base import Builder, Program
from reasonray.store.manifests import Stage
from reasonray.store.progress import last_step, past_training

log = logging.getLogger(__name__)

TIMED_STEPS = 5  # the latest, by which the next ones' time is judged


@dataclass(frozen=True)
class Recipe:
    """What a method does in each step."""

    role: str  # the one that learns
    policies: Mapping[str, Policy]  # of all that take part
    program: Program
    build: Builder
    help: Program | None  # follows `program`, in a step that leaves a task unsolved


@dataclass(frozen=True)
class Reinforced:
    state: RoleState
    stages: list[Stage]  # one for each kind, which sums up the steps
    steps: list[StepSummary]
    collapse: str | None


class Reinforcing:
    def __init__(self, run: Run, number: int, series: Series, recipe: Recipe, state: RoleState) -> None:
        self._run = run
        self._number = number
        self._series = series
        self._recipe = recipe
        self._state = state
        self._first = series.steps + 1
        self._begun = last_step(run.store, number, series.name)
        self._has_ended = past_training(run.store, number)  # it was scored, so its steps are fixed
        self._lag = 0
        self._min_chunks = 1
        self._first_policy = state.policy
        self._versions = {series.steps: state.policy}  # after each of the last few steps
        self._sampling: dict[int, asyncio.Task[Sampled]] = {}  # by step
        self._drawn = series.steps
        self._stages: list[Stage] = []
        self._seconds: list[float] = []  # of each step

    async def play(self, planned_last: int, seconds: float | None) -> Reinforced:
        """Take the steps up to `planned_last`, or as many as fit in `seconds`, or until the policy collapses."""
        run = self._run
        series = self._series
        if self._has_ended:
            planned_last = self._begun or planned_last
        else:
            plan = await run.backend.go_online()
            self._lag = series.shape.ahead if plan.overlaps else 0
            # A chunk for each replica. More would only be more files.
            self._min_chunks = max(pool.max_replicas for pool in plan.all_pools)

        steps: list[StepSummary] = []
        collapse = None
        last = max(planned_last, self._begun)
        try:
            with run.display.bar(f"round {self._number} {series.name}", last - series.steps, 0, "steps") as bar:
                while series.steps < last and not collapse:
                    last = self._last_in_time(planned_last, seconds)
                    step, collapse = await self._step(series.steps + 1, last)
                    steps.append(step)
                    bar.update(len(steps), str(step), last - self._first + 1)
            await asyncio.gather(*self._sampling.values())  # what ran ahead of a collapse
        finally:
            for task in self._sampling.values():
                task.cancel()
            await asyncio.gather(*self._sampling.values(), return_exceptions=True)
        await self._drop_versions_before(series.steps)
        return Reinforced(replace(self._state, series=series), summed(self._stages), steps, collapse)

    def _last_in_time(self, planned_last: int, seconds: float | None) -> int:
        """The round's last step, as far as can be told now. Steps that have begun are always finished."""
        committed = max(self._begun, self._drawn, self._series.steps + 1)
        if seconds is None or self._has_ended:
            return max(committed, planned_last)
        left = seconds - sum(self._seconds)
        if left > 0 and len(self._seconds) < 2:  # the first step also waits for the trainer to start
            return max(committed, planned_last)
        affordable = int(left / statistics.median_low(self._seconds[-TIMED_STEPS:])) if left > 0 else 0
        return max(committed, min(planned_last, self._series.steps + affordable))

    async def _step(self, number: int, last: int) -> tuple[StepSummary, str | None]:
        series = self._series
        for upcoming in range(self._drawn + 1, min(number + self._lag, last) + 1):
            version = self._versions[max(self._first, upcoming - self._lag) - 1]
            self._sampling[upcoming] = asyncio.create_task(self._sample(upcoming, series.draw(upcoming), version))
            self._drawn = upcoming
        began = time.monotonic()
        sampled = await self._sampling.pop(number)
        waited = time.monotonic() - began if self._lag else None
        series.sampled(number, sampled)

        collapse = series.watch.add(number, sampled.attempts.tally, sampled.draw.passed_over)
        trained = None
        if sampled.selected.tally.examples and not collapse:
            trained = await self._update(number, sampled.selected, ends_round=number == last, waited=waited)
        self._versions[number] = self._state.policy
        await self._drop_versions_before(number - series.shape.ahead)

        stages = [*_as_waited_for(sampled.stages, trained), trained] if trained else sampled.stages
        self._stages += stages
        self._seconds.append(sum(stage.tally.seconds for stage in stages))
        training = trained.training if trained else None
        step = summarise_step(number, sampled.attempts.tally, sampled.selected.tally, training)
        if not self._has_ended and number >= self._begun - series.shape.ahead:  # earlier ones were tracked before
            log.info("%s: %s", sampled.attempts.name, step)
            for figure, value in step.figures.items():
                self._run.track("rl", figure, value, number)
        return step, collapse

    async def _sample(self, number: int, draw: Draw, version: Policy) -> Sampled:
        run = self._run
        recipe = self._recipe
        inputs = StageInputs(
            draw.tasks,
            {**recipe.policies, recipe.role: version},
            self._series.shape.sampling,
            min_chunks=self._min_chunks,
            spare_errors=draw.spare_errors,
        )
        attempts = await explore(run, self._stage("explore", "", number), recipe.program, inputs)
        helped = None
        if recipe.help and attempts.tally.solved < attempts.tally.tasks:
            stage = self._stage("explore", "help-", number).model_copy(update={"assisted": True})
            helped = await explore(run, stage, recipe.help, replace(inputs, over=[attempts], solved_in=draw.solved_in))
        inputs = replace(inputs, policies={recipe.role: version}, over=[attempts, helped] if helped else [attempts])
        selected = await select(run, self._stage("select", "select-", number), recipe.build, inputs)
        return Sampled(draw, attempts, helped, selected)

    async def _update(self, number: int, selected: Stage, ends_round: bool, waited: float | None) -> Stage:
        run = self._run
        series = self._series
        settings = run.job.train.model_copy(update={"full": False})  # engines swap adapters, and not whole models
        objective = series.objective(selected.tally)
        record = {"learning_rates": objective.learning_rates, "waited": waited}
        stage = self._stage("train", "train-", number).model_copy(update=record)
        suffix = f"-{series.name}-{number:04d}"
        request = series.place(
            train_request(run, stage, selected.files, series.start, settings, objective, suffix), ends_round
        )
        trained = await train(run, stage, request, self._state.steps, is_past=self._has_ended)
        assert trained.training
        self._state = self._state.after(trained)
        # If the user has deleted the checkpoint, the learner needs every step to find its way back.
        saved = trained.training.saved and run.store.exists(request.checkpoint)
        series.trained(request, trained.learning_rates, saved)
        return trained

    async def _drop_versions_before(self, number: int) -> None:
        """No step will sample with them any more. The one that the round began with has its score, and stays."""
        for step in [step for step in self._versions if step < number]:
            version = self._versions.pop(step)
            is_used = version == self._first_policy or version in self._versions.values()
            if not (is_used or self._has_ended):
                assert version.adapter
                await self._run.backend.drop(version.adapter)
                self._run.store.delete(version.adapter)

    def _stage(self, kind: Literal["explore", "select", "train"], prefix: str, number: int) -> Stage:
        series = prefix + self._series.name
        role = None if kind == "explore" else self._recipe.role
        job = self._run.job
        rounds = 1 if self._series.name == job.follow_up else job.rounds
        progress = (number - 1, rounds * self._series.shape.steps)
        name = f"{series}-{number:04d}"
        return Stage(round=self._number, name=name, kind=kind, role=role, series=series, progress=progress)


def _as_waited_for(stages: list[Stage], trained: Stage) -> list[Stage]:
    """Stages that ran ahead, with only the time that they added to the round."""
    seconds = sum(stage.tally.seconds for stage in stages)
    if trained.waited is None or trained.waited >= seconds:
        return stages
    share = trained.waited / seconds
    tallies = [stage.tally.model_copy(update={"seconds": share * stage.tally.seconds}) for stage in stages]
    return [stage.model_copy(update={"tally": tally}) for stage, tally in zip(stages, tallies, strict=True)]
