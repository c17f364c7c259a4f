"""The stages that end a round: its validation set and its eval sets."""

import asyncio
from dataclasses import replace
from functools import partial
from itertools import accumulate

from reasonray.config.schema import Evaluation
from reasonray.core.records import GENERATOR, Episode, Outcome, Task, eval_key, eval_stage
from reasonray.driver.stages import DurableRound, Run
from reasonray.driver.task_sets import VALIDATION_KEY
from reasonray.evaluation.breakdown import break_down
from reasonray.evaluation.summary import VALIDATION, RoundSummary, Score, measures, score, scoring_stage, summarise
from reasonray.methods.base import Program
from reasonray.methods.rest import attempt
from reasonray.methods.verify import procedures
from reasonray.rollout import Group
from reasonray.rollout.estimates import pass_at, vote


async def evaluate(run: Run, r: DurableRound, before_warm_start: bool = False) -> RoundSummary:
    prepared, sets, sampling = run.prepared, run.prepared.tasks, run.prepared.job.eval_sampling
    program = partial(
        _answer, getattr(prepared.method, "eval_program", attempt), prepared.votes, prepared.job.evaluation
    )
    roles = getattr(prepared.method, "eval_roles", [GENERATOR])

    async def measure(name: str, key: str, tasks: list[Task], extras: list[str]) -> Score:
        stage = await r.explore(
            scoring_stage(name, before_warm_start), program, roles=roles, tasks=tasks, sampling=sampling
        )
        result = score(stage.tally)
        result.too_long = sum(task.id in sets.too_long.get(key, ()) for task in tasks)
        if prepared.breakdown:
            result.breakdown = await asyncio.to_thread(break_down, run.store, stage, tasks, prepared.breakdown)
        for extra in dict.fromkeys(extras):
            how = procedures(prepared.method)[extra]
            more = await r.explore(
                f"{name}.{extra}", how.program, over=[stage], roles=how.roles, tasks=tasks, sampling=sampling
            )
            result.measures |= measures(more.tally)
        return result

    extras = [] if before_warm_start else prepared.job.evaluation.procedures
    return RoundSummary(
        round=r.number,
        validation=await measure(VALIDATION, VALIDATION_KEY, sets.validation, []) if sets.validation else None,
        eval={n: await measure(eval_stage(n), eval_key(n), tasks, extras) for n, tasks in sets.eval.items()},
        examples=sum(stage.tally.examples for stage in r.stages if stage.kind == "select"),
        policies=dict(run.policies),
        stages=[summarise(stage) for stage in r.stages],
        before_warm_start=before_warm_start,
    )


async def _answer(program: Program, votes: bool, settings: Evaluation, group: Group) -> list[Episode]:
    everything = await program(group)
    episodes = [episode for episode in everything if episode.outcome != Outcome.UNGRADED]
    if len(everything) > len(episodes):
        right_share = sum(episode.outcome == Outcome.CORRECT for episode in episodes) / len(episodes)
        group.measure("with all roles", right_share, everything, share=1 / len(episodes))
    if (n := len(episodes)) > 1:
        for k in sorted({n, *(2**power for power in range(n.bit_length()))}):
            group.measure(f"pass@{k}", pass_at(k, episodes), everything, share=k / n)
        if votes:
            group.measure(f"vote of {n}", vote(episodes), everything)
    right = [episode for episode in episodes if episode.outcome == Outcome.CORRECT]
    for budget in settings.token_budgets:
        share = sum(episode.completion_tokens <= budget for episode in right) / n
        cut = [replace(episode, completion_tokens=min(budget, episode.completion_tokens)) for episode in episodes]
        group.measure(f"within {budget} tokens", share, cut, share=1 / n)
    for budget in settings.turn_budgets:
        share = sum(len(episode.played) <= budget for episode in right) / n
        cut = [_first_turns(episode, budget) for episode in episodes]
        group.measure(f"within {budget} turns", share, cut, share=1 / n)
    return everything


def _first_turns(episode: Episode, turns: int) -> Episode:
    """With what they alone cost."""
    kept = episode.turns[:turns]
    written = sum(len(turn.completion_ids) - turn.given for turn in kept)
    read = sum(accumulate(len(turn.prompt_ids + turn.completion_ids) for turn in kept)) - written
    return replace(episode, prompt_tokens=read, completion_tokens=written)
