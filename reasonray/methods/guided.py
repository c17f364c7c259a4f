"""Guided-ReST (Moon et al. 2025): steer each failure along a known solution until it succeeds, and train on all."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, count

from reasonray.core.records import GENERATOR, Episode, Example, Guidance, Message, Turn
from reasonray.methods.base import Method, Round
from reasonray.methods.rest import attempt
from reasonray.methods.retry import failed, first_attempt
from reasonray.methods.retry.reflection import HINT_WORDS, mentions
from reasonray.rollout import Group, Player
from reasonray.rollout.conversation import Conversation
from reasonray.rollout.prompts import TurnPrompt

HINTED = "hinted"  # the label of an episode that was shown a hint


class Guided(Method):
    needs_guidance = True

    async def round(self, r: Round) -> None:
        tries = await r.explore("attempt", attempt)
        guided = await r.explore("guide", guide, over=[tries], assisted=True)
        await r.train(GENERATOR, unaware, tries, guided)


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
            *before, last = prompt.messages
            hinted = conversation.prompt(
                [*before, Message(role="user", content=f"{last['content']}\n\n{guidance.hint}")]
            )
        begin = conversation.renderer.as_reply(guidance.begin) if guidance.begin else ""
        # With its beginning, it must be a reply that the model could have written within the limit.
        max_tokens = conversation.sampling.max_tokens - len(conversation.renderer.encode(begin))
        return await conversation.reply(prompt, begin, max_tokens, hinted)


async def guide(group: Group, episodes: Sequence[Episode] | None = None) -> list[Episode]:
    async def steer(first: Episode) -> list[Episode]:
        tries = [first]
        for depth in count(1):
            if not (failed(group, tries[-1:]) and (guidance := await group.guidance(tries[-1], depth))):
                break
            sample = (depth - 1) * len(group.earlier) + first.sample
            player = GuidedPlayer(group.conversation(GENERATOR, sample), tries[-1], guidance)
            tries.append(await player.play(parent=tries[-1]))
        group.count("failures")
        group.count(f"solved at depth {len(tries) - 1}" if group.select(tries[-1:]) else "still unsolved")
        return tries[1:]

    return list(chain(*await asyncio.gather(*map(steer, failed(group, episodes or group.earlier)))))


def unaware(group: Group, episodes: Sequence[Episode] | None = None) -> list[Example]:
    """The successes that do not speak of a hint, since the trained model will get none."""
    right = [episode for episode in (group.earlier if episodes is None else episodes) if group.accepts(episode)]
    kept = [e for e in right if not (e.label == HINTED and _tells(e, first_attempt(group, e)))]
    group.count("guided successes left out for mentioning the hint", len(right) - len(kept))
    return [group.example(episode) for episode in group.select(kept)]


def _tells(episode: Episode, first: Episode) -> bool:
    return mentions(HINT_WORDS, replace(episode, turns=[turn for turn in episode.turns if turn not in first.turns]), [])
