"""The chats of examples that were stored as tokens alone, as format 1 did. Later examples hold their messages."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import Any

from jinja2 import TemplateError

from reasonray.core.errors import UserError
from reasonray.core.records import Message
from reasonray.models.renderer import Renderer

_TEXT, _DATE = "reasonray0text0mark", "reasonray0date0mark"


class Reader:
    """Reads messages back by matching what the chat template makes of stand-ins."""

    def __init__(self, tokenizer: Any, template_args: dict[str, Any], eos_ids: Iterable[int]) -> None:
        undated = re.sub(r"strftime_now\(.*?\)", repr(_DATE), tokenizer.get_chat_template())
        self.renderer = Renderer(tokenizer, template_args | {"chat_template": undated}, eos_ids)
        self._opening = cache(self._opening_of)
        self._follow_up = self._pattern(
            self.renderer.decode(self.renderer.follow_up([Message(role="user", content=_TEXT)]))
        )

    def example(self, ids: list[int], mask: list[bool]) -> tuple[list[Message], list[Message]]:
        """The prompt, and what followed it."""
        start, said = mask.index(True), list[Message]()
        for trained, part in groupby(zip(ids[start:], mask[start:], strict=True), itemgetter(1)):
            tokens = [token for token, _ in part]
            if trained:
                said.append(Message(role="assistant", content=self.renderer.reply_text(tokens)))
            else:
                said += self.prompt(tokens, first=False)
        return self.prompt(ids[:start]), said

    def prompt(self, ids: list[int], *, first: bool = True) -> list[Message]:
        text, counts = self.renderer.decode(ids), range(1, 2 * ids.count(self.renderer.end_of_turn) + 3)
        for roles, pattern in map(self._opening, counts) if first else [(["user"], self._follow_up)]:
            if found := pattern.fullmatch(text):
                return [Message(role=role, content=said) for role, said in zip(roles, found.groups(), strict=True)]
        raise UserError(f"the model's chat template does not make this prompt of any messages: {text[:200]!r}")

    def _opening_of(self, count: int) -> tuple[list[str], re.Pattern[str]]:
        roles = ["system"] * (1 - count % 2) + ["user", "assistant"] * ((count - 1) // 2) + ["user"]
        with suppress(TemplateError):  # some refuse a system prompt
            if (text := self.renderer.render([Message(role=r, content=_TEXT) for r in roles])).count(_TEXT) == count:
                return roles, self._pattern(text)
        return roles, re.compile("(?!)")

    def _pattern(self, text: str) -> re.Pattern[str]:
        within_turn = f"((?:(?!{re.escape(self.renderer.decode([self.renderer.end_of_turn]))}).)*)"
        return re.compile(re.escape(text).replace(_TEXT, within_turn).replace(_DATE, "[^\n]*?"), re.DOTALL)
