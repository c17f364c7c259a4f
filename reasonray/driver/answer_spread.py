"""Watching a run whose training tasks have no answers, where one answer to every task would win every vote."""

import asyncio
import random
from collections.abc import Mapping

from reasonray.config.task_sources import TRAIN_KEY
from reasonray.core.records import Policy, derive_seed
from reasonray.driver.chunks import StageInputs
from reasonray.driver.exploring import explore
from reasonray.driver.run import Run
from reasonray.evaluation.collapse import CommonestAnswer
from reasonray.store.manifests import Stage
from reasonray.store.tables import read_stage

SPREAD_STAGE = "spread"
SPREAD_TASKS = 32


async def answer_spread(run: Run, number: int, policies: Mapping[str, Policy]) -> tuple[Stage, CommonestAnswer | None]:
    """Has the policies answer some unlabelled training tasks once each, and finds their commonest answer."""
    method = run.prepared.method
    unlabelled = [task for task in run.prepared.tasks.train if task.unlabelled]
    rng = random.Random(derive_seed(run.job.seed, SPREAD_STAGE))
    tasks = rng.sample(unlabelled, min(SPREAD_TASKS, len(unlabelled)))
    greedy = run.job.eval_sampling.model_copy(update={"samples": 1, "temperature": 0})
    inputs = StageInputs(tasks, {role: policies[role] for role in method.eval_roles}, greedy)

    stage = Stage(round=number, name=SPREAD_STAGE, kind="explore", scores=TRAIN_KEY)
    stage = await explore(run, stage, method.eval_program, inputs)
    return stage, await asyncio.to_thread(CommonestAnswer.among, read_stage(run.store, stage))
