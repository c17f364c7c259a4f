"""The round loop."""

import json

from reasonray.deadline import tasks_in_time
from reasonray.evaluating import evaluate
from reasonray.evaluation.summary import Summary
from reasonray.methods.warm_start import warm_start
from reasonray.records import GENERATOR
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
                for role in getattr(prepared.method, "warm_roles", ()):
                    if prepared.models[role] is prepared.models[GENERATOR]:
                        run.policies[role] = run.policies[GENERATOR]
                run.origins, run.selected = dict(run.policies), {}  # it lives on in the weights alone
        else:
            if not (tasks := tasks_in_time(run, summary)):
                run.display.note(f"Stopping after round {number - 1}: another would not end within max_hours.")
                summary.finished = True
                run.store.write(SUMMARY_FILE, summary.model_dump_json(indent=2).encode())
                break
            r = DurableRound(run, number, tasks, job.train)
            await prepared.method.round(r)

        summary.add(await evaluate(run, r))
        for name, result in summary.rounds[-1].scores.items():
            run.track("accuracy", name, result.accuracy, number)
        stalled = job.patience is not None and number - summary.best_round >= job.patience
        stalled = stalled and number >= getattr(prepared.method, "min_rounds", 0)
        summary.finished = stalled or number == job.rounds
        # A resumed run passes through the rounds that are done, and must not shorten their record.
        if len(summary.rounds) >= recorded:
            run.store.write(SUMMARY_FILE, summary.model_dump_json(indent=2).encode())
        run.display.round(summary.rounds[-1])
        if stalled and number < job.rounds:
            run.display.note(f"Stopping early: validation has not improved since round {summary.best_round}.")
            break
    return summary
