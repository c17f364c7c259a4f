"""The round loop: score the start, and then explore, train and score again until the rounds or the patience run out."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from reasonray.core.records import GENERATOR
from reasonray.driver.deadline import seconds_for_steps, tasks_in_time
from reasonray.driver.evaluating import evaluate, score_teacher
from reasonray.driver.method_round import MethodRound
from reasonray.driver.roles import RoleState, policies_of, starting_from
from reasonray.driver.run import Run
from reasonray.driver.warm_pairs import train_on_pairs
from reasonray.evaluation.sides import side_by_side
from reasonray.evaluation.summary import RoundSummary, Summary
from reasonray.methods.grpo import group_rl
from reasonray.methods.warm_start import warm_start
from reasonray.store.identity import begun_in
from reasonray.store.progress import SUMMARY_FILE, has_begun, summarised_rounds

HEAD_START_SECONDS = 0.01  # in which a score queues its chunks, so that they are served first


async def run_rounds(run: Run) -> Summary:
    """Run a job, or resume it: a stage that is sealed returns at once."""
    job = run.job
    summary = Summary(
        format=begun_in(run.store),
        chosen_by="training" if run.prepared.tasks.validation_is_trained_on else "validation",
    )
    if job.warm_start and summary.format > 1:  # a run of format 1 began without this measure
        summary.base = await evaluate(run, 0, run.prepared.policies, before_warm_start=True)
        run.display.round(summary.base, summary)

    current = await _round_zero(run)
    while following := await _score_and_go_on(run, summary, current):
        current = following
    if not summary.finished:
        best = summary.latest_best.policies
        states = {role: replace(state, policy=best[role], series=None) for role, state in current.states.items()}
        await _follow_up(run, summary, states)
    return summary


async def _score_and_go_on(run: Run, summary: Summary, ended: MethodRound) -> MethodRound | None:
    """Score a round, and play the method's next one, if there is to be one."""
    job = run.job
    if _can_share_engines(run, ended) and _goes_on_whatever_the_score(run, summary, ended):
        return await _play_beside_scoring(run, summary, ended)

    await _end_round(run, summary, ended, is_last=ended.number == job.last_round)
    if summary.collapse or ended.number == job.rounds:
        return None
    if _has_stalled(run, summary, ended.number):
        run.display.note(f"Stopping early: validation has not improved since round {summary.best_round}.")
        return None
    following = _next_round(run, summary, ended.states, of_series=job.is_grpo)
    if following:
        await following.play(run.prepared.method.round)
    return following


def _can_share_engines(run: Run, ended: MethodRound) -> bool:
    """A series samples under a plan of its own, and a score's later stages would queue behind a whole round's."""
    has_later_stages = run.job.evaluation.procedures or (ended.number == 0 and run.prepared.method.scores_teacher)
    return run.may_overlap and not (run.job.is_grpo or has_later_stages)


def _goes_on_whatever_the_score(run: Run, summary: Summary, ended: MethodRound) -> bool:
    job = run.job
    if ended.number == job.rounds or ended.collapse or job.max_hours is not None:
        return False
    if ended.number == 0:
        return not run.prepared.envs.judges  # they must pass their trials before they mark training tasks
    may_collapse = any(task.unlabelled for task in run.prepared.tasks.train)
    return not (may_collapse or _has_stalled(run, summary, ended.number))


async def _play_beside_scoring(run: Run, summary: Summary, ended: MethodRound) -> MethodRound:
    """The next round samples while this one is scored, since an evaluation alone leaves most of a batch empty."""
    number = ended.number + 1
    scored = asyncio.Event()
    following = MethodRound(run, number, tasks_in_time(run, summary, number), ended.states, trains_after=scored)

    async def play_behind_the_score() -> None:
        await asyncio.sleep(HEAD_START_SECONDS)
        await following.play(run.prepared.method.round)

    playing = asyncio.create_task(play_behind_the_score())
    try:
        await _end_round(run, summary, ended, is_last=False)  # also if the next round fails meanwhile
        scored.set()
        await playing
    finally:
        playing.cancel()
        await asyncio.gather(playing, return_exceptions=True)
    return following


async def _follow_up(run: Run, summary: Summary, states: Mapping[str, RoleState]) -> None:
    """One round of PPO or group RL after the method's own, and one more each time that a resume raises its steps."""
    method = run.prepared.method
    program = method.ppo_round if run.job.follow_up == "ppo" else partial(group_rl, method)
    while current := _next_round(run, summary, states, of_series=True):
        await current.play(program)
        is_last = not (current.has_steps_left or has_begun(run.store, current.number + 1))
        await _end_round(run, summary, current, is_last)
        if is_last or summary.collapse:
            return
        states = current.states


def _next_round(run: Run, summary: Summary, states: Mapping[str, RoleState], of_series: bool) -> MethodRound | None:
    """None, and the run has finished, if `max_hours` leaves no time for another."""
    number = len(summary.rounds)
    if of_series:
        seconds = seconds_for_steps(run, summary)
        if has_begun(run.store, number) or seconds is None or seconds > _step_seconds(summary.rounds[-1]):
            return MethodRound(run, number, run.prepared.tasks.train, states, seconds=seconds)
    elif tasks := tasks_in_time(run, summary, number):
        return MethodRound(run, number, tasks, states)
    run.display.note(f"Stopping after round {number - 1}: another would not end within max_hours.")
    summary.finished = True
    write_summary(run, summary)
    return None


def _step_seconds(result: RoundSummary) -> float:
    """The mean of a round's steps, or 0 if it had none."""
    seconds = sum(stage.seconds for stage in result.stages if not stage.evaluates)
    return seconds / len(result.steps) if result.steps else 0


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
    zero = MethodRound(run, 0, prepared.tasks.demonstrations, starting_from(prepared.policies), settings)
    if not job.warm_start:
        return zero

    if prepared.tasks.demonstrations:
        await warm_start(zero)
    if prepared.tasks.pairs:
        stages, zero.states[GENERATOR] = await train_on_pairs(run, zero.states[GENERATOR], settings)
        zero.stages += stages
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
    result.steps = ended.steps
    if ended.number == 0:
        result.stages += await score_teacher(run)
    summary.add(result)
    summary.side_by_side = side_by_side(summary)
    summary.collapse = ended.collapse or result.collapse
    _track(run, result, summary.graded)
    has_stalled = _has_stalled(run, summary, ended.number) and not run.job.follow_up
    summary.finished = is_last or has_stalled or bool(summary.collapse)
    write_summary(run, summary)
    run.display.round(result, summary)


def _track(run: Run, result: RoundSummary, graded: bool) -> None:
    """Send each set's scores to the trackers, and those of its sources."""
    for name, whole in result.scores.items():
        by_source = {f"{name}/{source}": own for source, own in whole.sources.items()}
        for label, score in ({name: whole} | by_source).items():
            if score.has_accuracy:
                run.track("accuracy", label, score.accuracy, result.round)
            if graded:
                run.track("reward", label, score.reward, result.round)
        for metric, mean in whole.metrics.items():
            run.track("reward", f"{name}/{metric}", mean, result.round)


def _has_stalled(run: Run, summary: Summary, number: int) -> bool:
    """Whether validation has not improved for `patience` rounds, or with round `number` unscored, may not."""
    if run.job.patience is None or number < run.prepared.method.min_rounds:
        return False
    return number - summary.best_round >= run.job.patience
