"""Reasoning in the text of a reply.

Each family of models marks it in its own way. Outside the renderer a reply has one form, the standard one:
`<think>reasoning</think>answer`. So graders, methods and other models never meet a family's markers.
"""

import re
from dataclasses import dataclass
from functools import cached_property

THINK = "<think>"
END_THINK = "</think>"
TAG = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]|◁[^◁▷\s]+▷")  # such as <|end|> or [THINK]
_HEADER_OPTIONS = r"[^\n]{0,40}?"  # before a header's last tag, as in <|channel|>final <|constrain|>json<|message|>


@dataclass(frozen=True)
class Markers:
    """How a model lays out a reply: `opening`, its reasoning, `closing`, its answer, `footer`."""

    opening: str
    closing: str
    header: str = ""  # comes before an answer even if there is no reasoning
    footer: str = ""

    @cached_property
    def sign(self) -> str:
        """The text by which a reply shows that it has begun to reason."""
        tag = TAG.search(self.opening)
        return tag[0] if tag else self.opening.strip()

    @cached_property
    def end(self) -> str:
        """What ends the reasoning, without the answer's header."""
        return self.closing.removesuffix(self.header).strip()

    @cached_property
    def has_channels(self) -> bool:
        """Whether the answer is a message of its own, so that all text before its header is reasoning."""
        return bool(self.header.strip()) and self.closing.endswith(self.header)

    @property
    def are_standard(self) -> bool:
        return self.end == END_THINK and not self.has_channels

    def standardize(self, reply: str, *, opened: bool = False) -> str:
        """A reply with these markers, in the standard form. `opened` says that the prompt ended in the reasoning."""
        if self.footer.strip():
            reply = reply.replace(self.footer.strip(), "")
        if self.are_standard:
            return self.opening + reply if opened else reply.removeprefix(self.header)

        *reasoning, answer = self._divider.split(reply)
        if (opened and not reasoning) or (self.sign and self.sign in answer):
            return f"{THINK}\n{self._unmarked([*reasoning, answer])}"
        answer = self._without_tags(answer.removeprefix(self.header))
        thought = self._unmarked(reasoning)
        return f"{THINK}\n{thought}\n{END_THINK}\n\n{answer.lstrip()}" if thought else answer

    @cached_property
    def _divider(self) -> re.Pattern[str]:
        """What comes just before the answer."""
        if not self.has_channels:
            return re.compile(re.escape(self.end))
        header = self.header.strip()
        tags = list(TAG.finditer(header))
        if len(tags) < 2:
            return re.compile(re.escape(header))
        last = tags[-1].start()
        return re.compile(re.escape(header[:last]) + _HEADER_OPTIONS + re.escape(header[last:]))

    def _unmarked(self, parts: list[str]) -> str:
        """Reasoning without any markers. A `</think>` that it happens to hold would pass the rest off as an answer."""
        text = "\n".join(parts)
        for marker in (self.opening.strip(), self.end, THINK, END_THINK):
            text = text.replace(marker, "")
        return self._without_tags(text).strip()

    def _without_tags(self, text: str) -> str:
        for tag in TAG.findall(self.opening + self.closing):
            text = text.replace(tag, "")
        return text


STANDARD = Markers(f"{THINK}\n", f"\n{END_THINK}\n\n")
# Layouts that the names of a tokenizer's tokens do not give away, for templates that never write any reasoning.
CHANNELS = (
    Markers(  # gpt-oss
        opening="<|channel|>analysis<|message|>",
        closing="<|end|><|start|>assistant<|channel|>final<|message|>",
        header="<|channel|>final<|message|>",
    ),
    Markers("<|channel>thought\n", "\n<channel|>"),  # Gemma 4
)
# What is recognised in text whose model is unknown.
_WELL_KNOWN = (
    *CHANNELS,
    Markers("[THINK]", "[/THINK]"),
    Markers("<seed:think>", "</seed:think>"),
    Markers("◁think▷", "◁/think▷"),
)
_LAST_TOKEN = re.compile(r"(?:<\|return\|>|<turn\|>|</s>)\s*$")  # which such text may have kept
# A reply of gpt-oss that was decoded without its special tokens.
_BARE_CHANNELS = re.compile(r"analysis(?P<reasoning>.*)assistantfinal(?P<answer>.*)", re.DOTALL)


def standardize(reply: str) -> str:
    """A reply of any well-known model, in the standard form."""
    if reply.lstrip().startswith(THINK):  # it is in that form already, whatever its reasoning mentions
        return reply
    for markers in _WELL_KNOWN:
        if markers.sign in reply or markers.end in reply:
            return markers.standardize(_LAST_TOKEN.sub("", reply))
    if bare := _BARE_CHANNELS.match(reply):
        return STANDARD.opening + bare["reasoning"] + STANDARD.closing + bare["answer"]
    return reply


def split_reply(reply: str) -> tuple[str, str | None]:
    """A reply's reasoning, and all that follows it. The latter is None if the reasoning was never closed."""
    reply = standardize(reply)
    reasoning, closed, answer = reply.rpartition(END_THINK)
    if THINK in answer:
        return reply.replace(THINK, "", 1).strip(), None
    return reasoning.replace(THINK, "", 1).strip(), answer.lstrip() if closed else answer


def final_answer(reply: str) -> str | None:
    """A reply without its reasoning, or None if the reasoning was never closed."""
    _, answer = split_reply(reply)
    return None if answer is None else answer.strip()
