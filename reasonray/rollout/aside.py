"""A talk with a role that the environment has no part in, such as a verdict or a line of sub-questions."""

from collections.abc import Callable, Sequence
from typing import Any

from reasonray.core.records import Episode, Form, Message, Outcome, Verdict
from reasonray.models.renderer import Renderer, final_answer
from reasonray.rollout.conversation import Conversation, recite


class Aside:
    def __init__(self, conversation: Conversation, renderer: Renderer, opening: Callable[..., list[int]]) -> None:
        self.turns = conversation.turns
        self._conversation, self._renderer, self._opening = conversation, renderer, opening

    async def ask(self, said: str | list[Message], form: Form | None = None, examples: Sequence[Message] = ()) -> str:
        """The reply, without its reasoning. It is empty if there was no room, or the reasoning was never closed."""
        if not (turn := await self._conversation.reply(*self._prompt(said, examples))):
            return ""
        turn = await self._conversation.fill(form) if form else turn
        self._conversation.end_turn()
        return final_answer(turn.text, opened=self._renderer.opens_reasoning) or ""

    def recite(self, said: str | list[Message], reply: str) -> None:
        """A turn to train on. No model is asked."""
        self._conversation.add(recite(self._renderer, *self._prompt(said), reply))

    def episode(self, parent: Episode | None = None, **fields: Any) -> Episode:
        return self._conversation.episode(Verdict(0.0, Outcome.UNGRADED), parent, **fields)

    def _prompt(self, said: str | list[Message], examples: Sequence[Message] = ()) -> tuple[list[Message], list[int]]:
        messages = [Message(role="user", content=said)] if isinstance(said, str) else said
        return messages, self._renderer.follow_up(messages) if self.turns else self._opening(messages, examples)
