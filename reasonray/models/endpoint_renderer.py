"""The renderer of a model behind a chat API, whose server applies the chat template."""

from collections.abc import Sequence
from itertools import pairwise

from reasonray.core.records import Message
from reasonray.models.renderer import MATCHES_NOTHING, Renderer
from reasonray.models.reply_format import ReplyFormat
from reasonray.models.template import ShapedMessage, with_mapped_arguments
from reasonray.models.tool_calls import OFFER, Tool, reply_of, with_tool_calls


class EndpointRenderer(Renderer):
    """For a served model, whose tokenizer is unknown. Its ids are UTF-8 bytes, and two marks round each message."""

    _START = 256  # the first id that is not a byte
    _END = 257

    def __init__(self) -> None:
        self.format = ReplyFormat(self._END, (self._END,))
        self.is_plain = False
        self.stop_strings = ()
        self.keeps_sampled = True  # the server applies its own template to the messages
        self.rewrites = False
        self._prompt_end = ""
        self._ends_line = {}
        self._control = MATCHES_NOTHING

    def render(self, messages: Sequence[Message], *, reply: bool = True) -> str:
        return "\n".join(f"{message['role']}: {reply_of(message)}" for message in messages)

    def for_export(self, messages: Sequence[Message]) -> list[ShapedMessage]:
        """For a template that is not known yet. Reasoning stays in a reply's text, where none leaves it out."""
        return [with_mapped_arguments(message) for message in with_tool_calls(messages) if message["role"] != OFFER]

    def encode(self, text: str) -> list[int]:
        return list(text.encode(errors="replace"))

    def decode(self, ids: Sequence[int]) -> str:
        return bytes(token for token in ids if token < self._START).decode(errors="replace")

    def opening(self, messages: Sequence[Message]) -> list[int]:
        ids: list[int] = []
        for message in messages:
            text = f"{message['role']}\n{reply_of(message)}"
            ids += [self._START, *self.encode(text), self.end_of_turn]
        return [*ids, self._START, *self.encode("assistant\n")]

    def follow_up(self, messages: Sequence[Message]) -> list[int]:
        return self.opening(messages)

    # The engine translates a server's calls, so here they are text in the standard form.

    def standardize(self, written: str, tools: Sequence[Tool] = ()) -> str:
        return super().standardize(written)

    def recite(self, reply: str, tools: Sequence[Tool] = ()) -> list[int]:
        return super().recite(reply)

    def as_beginning(self, text: str, tools: Sequence[Tool] = ()) -> str:
        return self.as_reply(text)

    def messages(self, ids: Sequence[int]) -> list[Message]:
        """The finished messages of a prompt."""
        starts = [position for position, token in enumerate(ids) if token == self._START]
        messages = []
        for start, end in pairwise(starts):
            role, _, content = self.decode(ids[start:end]).partition("\n")
            messages.append(Message(role=role, content=content))
        return messages
