"""Scoring policies on a job's validation and eval sets. It depends on no round, so it can run beside one."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from reasonray.core.concurrency import together
from reasonray.core.records import TEACHER, VALIDATION_KEY, Policy, Task, eval_key, eval_stage
from reasonray.driver.answer_spread import answer_spread
from reasonray.driver.chunks import StageInputs
from reasonray.driver.exploring import explore
from reasonray.driver.judge_trials import try_judges
from reasonray.driver.prepare import Prepared
from reasonray.driver.run import Run
from reasonray.evaluation.breakdown import break_down
from reasonray.evaluation.fields import accuracy_by_field
from reasonray.evaluation.measuring import answer_and_measure
from reasonray.evaluation.summary import (
    VALIDATION,
    RoundSummary,
    Score,
    StageSummary,
    measures,
    score,
    scoring_stage,
    summarise,
)
from reasonray.methods.teaching import answer_as_teacher
from reasonray.methods.verify import procedures
from reasonray.store.manifests import Stage


async def evaluate(
    run: Run,
    number: int,
    policies: Mapping[str, Policy],
    made_by: Sequence[Stage] = (),
    *,
    before_warm_start: bool = False,
) -> RoundSummary:
    """The summary of a round that ended with these policies. `made_by` are its earlier stages."""
    sets = run.prepared.tasks
    is_first = number == 0 and (before_warm_start or not run.job.warm_start)
    trials = await try_judges(run) if is_first else []
    scorer = _Scorer(run, number, policies, before_warm_start)
    extra_ways = [] if before_warm_start else run.job.evaluation.procedures
    scoring = [partial(scorer.score, VALIDATION, VALIDATION_KEY, sets.validation)] if sets.validation else []
    for name, tasks in sets.eval.items():
        scoring.append(partial(scorer.score, eval_stage(name), eval_key(name), tasks, extra_ways))
    scored = await together(each() for each in scoring) if run.may_overlap else [await each() for each in scoring]
    stages = [*trials, *made_by, *(stage for each in scored for stage in each.stages)]
    scores = [each.score for each in scored]
    validation = scores.pop(0) if sets.validation else None

    commonest_answer = None
    if number and any(task.unlabelled for task in sets.train):
        spread, commonest_answer = await answer_spread(run, number, policies)
        stages.append(spread)
    return RoundSummary(
        round=number,
        validation=validation,
        eval=dict(zip(sets.eval, scores, strict=True)),
        commonest_answer=commonest_answer,
        examples=sum(stage.tally.examples for stage in made_by if stage.kind == "select"),
        policies=dict(policies),
        stages=[summarise(stage) for stage in stages],
        before_warm_start=before_warm_start,
    )


async def score_teacher(run: Run) -> list[StageSummary]:
    """It is frozen, so once will do."""
    prepared = run.prepared
    if not (prepared.method.scores_teacher and run.job.rounds):
        return []
    stages = []
    for name, key, tasks in teacher_sets(prepared):
        stage = Stage(round=0, name=f"{name}.{TEACHER}", kind="explore", scores=key, role=TEACHER)
        inputs = StageInputs(tasks, {TEACHER: prepared.policies[TEACHER]}, run.job.eval_sampling)
        stages.append(summarise(await explore(run, stage, answer_as_teacher, inputs)))
    return stages


def teacher_sets(prepared: Prepared) -> list[tuple[str, str, list[Task]]]:
    """The eval sets, or else any held-out validation tasks. Each has its stage's name and its key in the job."""
    sets = prepared.tasks
    if sets.eval or sets.validation_is_trained_on or not sets.validation:
        return [(eval_stage(name), eval_key(name), tasks) for name, tasks in sets.eval.items()]
    return [(VALIDATION, VALIDATION_KEY, sets.validation)]


class _Scored(NamedTuple):
    score: Score
    stages: list[Stage]


class _Scorer:
    def __init__(self, run: Run, number: int, policies: Mapping[str, Policy], before_warm_start: bool) -> None:
        self._run = run
        self._number = number
        self._policies = policies
        self._before_warm_start = before_warm_start

    async def score(self, name: str, key: str, tasks: list[Task], extra_ways: Sequence[str] = ()) -> _Scored:
        """`name` is the stage's, `key` is where the job has the set, and `extra_ways` name procedures."""
        run = self._run
        prepared = run.prepared
        stage = Stage(
            round=self._number,
            name=scoring_stage(name, self._before_warm_start),
            kind="explore",
            scores=key,
            before_warm_start=self._before_warm_start,
        )
        envs = list(prepared.envs.playing(tasks).values())
        votes = all(env.gives_answers for env in envs)
        program = partial(answer_and_measure, prepared.method.eval_program, votes)
        answered = await explore(run, stage, program, self._inputs(tasks, prepared.method.eval_roles))
        stages = [answered]

        result = score(answered.tally)
        too_long = prepared.tasks.too_long.get(key, set())
        result.too_long = sum(task.id in too_long for task in tasks)
        for source, own in result.sources.items():
            own.too_long = sum(task.id in too_long for task in tasks if task.source_name == source)
        column = envs[0].breakdown
        if column and all(env.breakdown == column for env in envs):
            result.breakdown = await asyncio.to_thread(break_down, run.store, answered, tasks, column)
        result.fields = await asyncio.to_thread(accuracy_by_field, run.store, answered, tasks, prepared.envs)
        for way in dict.fromkeys(extra_ways):
            procedure = procedures(prepared.method)[way]
            inputs = self._inputs(tasks, procedure.roles, over=[answered])
            played = await explore(run, stage.model_copy(update={"name": f"{name}.{way}"}), procedure.program, inputs)
            stages.append(played)
            result.measures |= measures(played.tally)
        return _Scored(result, stages)

    def _inputs(self, tasks: list[Task], roles: Sequence[str], over: Sequence[Stage] = ()) -> StageInputs:
        policies = {role: self._policies[role] for role in roles}
        return StageInputs(tasks, policies, self._run.job.eval_sampling, over)
