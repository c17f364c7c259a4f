"""A talk with a role that the environment has no part in, such as a verdict or a line of sub-questions."""

from collections.abc import Callable, Sequence
from typing import Any

from reasonray.chat import Chat, final_answer
from reasonray.records import Episode, Form, Message, Outcome, Verdict
from reasonray.rollout.talk import Talk, recite


class Aside:
    def __init__(self, talk: Talk, chat: Chat, opening: Callable[..., list[int]]) -> None:
        self.turns = talk.turns
        self._talk, self._chat, self._opening = talk, chat, opening

    async def ask(self, said: str | list[Message], form: Form | None = None, examples: Sequence[Message] = ()) -> str:
        """The reply, without its reasoning. It is empty if there was no room, or the reasoning was never closed."""
        if not (turn := await self._talk.reply(*self._prompt(said, examples))):
            return ""
        turn = await self._talk.fill(form) if form else turn
        self._talk.end_turn()
        return final_answer(turn.text, opened=self._chat.opens_reasoning) or ""

    def recite(self, said: str | list[Message], reply: str) -> None:
        """A turn to train on. No model is asked."""
        self._talk.add(recite(self._chat, *self._prompt(said), reply))

    def episode(self, parent: Episode | None = None, **fields: Any) -> Episode:
        return self._talk.episode(Verdict(0.0, Outcome.UNGRADED), parent, **fields)

    def _prompt(self, said: str | list[Message], examples: Sequence[Message] = ()) -> tuple[list[Message], list[int]]:
        messages = [Message(role="user", content=said)] if isinstance(said, str) else said
        return messages, self._chat.follow_up(messages) if self.turns else self._opening(messages, examples)
