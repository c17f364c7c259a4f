"""The round loop."""

import asyncio
import json

from reasonray.deadline import tasks_in_time
from reasonray.evaluation.breakdown import break_down
from reasonray.evaluation.summary import RoundSummary, Score, Summary, score, summarise
from reasonray.methods.rest import attempt
from reasonray.methods.warm_start import warm_start
from reasonray.records import GENERATOR, Task
from reasonray.stages import DurableRound, Run
from reasonray.store.identity import SUMMARY_FILE


async def run_rounds(run: Run) -> Summary:
    prepared, job, summary = run.prepared, run.prepared.job, Summary()
    recorded = len(json.loads(run.store.read(SUMMARY_FILE))["rounds"]) if run.store.exists(SUMMARY_FILE) else 0
    for number in range(job.rounds + 1):
        if number == 0:
            own = job.warm_start.model_dump(exclude={"tasks"}, exclude_none=True) if job.warm_start else {}
            r = DurableRound(run, 0, prepared.tasks.warm_start, job.train.model_copy(update=own))
            if job.warm_start:
                await warm_start(r)
                run.origins, run.selected = dict(run.policies), {}  # it lives on in the weights alone
        else:
            if not (tasks := tasks_in_time(run, summary)):
                run.display.note(f"Stopping after round {number - 1}: another would not end within max_hours.")
                summary.finished = True
                run.store.write(SUMMARY_FILE, summary.model_dump_json(indent=2).encode())
                break
            r = DurableRound(run, number, tasks, job.train)
            await prepared.method.round(r)

        summary.add(await _evaluate(run, r))
        for name, result in summary.rounds[-1].scores.items():
            run.track("accuracy", name, result.accuracy, number)
        stalled = job.patience is not None and number - summary.best_round >= job.patience
        summary.finished = stalled or number == job.rounds
        # A resumed run passes through the rounds that are done, and must not shorten their record.
        if len(summary.rounds) >= recorded:
            run.store.write(SUMMARY_FILE, summary.model_dump_json(indent=2).encode())
        run.display.round(summary.rounds[-1])
        if stalled and number < job.rounds:
            run.display.note(f"Stopping early: validation has not improved since round {summary.best_round}.")
            break
    return summary


async def _evaluate(run: Run, r: DurableRound) -> RoundSummary:
    sets, sampling = run.prepared.tasks, run.prepared.job.eval_sampling

    async def measure(name: str, tasks: list[Task]) -> Score:
        stage = await r.explore(name, attempt, roles=[GENERATOR], tasks=tasks, sampling=sampling)
        result = score(stage.tally)
        if column := run.prepared.breakdown:
            result.breakdown = await asyncio.to_thread(break_down, run.store, stage, tasks, column)
        return result

    return RoundSummary(
        round=r.number,
        validation=await measure("validation", sets.validation) if sets.validation else None,
        eval={name: await measure(name if name == "eval" else f"eval-{name}", t) for name, t in sets.eval.items()},
        examples=sum(stage.tally.examples for stage in r.stages if stage.kind == "select"),
        policies=dict(run.policies),
        stages=[summarise(stage) for stage in r.stages],
    )
