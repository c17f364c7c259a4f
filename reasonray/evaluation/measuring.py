"""What a scoring stage runs on each task: the method's answers, and every measure that those answers allow."""

from dataclasses import replace

from reasonray.core.records import Episode, Outcome
from reasonray.methods.base import Program
from reasonray.rollout import Group
from reasonray.rollout.estimates import pass_at, vote


async def answer_and_measure(program: Program, votes: bool, group: Group) -> list[Episode]:
    """`votes` says whether the environment gives answers to vote on."""
    everything = await program(group)
    answers = [episode for episode in everything if episode.outcome != Outcome.UNGRADED]
    right = [episode for episode in answers if episode.outcome == Outcome.CORRECT]
    n = len(answers)
    if len(everything) > n:
        group.measure("with all roles", len(right) / n, everything, share=1 / n)
    if n > 1:
        powers_of_two = (2**power for power in range(n.bit_length()))
        for k in sorted({n, *powers_of_two}):
            group.measure(f"pass@{k}", pass_at(k, answers), everything, share=k / n)
        if votes:
            group.measure(f"vote of {n}", vote(answers), everything)

    for budget in group.job.evaluation.token_budgets:
        in_time = sum(episode.completion_tokens <= budget for episode in right)
        cut = [replace(episode, completion_tokens=min(budget, episode.completion_tokens)) for episode in answers]
        group.measure(f"within {budget} tokens", in_time / n, cut, share=1 / n)
    for budget in group.job.evaluation.turn_budgets:
        in_time = sum(len(episode.played) <= budget for episode in right)
        cut = [_cost_of_first_turns(episode, budget) for episode in answers]
        group.measure(f"within {budget} turns", in_time / n, cut, share=1 / n)
    return everything


def _cost_of_first_turns(episode: Episode, turns: int) -> Episode:
    """The episode, with the token counts that it would have had if it had ended after so many turns."""
    context = read = written = 0
    for turn in episode.turns[:turns]:
        sampled = len(turn.completion_ids) - turn.given
        context += len(turn.prompt_ids) + len(turn.completion_ids) - turn.rewound
        read += context - sampled
        written += sampled
    return replace(episode, prompt_tokens=read, completion_tokens=written)
