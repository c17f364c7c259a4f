"""Examples for PPO, which can follow any method: an episode's tokens, divided into actions with a reward each."""

from dataclasses import replace

from reasonray.core.records import GENERATOR, Episode, Example, Outcome, SegmentedExample
from reasonray.rollout import Group


def rewarded(group: Group) -> list[Example]:
    """Each line of a reply is an action, and the last one earns the episode's reward."""
    renderer = group.renderer(GENERATOR)
    examples: list[Example] = []
    for episode in group.earlier:
        if episode.turns and episode.outcome != Outcome.ERROR:
            lines = [length for turn in episode.turns for length in renderer.line_lengths(turn.completion_ids)]
            examples.append(in_segments(group, episode, lines, _at_the_end(episode.reward, len(lines))))
    return examples


def in_segments(group: Group, episode: Episode, lengths: list[int], rewards: list[float]) -> SegmentedExample:
    """An episode whose actions have these numbers of tokens, and these rewards."""
    if group.job.ppo and group.job.ppo.segment == "token":
        pairs = zip(lengths, rewards, strict=True)
        rewards = [token_reward for length, reward in pairs for token_reward in _at_the_end(reward, length)]
        lengths = [1] * len(rewards)
    # It takes the episode's id, so that equal episodes count as often as they were drawn.
    example = replace(group.example(episode), example_id=episode.episode_id)
    return SegmentedExample(**vars(example), segments=lengths, rewards=rewards)


def _at_the_end(reward: float, actions: int) -> list[float]:
    return [0.0] * (actions - 1) + [reward]
