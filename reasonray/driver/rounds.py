"""The round loop: score the start, and then explore, train and score again until the rounds or the patience run out."""

from dataclasses import replace

from reasonray.core.records import GENERATOR
from reasonray.driver.deadline import tasks_in_time
from reasonray.driver.evaluating import evaluate
from reasonray.driver.method_round import MethodRound
from reasonray.driver.roles import RoleState, policies_of, starting_from
from reasonray.driver.run import Run
from reasonray.evaluation.summary import Summary
from reasonray.methods.warm_start import warm_start
from reasonray.store.identity import begun_in
from reasonray.store.progress import SUMMARY_FILE, summarised_rounds


async def run_rounds(run: Run) -> Summary:
    """Run a job, or resume it: a stage that is sealed returns at once."""
    job = run.job
    method = run.prepared.method
    summary = Summary(
        format=begun_in(run.store),
        chosen_by="training" if run.prepared.tasks.validation_is_trained_on else "validation",
    )
    if job.warm_start and summary.format > 1:  # a run of format 1 began without this measure
        summary.base = await evaluate(run, 0, run.prepared.policies, before_warm_start=True)
        run.display.round(summary.base, summary)
    current = await _round_zero(run)
    await _end_round(run, summary, current, is_last=job.last_round == 0)

    for number in range(1, job.rounds + 1):
        tasks = tasks_in_time(run, summary)
        if not tasks:
            run.display.note(f"Stopping after round {number - 1}: another would not end within max_hours.")
            summary.finished = True
            write_summary(run, summary)
            return summary
        current = MethodRound(run, number, tasks, current.states)
        await current.play(method.round)
        await _end_round(run, summary, current, is_last=number == job.last_round)
        if _has_stalled(run, summary) and number < job.rounds:
            run.display.note(f"Stopping early: validation has not improved since round {summary.best_round}.")
            break

    if job.ppo:
        best = summary.latest_best.policies
        states = {role: replace(state, policy=best[role]) for role, state in current.states.items()}
        current = MethodRound(run, len(summary.rounds), run.prepared.tasks.train, states)
        await current.play(method.ppo_round)
        await _end_round(run, summary, current, is_last=True)
    return summary


def write_summary(run: Run, summary: Summary) -> None:
    # A resumed run passes through the rounds that are done, and must not shorten their record.
    if len(summary.rounds) >= summarised_rounds(run.store):
        run.store.write(SUMMARY_FILE, summary.model_dump_json(indent=2).encode())


async def _round_zero(run: Run) -> MethodRound:
    """It has no stages, unless the job has a warm start."""
    prepared = run.prepared
    job = run.job
    changes = job.warm_start.model_dump(exclude={"tasks"}, exclude_none=True) if job.warm_start else {}
    settings = job.train.model_copy(update=changes)
    zero = MethodRound(run, 0, prepared.tasks.warm_start, starting_from(prepared.policies), settings)
    if not job.warm_start:
        return zero

    await warm_start(zero)
    policies = policies_of(zero.states)
    for role in prepared.method.warm_roles:
        if prepared.models[role] is prepared.models[GENERATOR] and not job.first_adapter(role):
            policies[role] = policies[GENERATOR]
    # The warm start lives on in the weights alone: later rounds begin from them, and do not train on its examples.
    zero.states = {role: RoleState(policy, policy, steps=zero.states[role].steps) for role, policy in policies.items()}
    return zero


async def _end_round(run: Run, summary: Summary, ended: MethodRound, is_last: bool) -> None:
    """Score the round's policies, and record and show the result."""
    result = await evaluate(run, ended.number, policies_of(ended.states), ended.stages)
    summary.add(result)
    for name, score in result.scores.items():
        if score.has_accuracy:
            run.track("accuracy", name, score.accuracy, ended.number)
        if summary.graded:
            run.track("reward", name, score.reward, ended.number)
        for metric, mean in score.metrics.items():
            run.track("reward", f"{name}/{metric}", mean, ended.number)
    summary.finished = is_last or (_has_stalled(run, summary) and not run.job.ppo)
    write_summary(run, summary)
    run.display.round(result, summary)


def _has_stalled(run: Run, summary: Summary) -> bool:
    """Whether validation has not improved for `patience` rounds."""
    number = summary.rounds[-1].round
    if run.job.patience is None or number < run.prepared.method.min_rounds:
        return False
    return number - summary.best_round >= run.job.patience
