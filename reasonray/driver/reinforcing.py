"""The steps of PPO. Each is an explore, a select and a train stage, so it resumes as any other stage does."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from reasonray.core.errors import UserError
from reasonray.core.records import Policy
from reasonray.core.tally import Tally
from reasonray.driver.chunks import StageInputs
from reasonray.driver.exploring import explore
from reasonray.driver.roles import RoleState
from reasonray.driver.run import Run
from reasonray.driver.selecting import select
from reasonray.driver.training import train, train_request
from reasonray.methods.base import Builder, Program
from reasonray.store.manifests import Stage
from reasonray.training.requests import PpoStep, TrainRequest

log = logging.getLogger(__name__)

# One answer for each task, drawn from the policy's own distribution.
ON_POLICY = {"samples": 1, "temperature": 1.0, "top_p": 1.0, "top_k": None, "enough": None}
SERIES = {"explore": "ppo", "select": "select-ppo", "train": "train-ppo"}  # by the kind of stage


async def reinforce(
    run: Run, number: int, role: str, state: RoleState, policies: Mapping[str, Policy], program: Program, build: Builder
) -> tuple[RoleState, list[Stage]]:
    """Train a role from its `state`, with the other roles on their `policies`.

    Returns its new state, and one stage for each series, which sums up that series' steps.
    """
    ppo = run.job.ppo
    if ppo is None:
        raise UserError("ppo: this method needs it; `ppo: {}` takes the defaults")
    sampling = run.job.sampling.model_copy(update=ON_POLICY)
    settings = run.job.train.model_copy(update={"full": False})
    start = state.policy
    stages: list[Stage] = []
    previous: TrainRequest | None = None
    with run.display.bar(f"round {number} ppo", ppo.steps, 0, "steps") as bar:
        for step in range(1, ppo.steps + 1):
            tasks = run.prepared.window(step, ppo.tasks_per_step, "ppo")
            inputs = StageInputs(tasks, {**policies, role: state.policy}, sampling)
            played = await explore(run, _step("explore", number, step), program, inputs)
            inputs = StageInputs(tasks, {role: state.policy}, run.job.sampling, over=[played])
            selected = await select(run, _step("select", number, step, role), build, inputs)
            stages += [played, selected]
            reward = played.tally.reward / max(1, played.tally.episodes)
            bar.update(step, f"reward {reward:.3f}")
            log.info("%s: mean reward %.4f", played.name, reward)
            if not selected.tally.examples:
                continue

            stage = _step("train", number, step, role)
            objective = PpoStep(ppo, previous.checkpoint if previous else None)
            request = train_request(run, stage, [selected], start, settings, objective, suffix=f"-{played.name}")
            stages.append(await train(run, stage, request, state.steps))
            state = state.after(stages[-1])
            if previous:
                run.store.delete(previous.checkpoint)
                run.store.delete(previous.output)
            previous = request
    if previous:
        run.store.delete(previous.checkpoint)
    by_series = [[stage for stage in stages if stage.series == series] for series in SERIES.values()]
    return state, [_summed(steps) for steps in by_series if steps]


def _step(kind: Literal["explore", "select", "train"], number: int, step: int, role: str | None = None) -> Stage:
    return Stage(round=number, name=f"{SERIES[kind]}-{step:04d}", kind=kind, role=role, series=SERIES[kind])


def _summed(steps: list[Stage]) -> Stage:
    last = steps[-1]
    tally = sum((step.tally for step in steps), Tally())
    tally.seconds = sum(step.tally.seconds for step in steps)  # they ran one after another
    losses = [loss for step in steps if step.training for loss in step.training.losses]
    training = replace(last.training, losses=losses) if last.training else None
    return last.model_copy(update={"name": last.reported_name, "chunks": 0, "tally": tally, "training": training})
