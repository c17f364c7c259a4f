"""PPO after any method: the generator's unguided episodes, with the reward on their last segment."""

from dataclasses import replace

from reasonray.core.records import GENERATOR, Episode, Example, Outcome
from reasonray.methods.base import Program, Round
from reasonray.rollout import Group


async def ppo_round(r: Round, attempt: Program) -> None:
    await r.reinforce(GENERATOR, attempt, rewarded)


def rewarded(group: Group) -> list[Example]:
    examples = []
    for episode in group.earlier:
        if episode.turns and episode.outcome != Outcome.ERROR:
            lines = [n for turn in episode.turns for n in group.renderer(GENERATOR).line_lengths(turn.completion_ids)]
            examples.append(in_segments(group, episode, lines, [0.0] * (len(lines) - 1) + [episode.reward]))
    return examples


def in_segments(group: Group, episode: Episode, lengths: list[int], rewards: list[float]) -> Example:
    """Where each token is an action, a segment's reward goes to its last."""
    if group.job.ppo and group.job.ppo.segment == "token":
        rewards = [each for n, reward in zip(lengths, rewards, strict=True) for each in [0.0] * (n - 1) + [reward]]
        lengths = [1] * len(rewards)
    # Equal episodes count as often as they were drawn.
    return replace(group.example(episode), example_id=episode.episode_id, segments=lengths, rewards=rewards)
