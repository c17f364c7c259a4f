"""The one owner of chat templates, end-of-turn tokens and reasoning tags."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

from reasonray.core.records import Finish, Message

THINK = "<think>"
END_THINK = "</think>"
_GAP = "\n[...]\n"
_PLACEHOLDER_REPLY = "reasonray0reply0mark"  # to find what the template puts after a reply
_MATCHES_NOTHING = re.compile("(?!)")


def final_answer(text: str, *, opened: bool = False) -> str | None:
    """A reply without its reasoning, or None if the reasoning was never closed.

    `opened` says that the prompt ended inside the reasoning, as some templates arrange.
    """
    _, closed, answer = text.rpartition(END_THINK)
    if THINK in answer or (opened and not closed):
        return None
    return answer.strip()


class Renderer:
    """Turns messages into a model's tokens, and its tokens into replies. It learns how from the chat template."""

    def __init__(self, tokenizer: Any, template_args: Mapping[str, Any], eos_ids: Iterable[int] = ()) -> None:
        self._tokenizer = tokenizer
        self._template_args = dict(template_args)
        self._ends_line: dict[int, bool] = {}  # a cache, by token id
        added_tokens = tokenizer.added_tokens_decoder
        special = {token_id: token.content for token_id, token in added_tokens.items() if token.special}
        control = set(special.values()) - {THINK, END_THINK}
        self._control = re.compile("|".join(map(re.escape, control))) if control else _MATCHES_NOTHING

        # A turn ends with the special token that the template puts after a reply, which need not be the EOS.
        closing = self.encode(self._after_reply([]).lstrip())
        self.end_of_turn: int = closing[0] if closing and closing[0] in special else tokenizer.eos_token_id
        self.stop_ids = tuple(sorted({self.end_of_turn, tokenizer.eos_token_id, *eos_ids} - {None}))
        prompt = self.render([Message(role="user", content="?")])
        self.opens_reasoning = prompt.rstrip().endswith(THINK)

    def render(self, messages: Sequence[Message], *, reply: bool = True) -> str:
        """Messages through the chat template. With `reply`, the text goes on to open the assistant's turn."""
        escaped = [{**message, "content": self._escape(message["content"])} for message in messages]
        return self._tokenizer.apply_chat_template(
            escaped, tokenize=False, add_generation_prompt=reply, **self._template_args
        )

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False)  # the template has its own BOS

    def decode(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(ids, skip_special_tokens=False, clean_up_tokenization_spaces=False)

    def opening(self, messages: Sequence[Message]) -> list[int]:
        """The tokens before a conversation's first reply."""
        return self.encode(self.render(messages))

    def follow_up(self, messages: Sequence[Message]) -> list[int]:
        """The tokens between one finished reply and the next.

        Earlier turns are never rendered again: templates rewrite them, and text does not round-trip.
        """
        text = self._after_reply(messages)
        closing = self.decode([self.end_of_turn])
        if text.lstrip().startswith(closing):  # the reply's own tokens end with it already
            _, _, text = text.partition(closing)
        return self.encode(text)

    def reply_text(self, ids: Sequence[int]) -> str:
        """A reply's tokens as text, without the token that ended its turn."""
        ended = bool(ids) and ids[-1] in self.stop_ids
        return self.decode(ids[:-1] if ended else ids)

    def as_message(self, reply: str) -> Message:
        """A reply as it was written. If the template opened its reasoning, the message has that tag too."""
        return Message(role="assistant", content=f"{THINK}\n{reply}" if self.opens_reasoning else reply)

    def parse(self, reply: str) -> Message:
        """A reply with its reasoning apart from its answer. Reasoning that was never closed leaves no answer."""
        answer = final_answer(reply, opened=self.opens_reasoning)
        message = Message(role="assistant", content=answer or "")
        reasoning = reply if answer is None else reply.rpartition(END_THINK)[0]
        reasoning = reasoning.replace(THINK, "", 1).strip()
        if reasoning:
            message["reasoning_content"] = reasoning
        return message

    def as_reply(self, reply: str) -> str:
        """A reply that someone else wrote, as the model would have to write it.

        Either side's template may open the reasoning, so the tag that opens it is added or dropped.
        """
        reasoning, closed, answer = reply.partition(END_THINK)
        if self.opens_reasoning and (closed or THINK in reply):
            reply = reasoning.replace(THINK, "", 1).lstrip() + closed + answer
        elif self.opens_reasoning:
            reply = f"{END_THINK}\n\n{reply}"
        elif closed and THINK not in reasoning:
            reply = f"{THINK}\n{reply}"
        return self._escape(reply)

    def shorten(self, text: str, tokens: int) -> str:
        """Text cut down to about so many tokens, by leaving out its middle."""
        ids = self.encode(self._escape(text))
        if len(ids) <= tokens:
            return text
        half = max(1, (tokens - len(self.encode(_GAP))) // 2)
        return self.decode(ids[:half]) + _GAP + self.decode(ids[-half:])

    def line_lengths(self, ids: Sequence[int]) -> list[int]:
        """The number of tokens in each line of a reply. Many tokens hold a line's end with other characters."""
        for token in set(ids) - self._ends_line.keys():
            self._ends_line[token] = "\n" in self.decode([token])
        ends = [position for position, token in enumerate(ids[:-1], 1) if self._ends_line[token]]
        return [end - start for start, end in pairwise([0, *ends, len(ids)])]

    def close(self, ids: list[int], finish: Finish, stop: Sequence[str], given: int = 0) -> tuple[list[int], str]:
        """The tokens to keep of a reply whose first `given` were supplied, and its text.

        A stop string is cut off at a token boundary, and the end-of-turn token takes its place.
        """
        if finish == "end":
            return ids, self.decode(ids[:-1])
        text = self.decode(ids)
        if finish == "length":
            return ids, text

        sampled_from = len(self.decode(ids[:given]))  # a stop string in the supplied text does not count
        stop_positions = [text.index(string, sampled_from) for string in stop if string in text[sampled_from:]]
        text = text[: min(stop_positions, default=len(text))]
        # The fewest tokens that still spell all of that text.
        keep = len(ids)
        while keep > given and self.decode(ids[: keep - 1]).startswith(text):
            keep -= 1
        return [*ids[:keep], self.end_of_turn], text

    def _escape(self, text: str) -> str:
        """A zero-width space keeps a control token that someone typed from acting as one."""
        return self._control.sub(lambda match: f"{match[0][0]}\u200b{match[0][1:]}", text)

    def _after_reply(self, messages: Sequence[Message]) -> str:
        """What the template writes after a reply, up to the next one if any messages follow."""
        before = [Message(role="user", content="?"), Message(role="assistant", content=_PLACEHOLDER_REPLY)]
        text = self.render([*before, *messages], reply=bool(messages))
        _, _, after = text.partition(_PLACEHOLDER_REPLY)
        return after


class EndpointRenderer(Renderer):
    """For a served model, whose tokenizer is unknown. Its ids are UTF-8 bytes, and two marks round each message."""

    _START = 256  # the first id that is not a byte
    end_of_turn = 257
    stop_ids = (end_of_turn,)
    opens_reasoning = False

    def __init__(self) -> None:
        self._ends_line = {}
        self._control = _MATCHES_NOTHING

    def render(self, messages: Sequence[Message], *, reply: bool = True) -> str:
        return "\n".join(f"{message['role']}: {message['content']}" for message in messages)

    def encode(self, text: str) -> list[int]:
        return list(text.encode(errors="replace"))

    def decode(self, ids: Sequence[int]) -> str:
        return bytes(token for token in ids if token < self._START).decode(errors="replace")

    def opening(self, messages: Sequence[Message]) -> list[int]:
        ids: list[int] = []
        for message in messages:
            text = f"{message['role']}\n{message['content']}"
            ids += [self._START, *self.encode(text), self.end_of_turn]
        return [*ids, self._START, *self.encode("assistant\n")]

    def follow_up(self, messages: Sequence[Message]) -> list[int]:
        return self.opening(messages)

    def messages(self, ids: Sequence[int]) -> list[Message]:
        """The finished messages of a prompt."""
        starts = [position for position, token in enumerate(ids) if token == self._START]
        messages = []
        for start, end in pairwise(starts):
            role, _, content = self.decode(ids[start:end]).partition("\n")
            messages.append(Message(role=role, content=content))
        return messages
