"""Learns how a model calls tools, from what its chat template makes of stand-ins, and translates to and from that."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from reasonray.core.records import Message
from reasonray.models import call_syntax
from reasonray.models.call_syntax import KEYS, NAME, NUMBER_CALL, TEXT_CALL, VALUES, Syntax, find, past
from reasonray.models.reasoning import TAG
from reasonray.models.reply_format import PIECE, ReplyFormat, shared_length
from reasonray.models.template import ANSWER, QUESTION, TEMPLATE_ERRORS, ChatTemplate, assistant, user
from reasonray.models.tool_calls import (
    OPEN_CALL,
    RESULT,
    UNREADABLE,
    Call,
    Tool,
    UnreadableCall,
    offer_tools,
    split_calls,
    tool_result,
    with_tool_calls,
    write_calls,
)
from reasonray.models.tool_template import with_tools

_DESCRIPTION = "reasonray0description0mark"
_RESULT = "reasonray0result0mark"
_TEXT_SCHEMA = {"type": "string", "description": "."}
_TOOL: Tool = {
    "type": "function",
    "function": {
        "name": NAME,
        "description": _DESCRIPTION,
        "parameters": {"type": "object", "properties": {KEYS[0]: _TEXT_SCHEMA}, "required": []},
    },
}
_OPENING = [offer_tools([_TOOL]), user(QUESTION)]
_TRIALS = (Call(NAME, {KEYS[0]: "7", "nested": {"list": [1.5, True, "two words"]}}), Call("other.tool", {}))
# Where no tag opens a call, the whole answer is one, perhaps behind a token such as Llama's <|python_tag|>.
_BARE_CALL = re.compile(rf'\s*(?:{TAG.pattern})?\s*(?=\{{\s*"(?:name|type)")')

# Texts by which a format is known to be one that a parser of vLLM reads, with its name. The first to match counts.
_VLLM_PARSERS = (
    ("<function=", "qwen3_coder"),
    ("\n<arg_key>", "glm45"),
    ("<arg_key>", "glm47"),
    ("[TOOL_CALLS]", "mistral"),
    ("<|tool_call>call:", "gemma4"),
    ("<function_calls>", "olmo3"),
    ("<|tool_call_start|>", "lfm2"),
    (f"{OPEN_CALL}\n{{", "hermes"),
    ('"parameters": {', "llama3_json"),
)


@dataclass(frozen=True)
class ToolFormat:
    """A reply's calls are `opening`, the calls with `between` between them, and `closing`."""

    template: ChatTemplate  # the model's own, or that with tools added
    is_added: bool
    syntax: Syntax
    opening: str
    between: str | None  # None if the template takes one call a turn
    closing: str
    after_text: str | None  # between what a reply says and its calls; None if the template shows no such text
    end: int  # the token that ends a reply with calls
    end_text: str
    lead: str  # what the template writes between a question and the `opening`

    @cached_property
    def is_standard(self) -> bool:
        return self.write([TEXT_CALL]) == write_calls([TEXT_CALL])

    @property
    def vllm_parser(self) -> str | None:
        written = self.write([TEXT_CALL])
        return next((parser for sign, parser in _VLLM_PARSERS if sign in written), None)

    def write(self, calls: Sequence[Call]) -> str:
        """Calls as the model would write them, up to the `end` token."""
        if len(calls) > 1 and self.between is None:
            raise ValueError("it takes one tool call in a turn, and a reply has several")
        return _exchange(self.template, calls).removeprefix(self.lead).partition(self.end_text)[0]

    def standardize(self, answer: str, tools: Sequence[Tool]) -> str:
        """What the model wrote after its reasoning, with its calls in the standard form."""
        parts = []
        position = 0
        while (start := self._next_opening(answer, position)) is not None:
            said = answer[position:start] if self.opening.strip() else ""
            if OPEN_CALL in said:
                return UNREADABLE + answer
            try:
                calls, position = self._read(answer, start, tools)
            except UnreadableCall:
                return answer if self.is_standard else UNREADABLE + answer
            parts += [said, write_calls(calls)]
        rest = answer[position:]
        has_more_calls = bool(parts) and not self.opening.strip() and bool(rest.strip())
        return UNREADABLE + answer if OPEN_CALL in rest or has_more_calls else "".join([*parts, rest])

    def after_calls(self, messages: Sequence[Message]) -> str:
        """The text between the `end` of a reply that made calls, and the reply to their results."""
        results = [message for message in messages if message["role"] == RESULT]
        if self.between is None:
            del results[1:]
        calls = [Call(result.get("name", NAME), TEXT_CALL.arguments) for result in results]
        text = self.template.render(with_tool_calls([*_OPENING, assistant(write_calls(calls)), *messages]))
        return text.partition(VALUES[1])[2].partition(self.end_text)[2]

    def _next_opening(self, answer: str, position: int) -> int | None:
        if not self.opening.strip():
            bare = None if position else _BARE_CALL.match(answer)
            return bare.end() if bare else None
        first_tag = TAG.search(self.opening)  # whatever follows it, the model means to make a call
        found = find(self.opening[: first_tag.end()] if first_tag else self.opening, answer, position)
        return found.start() if found else None

    def _read(self, answer: str, position: int, tools: Sequence[Tool]) -> tuple[list[Call], int]:
        call, position = self.syntax.read(answer, past(self.opening, answer, position), tools)
        calls = [call]
        while self.between is not None:
            try:
                call, position = self.syntax.read(answer, past(self.between, answer, position), tools)
            except UnreadableCall:
                break
            calls.append(call)
        return calls, past(self.closing, answer, position)


def learn_tools(own: ChatTemplate, reply: ReplyFormat, decode: Callable[[Sequence[int]], str]) -> ToolFormat:
    """Raises ValueError if the template has a form of calls that cannot be read back."""
    if reply.markers.has_channels:  # such a model does not write its calls as its template does
        raise ValueError("it has a channel for tool calls, which cannot be read")
    is_added = not _knows_tools(own)
    template = own.with_source(with_tools(own)) if is_added else own

    text = _exchange(template, [TEXT_CALL])
    lead = _lead(template, text, reply)
    ends = {token: decode([token]) for token in reply.stop_ids}
    end = _first_end(text.partition(VALUES[1])[2].partition(_RESULT)[0], ends)

    def written(calls: Sequence[Call], said: str = "") -> str:
        return _exchange(template, calls, said).removeprefix(lead).partition(ends[end])[0]

    one = written([TEXT_CALL])
    recognised = call_syntax.recognise(one, written([NUMBER_CALL]))
    if recognised is None:
        raise ValueError(f"its form of a tool call is not known: {one!r:.200}")
    syntax, start = recognised
    _, stop = syntax.read(one, start, [])
    try:
        two = written([TEXT_CALL, TEXT_CALL])
    except TEMPLATE_ERRORS:
        two = one
    between = two[stop : len(two) - len(one) + start] if two.count(VALUES[1]) == 2 else None
    after_text, shown, _ = written([TEXT_CALL], ANSWER).partition(ANSWER)[2].partition(one)

    learnt = ToolFormat(
        template=template,
        is_added=is_added,
        syntax=syntax,
        opening=one[:start],
        between=between,
        closing=one[stop:].removesuffix(reply.markers.footer),  # a reply is read without that
        after_text=after_text if shown else None,
        end=end,
        end_text=ends[end],
        lead=lead,
    )
    _prove(learnt)
    return learnt


def _exchange(template: ChatTemplate, calls: Sequence[Call], said: str = "") -> str:
    """What the template writes after a question, for a reply with these calls, and their results."""
    reply = assistant(said + write_calls(calls))
    results = [tool_result(call, _RESULT) for call in calls]
    return template.render(with_tool_calls([*_OPENING, reply, *results])).partition(QUESTION)[2]


def _knows_tools(template: ChatTemplate) -> bool:
    try:
        exchange = _exchange(template, [TEXT_CALL])
        return _DESCRIPTION in template.render(_OPENING) and VALUES[1] in exchange and _RESULT in exchange
    except TEMPLATE_ERRORS:
        return False


def _lead(template: ChatTemplate, with_calls: str, reply: ReplyFormat) -> str:
    """What comes before calls as it does before an answer: the turn's start, and any reasoning left empty."""
    with_answer = template.render([*_OPENING, assistant(ANSWER)], reply=False).partition(QUESTION)[2]
    pieces = [PIECE.findall(text) for text in (with_calls, with_answer)]
    lead = "".join(pieces[0][: shared_length(*pieces)])
    reasoning = re.match(rf".*{re.escape(reply.markers.end)}\s*", with_calls.partition(NAME)[0], re.DOTALL)
    return max(lead, reasoning[0] if reasoning else "", key=len)


def _first_end(text: str, ends: Mapping[int, str]) -> int:
    found = [token for token, spelt in ends.items() if spelt in text]
    if not found:
        raise ValueError("no end token follows a tool call, so the model would go on to write its result")
    return min(found, key=lambda token: text.index(ends[token]))


def _prove(learnt: ToolFormat) -> None:
    trials = [[call] for call in _TRIALS] + ([list(_TRIALS)] if learnt.between is not None else [])
    for calls in trials:
        written = learnt.write(calls)
        if split_calls(learnt.standardize(written, [_TOOL]))[1] != calls:
            raise ValueError(f"its tool calls cannot be read back: {written!r:.200}")
