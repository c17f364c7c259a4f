"""The `Round` that a method is given: it turns the method's calls into durable stages."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import replace
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from reasonray.config.training import SeriesName, Train
from reasonray.core.errors import UserError, suggest
from reasonray.core.records import GENERATOR, VERIFIER, Outcome, Policy, Task, derive_seed
from reasonray.core.tally import Tally
from reasonray.driver.chunks import StageInputs
from reasonray.driver.exploring import explore
from reasonray.driver.reinforcing import Recipe, Reinforcing
from reasonray.driver.replay import example_files
from reasonray.driver.roles import RoleState
from reasonray.driver.run import Run
from reasonray.driver.selecting import select
from reasonray.driver.series import Series
from reasonray.driver.training import train, train_request
from reasonray.evaluation.steps import StepSummary
from reasonray.methods.base import Builder, Program
from reasonray.methods.verify import verify_all, vetted
from reasonray.store.manifests import Stage
from reasonray.store.progress import past_training
from reasonray.training.requests import supervised_objective

P = ParamSpec("P")
T = TypeVar("T")


def _awaited(
    call: Callable[Concatenate["MethodRound", P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["MethodRound", P], Coroutine[Any, Any, T]]:
    """Remembers each call, since one that a method forgets to await would silently do nothing."""

    @wraps(call)
    def remembered(self: "MethodRound", /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
        coroutine = call(self, *args, **kwargs)
        self.calls.append((call.__name__, coroutine))
        return coroutine

    return remembered


class MethodRound:
    """Begins from the roles' `states`, and keeps its own copy of them, which its training moves on."""

    def __init__(
        self,
        run: Run,
        number: int,
        tasks: list[Task],
        states: Mapping[str, RoleState],
        settings: Train | None = None,
        seconds: float | None = None,
        spare_errors: float = 0,
        trains_after: asyncio.Event | None = None,
    ) -> None:
        """`settings` take the place of the job's `train`. A series takes only the steps that fit in `seconds`.

        A stage may have `spare_errors` beyond `limits.max_error_share`. Until `trains_after` is set, the engines are
        also scoring the round before, and training would take their GPUs or cores.
        """
        self.number = number
        self.states = dict(states)
        self.stages: list[Stage] = []  # those that are sealed, in order
        self.steps: list[StepSummary] = []  # of its series, if it has one
        self.collapse: str | None = None  # what ended that series early
        self.has_steps_left = False
        self.calls: list[tuple[str, Coroutine[Any, Any, Any]]] = []  # of `Round`'s methods, by name
        self._run = run
        self._tasks = tasks
        self._settings = settings or run.job.train
        self._seconds = seconds
        self._spare_errors = spare_errors
        self._trains_after = trains_after

    async def play(self, program: Callable[["MethodRound"], Awaitable[None]]) -> None:
        """Run a method's `round` or `ppo_round` on this round."""
        running = program(self)
        if inspect.isawaitable(running):
            await running
        for name, call in self.calls:
            if inspect.getcoroutinestate(call) != inspect.CORO_CLOSED:
                call.close()
                raise UserError(
                    f"method: round {self.number} calls `r.{name}` and does not wait for it; "
                    f"write `await r.{name}(...)` in an `async def`"
                )

    @_awaited
    async def explore(
        self,
        name: str,
        program: Program,
        *,
        over: Sequence[Stage] = (),
        roles: Sequence[str] | None = None,
        assisted: bool = False,
        recalls: bool = False,
    ) -> Stage:
        _check_stages(over, "`over` is a list of what `await r.explore` returned, as in over=[tries]")
        stage = Stage(round=self.number, name=name, kind="explore", assisted=assisted)
        inputs = self._inputs(self._run.prepared.method.roles if roles is None else roles, over)
        stage = await explore(
            self._run, stage, program, replace(inputs, recalls=recalls, spare_errors=self._spare_errors)
        )
        self.stages.append(stage)
        return stage

    @_awaited
    async def train(self, role: str, build: Builder, *stages: Stage) -> None:
        run = self._run
        if run.job.role(role).endpoint:
            raise UserError(f"roles.{role}.endpoint: the method trains this role, and an endpoint cannot be trained")
        selected = await self.select(role, build, *stages)
        await self._wait_to_train()
        state = self.states[role]
        self.states[role] = state = replace(state, examples=(*state.examples, selected))
        if not selected.tally.examples:
            run.display.note(_nothing_accepted(role, self.number, sum((stage.tally for stage in stages), Tally())))
            return

        settings = self._settings
        files = example_files(settings, state.examples, derive_seed(run.job.seed, self.number, role, "replay"))
        start = state.origin if settings.start == "fresh" else state.policy
        stage = Stage(round=self.number, name=f"train-{role}", kind="train", role=role)
        request = train_request(run, stage, files, start, settings, supervised_objective(run.job, role, self.number))
        trained = await train(run, stage, request, state.steps, is_past=past_training(run.store, self.number))
        run.store.delete(request.checkpoint)
        self.stages.append(trained)
        self.states[role] = state.after(trained)

    @_awaited
    async def reinforce(
        self,
        role: str,
        program: Program,
        build: Builder,
        others: Sequence[str] = (),
        *,
        series: SeriesName = "ppo",
        help: Program | None = None,
    ) -> None:
        run = self._run
        await self._wait_to_train()
        wants_help = run.job.grpo and run.job.grpo.help
        recipe = Recipe(role, self._policies([role, *others]), program, build, help if wants_help else None)
        state = self.states[role]
        ongoing = state.series
        if ongoing is None or ongoing.name != series:
            ongoing = Series(run.prepared, series, role, self.number, state.policy)
        follows_method = series == run.job.follow_up
        last = ongoing.shape.steps + (0 if follows_method else ongoing.steps)

        reinforced = await Reinforcing(run, self.number, ongoing, recipe, state).play(last, self._seconds)
        self.states[role] = reinforced.state
        self.stages += reinforced.stages
        self.steps += reinforced.steps
        self.collapse = reinforced.collapse
        self.has_steps_left = follows_method and ongoing.steps < last

    @_awaited
    async def select(self, role: str, build: Builder, *sources: Stage) -> Stage:
        """The first half of `train`: the role's examples of this round, and a note to the user if some were lost."""
        _check_stages(
            sources, "`r.train` takes what `await r.explore` returned, as in r.train(role, build, tries, retries)"
        )
        run = self._run
        if run.job.select.verified and role == GENERATOR and self.number:
            sources += (await self.explore("verify", verify_all, over=sources, roles=[VERIFIER]),)
            build = partial(vetted, build)
        stage = Stage(round=self.number, name=f"select-{role}", kind="select", role=role)
        selected = await select(run, stage, build, self._inputs([role], sources))
        self.stages.append(selected)

        kept = selected.tally.examples
        played = sum((source.tally for source in sources), Tally())
        run.track("acceptance", role, kept / (played.episodes or kept or 1), self.number)
        if selected.tally.overlong:
            run.display.note(f"Dropped {selected.tally.overlong} examples that are too long to train on.")
        return selected

    async def _wait_to_train(self) -> None:
        if self._trains_after:
            await self._trains_after.wait()

    def _inputs(self, roles: Sequence[str], over: Sequence[Stage]) -> StageInputs:
        explored = [stage for stage in self.stages if stage.kind == "explore"]
        return StageInputs(self._tasks, self._policies(roles), self._run.job.sampling, over, beside=explored)

    def _policies(self, roles: Sequence[str]) -> dict[str, Policy]:
        for role in roles:
            if role not in self.states:
                raise UserError(f"method: '{role}' is not among its `roles`; {suggest(role, self.states)}")
        return {role: self.states[role].policy for role in roles}


def _check_stages(stages: Any, usage: str) -> None:
    if not (isinstance(stages, Sequence) and all(isinstance(stage, Stage) for stage in stages)):
        raise UserError(f"method: {usage}")


def _nothing_accepted(role: str, number: int, played: Tally) -> str:
    text = f"Round {number} accepted nothing for the {role}, which keeps its weights"
    counts = [f"{played.count(outcome)} {outcome}" for outcome in Outcome if played.count(outcome)]
    text += f": {', '.join(counts)}." if counts else "."
    if played.count(Outcome.TRUNCATED) > played.episodes / 2:
        text += " Raise sampling.max_tokens or engine.context."
    if played.failure:
        text += f" For example, {played.failure}"
    return text
