"""The chats of examples that were stored as tokens alone, as format 1 did. Later examples hold their messages."""

import re
from collections.abc import Iterable
from functools import cache, cached_property
from itertools import groupby
from operator import itemgetter
from typing import Any

from jinja2 import TemplateError

from reasonray.core.errors import UserError
from reasonray.core.records import Message
from reasonray.models.renderer import Renderer

# Stand-ins for a message's text, and for the date that some templates write.
_TEXT = "reasonray0text0mark"
_DATE = "reasonray0date0mark"


class Reader:
    """Reads messages back by matching what the chat template makes of stand-ins."""

    def __init__(self, tokenizer: Any, template_args: dict[str, Any], eos_ids: Iterable[int]) -> None:
        undated = re.sub(r"strftime_now\(.*?\)", repr(_DATE), tokenizer.get_chat_template())
        self.renderer = Renderer(tokenizer, template_args | {"chat_template": undated}, eos_ids)
        self._opening_pattern = cache(self._make_opening_pattern)

    @cached_property
    def _follow_up_pattern(self) -> re.Pattern[str]:
        return self._pattern(self.renderer.decode(self.renderer.follow_up([Message(role="user", content=_TEXT)])))

    def example(self, ids: list[int], mask: list[bool]) -> tuple[list[Message], list[Message]]:
        """An example's prompt, and the messages from its first reply on."""
        start = mask.index(True)
        messages: list[Message] = []
        for trained, span in groupby(zip(ids[start:], mask[start:], strict=True), itemgetter(1)):
            tokens = [token for token, _ in span]
            if trained:
                messages.append(Message(role="assistant", content=self.renderer.reply_text(tokens)))
            else:
                messages.append(self._follow_up(tokens))
        return self.prompt(ids[:start]), messages

    def prompt(self, ids: list[int]) -> list[Message]:
        """The messages of an opening prompt. Their number is not known, so each is tried."""
        text = self.renderer.decode(ids)
        max_messages = 2 * ids.count(self.renderer.end_of_turn) + 2
        for count in range(1, max_messages + 1):
            pattern = self._opening_pattern(count)
            match = pattern.fullmatch(text) if pattern else None
            if match:
                contents = zip(_opening_roles(count), match.groups(), strict=True)
                return [Message(role=role, content=content) for role, content in contents]
        raise _unreadable(text)

    def _follow_up(self, ids: list[int]) -> Message:
        """The user's message between two replies."""
        text = self.renderer.decode(ids)
        if match := self._follow_up_pattern.fullmatch(text):
            [content] = match.groups()
            return Message(role="user", content=content)
        raise _unreadable(text)

    def _make_opening_pattern(self, count: int) -> re.Pattern[str] | None:
        """The pattern of a prompt of so many messages, if the template can write one."""
        try:
            text = self.renderer.render([Message(role=role, content=_TEXT) for role in _opening_roles(count)])
        except TemplateError:  # some refuse a system prompt
            return None
        return self._pattern(text) if text.count(_TEXT) == count else None

    def _pattern(self, text: str) -> re.Pattern[str]:
        """Matches rendered text, with a group in the place of each message's stand-in."""
        end_of_turn = re.escape(self.renderer.decode([self.renderer.end_of_turn]))
        within_turn = f"((?:(?!{end_of_turn}).)*)"  # any text that does not run past the end of a turn
        within_line = "[^\n]*?"
        return re.compile(re.escape(text).replace(_TEXT, within_turn).replace(_DATE, within_line), re.DOTALL)


def _opening_roles(count: int) -> list[str]:
    """User and assistant take turns, and the user is last. So an even number of messages begins with the system's."""
    system = ["system"] if count % 2 == 0 else []
    exchanges = (count - 1) // 2
    return system + ["user", "assistant"] * exchanges + ["user"]


def _unreadable(text: str) -> UserError:
    return UserError(f"the model's chat template does not make this prompt of any messages: {text[:200]!r}")
