"""PPO after any method: the generator's unguided episodes, with the reward on their last segment."""

from dataclasses import replace
from functools import partial

from reasonray.config.schema import Ppo
from reasonray.methods.base import Program, Round
from reasonray.records import GENERATOR, Example, Outcome
from reasonray.rollout import Group


async def ppo_round(r: Round, attempt: Program, settings: Ppo) -> None:
    await r.reinforce(GENERATOR, attempt, partial(rewarded, settings.segment == "token"))


def rewarded(by_token: bool, group: Group) -> list[Example]:
    examples = []
    for episode in group.earlier:
        if episode.turns and episode.outcome != Outcome.ERROR:
            lines = [n for turn in episode.turns for n in group.chat(GENERATOR).line_lengths(turn.completion_ids)]
            segments = [1] * sum(lines) if by_token else lines
            rewards = [0.0] * (len(segments) - 1) + [episode.reward]
            # Equal episodes count as often as they were drawn.
            example = replace(group.example(episode), example_id=episode.episode_id)
            examples.append(replace(example, segments=segments, rewards=rewards))
    return examples
