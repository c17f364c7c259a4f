"""`solve`: one question, answered as the target's method answers. Nobody knows its answer, so nothing is scored."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from reasonray.config.built_ins import BUILT_IN
from reasonray.core.errors import RunError, UserError, describe
from reasonray.core.records import Episode, Outcome, Task
from reasonray.driver.chunks import StageInputs
from reasonray.driver.exploring import explore
from reasonray.driver.prepare import prepare_for
from reasonray.driver.run import Run
from reasonray.driver.task_sets import TaskSets, env_name
from reasonray.envs.runtime.environments import Environments
from reasonray.envs.runtime.read import GIVE_COLUMNS, read_question
from reasonray.inference.target import Target
from reasonray.inference.untrained import as_its_run_would_be
from reasonray.inference.workspace import Workspace
from reasonray.methods.base import Procedure
from reasonray.methods.load import build_method
from reasonray.methods.verify import pick, procedures
from reasonray.store.manifests import Stage
from reasonray.store.tables import read_stage

QUESTION = "question"  # the name of the one task's set


@dataclass(frozen=True)
class Solution:
    chosen: Episode  # the generator's reply that the method or the procedure settles on
    steps: list[Episode]  # the others that led to it, of any role, in order

    @property
    def text(self) -> str:
        return self.chosen.text

    @property
    def cut_off(self) -> bool:
        return self.chosen.outcome == Outcome.TRUNCATED

    @property
    def answer(self) -> str | None:
        """The final answer in the environment's normal form, if it gives one."""
        return self.chosen.answer


def solve_question(
    target: Target, row: Mapping[str, Any], procedure_name: str | None, overrides: Sequence[str], address: str | None
) -> Solution:
    """`row` has the question, and whatever else the environment needs of a task."""
    workspace = Workspace()
    names = [procedure_name] if procedure_name else []
    job = target.job([workspace.override, "tasks.eval=null", f"evaluation.procedures={json.dumps(names)}", *overrides])
    target.approve(job)
    job = as_its_run_would_be(target, job, overrides)
    envs = Environments(job)
    env = envs.of(QUESTION)
    notes: list[str] = []
    task = read_question(env, row, notes.append, is_built_in=job.env.name in BUILT_IN["env"])
    task = replace(task, source=QUESTION, env=env_name(job.env))
    tasks = TaskSets(eval={QUESTION: [task]}, notes=notes)
    try:
        env.open(task)
    except UserError:
        raise
    except Exception as error:
        cause = notes[0] if notes else f"If it needs more of a task, {GIVE_COLUMNS}."
        raise UserError(f"env: opening the question raised {describe(error)}. {cause}") from error
    prepared = prepare_for(job, envs, build_method(job.method), tasks, target.weights)

    ways = [Procedure(prepared.method.eval_program, prepared.method.eval_roles)]
    if procedure_name:
        ways.append(procedures(prepared.method)[procedure_name])
        if ways[-1].needs_gold:
            raise UserError(f"--procedure: '{procedure_name}' needs the answer, so only `eval` can use it")
    with workspace.open(prepared, address) as session:
        solution = _solution(session.complete(_play(session.run, task, ways)))
        chosen = solution.chosen
        if chosen.outcome == Outcome.UNKNOWN and chosen.feedback and not chosen.answer and env.gives_answers:
            session.run.display.note(
                f"The environment failed to read a final answer. If it needs more, {GIVE_COLUMNS}."
            )
    return solution


async def _play(run: Run, task: Task, ways: Sequence[Procedure]) -> list[list[Episode]]:
    """The episodes of each way of answering. Each builds on those before it."""
    stages: list[Stage] = []
    for name, way in zip(("answer", "procedure"), ways, strict=False):
        policies = {role: run.prepared.policies[role] for role in way.roles}
        inputs = StageInputs([task], policies, run.job.eval_sampling, over=tuple(stages))
        stages.append(await explore(run, Stage(round=0, name=name, kind="explore"), way.program, inputs))
    return [list(read_stage(run.store, stage)) for stage in stages]


def _solution(stages: list[list[Episode]]) -> Solution:
    """The answer comes from the last stage that has any. A later one may hold only verdicts on them."""
    answers: list[Episode] = []
    for episodes in stages:
        answers = [episode for episode in episodes if episode.outcome != Outcome.UNGRADED] or answers
    replies = [episode for episode in answers if episode.turns]
    if not replies:
        raise RunError(f"there is no answer: {stages[0][0].feedback}")
    chosen = pick(replies, stages[-1])
    steps = [episode for episodes in stages for episode in episodes if episode.turns and episode is not chosen]
    return Solution(chosen, steps)
