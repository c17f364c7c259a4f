"""Guided-ReST (Moon et al. 2025): steer each failure along a known solution until it succeeds, and train on all.

The environment says how much of a failed episode to keep, and gives the next reply a beginning or a hint. The model
plays on from there. If it fails again, it is helped one step further. So a success stays close to what the model
would have written, even on a task that it cannot solve alone.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from reasonray.core.records import GENERATOR, Episode, Example, Guidance, Turn
from reasonray.methods.base import Method, Round
from reasonray.methods.rest import attempt
from reasonray.methods.retry import failed, first_attempt
from reasonray.methods.retry.reflection import HINT_WORDS, mentions
from reasonray.rollout import Group, Player
from reasonray.rollout.conversation import Conversation
from reasonray.rollout.prompts import TurnPrompt, going_on

HINTED = "hinted"  # the label of an episode that was shown a hint


class Guided(Method):
    needs_guidance = True

    async def round(self, r: Round) -> None:
        tries = await r.explore("attempt", attempt)
        guided = await r.explore("guide", guide, over=[tries], assisted=True)
        await r.train(GENERATOR, without_hints, tries, guided)


async def guide(group: Group, episodes: Sequence[Episode] | None = None) -> list[Episode]:
    """The guided tries that follow each failure among `episodes`, which are by default the group's earlier ones."""
    failures = failed(group, episodes or group.earlier)
    chains = await asyncio.gather(*(_steer(group, failure) for failure in failures))
    return [episode for chain in chains for episode in chain]


async def _steer(group: Group, failure: Episode) -> list[Episode]:
    """Try again with more and more help, until a try succeeds or the environment has no more help to give."""
    tries: list[Episode] = []
    latest = failure
    while failed(group, [latest]):
        guidance = await group.guidance(latest, depth=len(tries) + 1)
        if guidance is None:
            break
        sample = len(tries) * len(group.earlier) + failure.sample  # distinct for each failure and depth
        player = GuidedPlayer(group.conversation(GENERATOR, sample), latest, guidance)
        latest = await player.play(parent=latest)
        tries.append(latest)

    group.count("failures")
    group.count(f"solved at depth {len(tries)}" if group.accepts(latest) else "still unsolved")
    return tries


class GuidedPlayer(Player):
    """Plays a failed episode again: its first turns as they were, then one turn with help, and then freely."""

    def __init__(self, conversation: Conversation, failure: Episode, guidance: Guidance) -> None:
        super().__init__(conversation)
        self.label = HINTED if guidance.hint else None
        self._failure = failure
        self._guidance = guidance

    async def write(self, prompt: TurnPrompt, number: int) -> Turn | None:
        conversation = self.conversation
        guidance = self._guidance
        if number < guidance.keep:
            return conversation.add(self._failure.turns[number])
        if number > guidance.keep:
            return await conversation.reply(prompt)

        hinted = None
        if guidance.hint:
            hinted = conversation.prompt(going_on(prompt.messages, guidance.hint))
        return await conversation.continue_reply(prompt, guidance.begin, hinted)


def without_hints(group: Group, episodes: Sequence[Episode] | None = None) -> list[Example]:
    """Examples of the successes that do not speak of a hint, since the trained model will get none."""
    if episodes is None:
        episodes = group.earlier
    successes = [episode for episode in episodes if group.accepts(episode)]
    kept = [success for success in successes if not _mentions_hint(group, success)]
    group.count("guided successes left out for mentioning the hint", len(successes) - len(kept))
    return [group.example(episode) for episode in group.select(kept)]


def _mentions_hint(group: Group, episode: Episode) -> bool:
    if episode.label != HINTED:
        return False
    unguided_turns = first_attempt(group, episode).turns
    new_turns = [turn for turn in episode.turns if turn not in unguided_turns]
    return mentions(HINT_WORDS, replace(episode, turns=new_turns), opening=[])
