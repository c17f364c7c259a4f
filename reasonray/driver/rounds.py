"""The round loop."""

import json

from reasonray.core.records import GENERATOR
from reasonray.driver.deadline import tasks_in_time
from reasonray.driver.evaluating import evaluate
from reasonray.driver.stages import DurableRound, Run
from reasonray.evaluation.summary import Summary
from reasonray.methods.ppo import ppo_round
from reasonray.methods.rest import attempt
from reasonray.methods.warm_start import warm_start
from reasonray.store.identity import SUMMARY_FILE, begun_in


async def run_rounds(run: Run) -> Summary:
    prepared, job = run.prepared, run.prepared.job
    summary = Summary(
        format=begun_in(run.store),
        chosen_by="training" if prepared.tasks.validation_is_trained_on else "validation",
    )
    recorded = len(json.loads(run.store.read(SUMMARY_FILE))["rounds"]) if run.store.exists(SUMMARY_FILE) else 0

    async def finish(r: DurableRound, last: bool) -> bool:
        """Evaluates and records a round. Returns whether validation has stalled."""
        summary.add(await evaluate(run, r))
        for name, result in summary.rounds[-1].scores.items():
            run.track("accuracy", name, result.accuracy, r.number)
        stalled = job.patience is not None and r.number - summary.best_round >= job.patience
        stalled = stalled and r.number >= getattr(prepared.method, "min_rounds", 0)
        summary.finished = last or (stalled and not job.ppo)
        # A resumed run passes through the rounds that are done, and must not shorten their record.
        if len(summary.rounds) >= recorded:
            run.store.write(SUMMARY_FILE, summary.model_dump_json(indent=2).encode())
        run.display.round(summary.rounds[-1], summary)
        return stalled

    if job.warm_start and summary.format > 1:  # a run of format 1 began without this measure
        summary.base = await evaluate(run, DurableRound(run, 0, [], job.train), before_warm_start=True)
        run.display.round(summary.base, summary)
    await finish(await _round_zero(run), last=not job.last_round)
    for number in range(1, job.rounds + 1):
        if not (tasks := tasks_in_time(run, summary)):
            run.display.note(f"Stopping after round {number - 1}: another would not end within max_hours.")
            summary.finished = True
            run.store.write(SUMMARY_FILE, summary.model_dump_json(indent=2).encode())
            return summary
        await prepared.method.round(r := DurableRound(run, number, tasks, job.train))
        if await finish(r, last=number == job.last_round) and number < job.rounds:
            run.display.note(f"Stopping early: validation has not improved since round {summary.best_round}.")
            break
    if job.ppo:
        run.policies = dict(summary.latest_best.policies)
        r = DurableRound(run, len(summary.rounds), prepared.tasks.train, job.train)
        if own := getattr(prepared.method, "ppo_round", None):
            await own(r)
        else:
            await ppo_round(r, getattr(prepared.method, "eval_program", attempt))
        await finish(r, last=True)
    return summary


async def _round_zero(run: Run) -> DurableRound:
    prepared, job = run.prepared, run.prepared.job
    own = job.warm_start.model_dump(exclude={"tasks"}, exclude_none=True) if job.warm_start else {}
    r = DurableRound(run, 0, prepared.tasks.warm_start, job.train.model_copy(update=own))
    if job.warm_start:
        await warm_start(r)
        for role in getattr(prepared.method, "warm_roles", ()):
            if prepared.models[role] is prepared.models[GENERATOR] and not job.first_adapter(role):
                run.policies[role] = run.policies[GENERATOR]
        run.origins, run.selected = dict(run.policies), {}  # it lives on in the weights alone
    return r
