"""The one owner of chat templates, end-of-turn tokens and reasoning tags."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, pairwise
from typing import Any

from reasonray.core.records import Finish, Message

THINK, END_THINK = "<think>", "</think>"
_GAP = "\n[...]\n"
_MARK = "reasonray0reply0mark"  # stands for a reply, to find what the template puts after one


def final_answer(text: str, *, opened: bool = False) -> str | None:
    """A reply without its reasoning, or None if the reasoning was never closed.

    `opened` says that the prompt ended inside the reasoning, as some templates arrange.
    """
    _, closed, answer = text.rpartition(END_THINK)
    if THINK in answer or (opened and not closed):
        return None
    return answer.strip()


class Renderer:
    def __init__(self, tokenizer: Any, template_args: Mapping[str, Any], eos_ids: Iterable[int] = ()) -> None:
        self._tokenizer = tokenizer
        self._template_args = dict(template_args)
        self._ends_line: dict[int, bool] = {}
        special = {i: token.content for i, token in tokenizer.added_tokens_decoder.items() if token.special}
        control = set(special.values()) - {THINK, END_THINK}
        self._control = re.compile("|".join(map(re.escape, control)) or "(?!)")

        closing = self.encode(self._after_reply([]).lstrip())
        self.end_of_turn: int = closing[0] if closing and closing[0] in special else tokenizer.eos_token_id
        self.stop_ids = tuple(sorted({self.end_of_turn, tokenizer.eos_token_id, *eos_ids} - {None}))
        self.opens_reasoning = self.render([Message(role="user", content="?")]).rstrip().endswith(THINK)

    def render(self, messages: Sequence[Message], *, reply: bool = True) -> str:
        safe = [{**message, "content": self._as_text(message["content"])} for message in messages]
        return self._tokenizer.apply_chat_template(
            safe, tokenize=False, add_generation_prompt=reply, **self._template_args
        )

    def encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False)  # the template has its own BOS

    def decode(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(ids, skip_special_tokens=False, clean_up_tokenization_spaces=False)

    def opening(self, messages: Sequence[Message]) -> list[int]:
        return self.encode(self.render(messages))

    def follow_up(self, messages: Sequence[Message]) -> list[int]:
        """The tokens between one finished reply and the next.

        Earlier turns are never rendered again: templates rewrite them, and text does not round-trip.
        """
        closing, text = self.decode([self.end_of_turn]), self._after_reply(messages)
        return self.encode(text.partition(closing)[2] if text.lstrip().startswith(closing) else text)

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
        if reasoning := reasoning.replace(THINK, "", 1).strip():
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
        return self._as_text(reply)

    def shorten(self, text: str, tokens: int) -> str:
        """Text cut down to about so many tokens, by leaving out its middle."""
        if len(ids := self.encode(self._as_text(text))) <= tokens:
            return text
        half = max(1, (tokens - len(self.encode(_GAP))) // 2)
        return self.decode(ids[:half]) + _GAP + self.decode(ids[-half:])

    def line_lengths(self, ids: Sequence[int]) -> list[int]:
        """A reply's tokens by line. Many tokens hold a line's end together with other characters."""
        for token in set(ids) - self._ends_line.keys():
            self._ends_line[token] = "\n" in self.decode([token])
        ends = [place for place, token in enumerate(ids[:-1], 1) if self._ends_line[token]]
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
        start = len(self.decode(ids[:given]))
        text = text[: min((text.index(s, start) for s in stop if s in text[start:]), default=len(text))]
        keep = len(ids)
        while keep > given and self.decode(ids[: keep - 1]).startswith(text):
            keep -= 1
        return [*ids[:keep], self.end_of_turn], text

    def _as_text(self, text: str) -> str:
        """A zero-width space keeps a control token that someone typed from acting as one."""
        return self._control.sub(lambda hit: f"{hit[0][0]}\u200b{hit[0][1:]}", text)

    def _after_reply(self, messages: Sequence[Message]) -> str:
        before = [Message(role="user", content="?"), Message(role="assistant", content=_MARK)]
        return self.render([*before, *messages], reply=bool(messages)).partition(_MARK)[2]


class EndpointRenderer(Renderer):
    """For a served model, whose tokenizer is unknown. Its ids are UTF-8 bytes, and two marks round each message."""

    _START, end_of_turn, stop_ids, opens_reasoning = 256, 257, (257,), False

    def __init__(self) -> None:
        self._ends_line, self._control = {}, re.compile("(?!)")

    def render(self, messages: Sequence[Message], *, reply: bool = True) -> str:
        return "\n".join(f"{message['role']}: {message['content']}" for message in messages)

    def encode(self, text: str) -> list[int]:
        return list(text.encode(errors="replace"))

    def decode(self, ids: Sequence[int]) -> str:
        return bytes(i for i in ids if i < self._START).decode(errors="replace")

    def opening(self, messages: Sequence[Message]) -> list[int]:
        marked = ([self._START, *self.encode(f"{m['role']}\n{m['content']}"), self.end_of_turn] for m in messages)
        return [*chain(*marked), self._START, *self.encode("assistant\n")]

    follow_up = opening

    def messages(self, ids: Sequence[int]) -> list[Message]:
        """The finished messages of a prompt."""
        starts = [place for place, token in enumerate(ids) if token == self._START]
        parts = (self.decode(ids[start:end]).partition("\n") for start, end in pairwise(starts))
        return [Message(role=role, content=content) for role, _, content in parts]
