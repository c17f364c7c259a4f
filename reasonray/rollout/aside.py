"""A conversation with a role that the environment has no part in, such as a verdict or a line of sub-questions."""

from collections.abc import Sequence
from typing import Any

from reasonray.core.records import Episode, Form, Message, Outcome, Verdict
from reasonray.rollout.conversation import Conversation


class Aside:
    def __init__(self, conversation: Conversation) -> None:
        self.turns = conversation.turns
        self._conversation = conversation

    async def ask(self, said: str | list[Message], form: Form | None = None, examples: Sequence[Message] = ()) -> str:
        """The reply, without its reasoning. It is empty if there was no room, or the reasoning was never closed.

        With a `form`, the model is made to choose each part of it that the reply lacks.
        """
        conversation = self._conversation
        turn = await conversation.reply(conversation.prompt(_as_messages(said), examples))
        if turn is None:
            return ""
        if form:
            turn = await conversation.fill(form)
        conversation.end_turn()
        return turn.reply["content"]

    def recite(self, said: str | list[Message], reply: str) -> None:
        """Add a turn to train on. No model is asked."""
        self._conversation.recite(self._conversation.prompt(_as_messages(said)), reply)

    def episode(self, parent: Episode | None = None, **fields: Any) -> Episode:
        """The record of the turns so far, which a program returns to have it stored. No score counts it."""
        return self._conversation.episode(Verdict(0.0, Outcome.UNGRADED), parent, **fields)


def _as_messages(said: str | list[Message]) -> list[Message]:
    return [Message(role="user", content=said)] if isinstance(said, str) else said
