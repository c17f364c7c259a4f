"""A warm start's chat or pair as episodes, and then as an example. No model is asked, and no environment."""

from dataclasses import replace
from typing import TYPE_CHECKING

from reasonray.core.errors import UserError, first_line
from reasonray.core.records import GENERATOR, Episode, Example, Outcome, PreferencePair, Verdict
from reasonray.models.template import TEMPLATE_ERRORS
from reasonray.rollout.conversation import Conversation
from reasonray.rollout.examples import make_example
from reasonray.rollout.prompts import TaskPrompts
from reasonray.rollout.requests import Services
from reasonray.tasks.chats import Chat, Exchange

if TYPE_CHECKING:
    from reasonray.rollout.scoring import GroupScorer

SIDE_LABELS = ("chosen", "rejected")


class Transcript:
    def __init__(self, chat: Chat, services: Services, scorer: "GroupScorer") -> None:
        setup = services.setup
        if model := setup.chat_models.get(chat.rendering):
            services = replace(services, setup=replace(setup, models=setup.models | {GENERATOR: model}))
        self._chat = chat
        self._services = services
        self._scorer = scorer
        self._prompts = TaskPrompts(chat, services)

    def episodes(self) -> list[Episode]:
        """One for each side."""
        try:
            return [self._episode(sample, side) for sample, side in enumerate(self._chat.sides)]
        except TEMPLATE_ERRORS as error:
            raise template_refuses(self._chat, error) from None

    def example(self, episodes: list[Episode]) -> Example:
        """Of its `episodes`. That of a pair is a `PreferencePair`."""
        chosen, *rejected = map(self._example, episodes, self._chat.sides)
        return PreferencePair.of(chosen, *rejected) if rejected else chosen

    def _episode(self, sample: int, side: list[Exchange]) -> Episode:
        sampling = self._services.request.sampling
        conversation = Conversation(
            self._services, self._prompts, self._scorer, self._chat, GENERATOR, sample, sampling, name=""
        )
        first, *later = side
        conversation.recite(self._prompts.opening(GENERATOR, first.said, role_examples=False), first.reply)
        for exchange in later:
            conversation.recite(conversation.prompt(exchange.said), exchange.reply)
        label = SIDE_LABELS[sample] if self._chat.rejected else None
        return conversation.episode(Verdict(0.0, Outcome.UNGRADED), parent=None, label=label)

    def _example(self, episode: Episode, side: list[Exchange]) -> Example:
        loss_mask = []
        for turn, exchange in zip(episode.turns, side, strict=True):
            loss_mask += [False] * len(turn.prompt_ids) + [exchange.trained] * len(turn.completion_ids)
        return replace(make_example(self._services, self._prompts, episode, opening=None), loss_mask=loss_mask)


def template_refuses(chat: Chat, error: Exception) -> UserError:
    return UserError(f"{chat.source}, row {chat.as_read.id}: the model's chat template refuses it: {first_line(error)}")
