"""Learns how a model begins, lays out and ends a reply, from what its chat template makes of stand-ins."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from reasonray.models.reasoning import CHANNELS, END_THINK, STANDARD, TAG, Markers
from reasonray.models.template import ANSWER, NEXT_QUESTION, QUESTION, REASONING, ChatTemplate, assistant, user

_ABOUT_REASONING = re.compile("think|thought|reason", re.IGNORECASE)
_OPENS_REASONING = re.compile(r"(?P<tag><\|?(?:think|thinking|thought|reasoning)\|?>)\s*$")  # at a prompt's end
PIECE = re.compile(f"{TAG.pattern}|.", re.DOTALL)  # a whole tag, or one character


@dataclass(frozen=True)
class ReplyFormat:
    """What a model writes around its reasoning and its answer, once the prompt has opened its turn."""

    end_of_turn: int  # the token that it is taught to end a reply with
    stop_ids: tuple[int, ...]  # all those that end one
    markers: Markers = STANDARD
    opened: bool = False  # the prompt ends inside the reasoning
    closed: bool = False  # the prompt ends after it, as when thinking is switched off
    before_reasoning: str = STANDARD.opening  # as much of the opening marker as the prompt leaves to write
    before_answer: str = ""  # in a reply without reasoning
    shown: bool = False  # the template writes reasoning itself, so it also decides the white space around it
    inline: bool = True  # the template takes reasoning within a message's content, between its markers


@dataclass(frozen=True)
class _Samples:
    """What a template writes after a question."""

    prompt: str  # to ask for a reply
    last: str  # for a reply that ends the conversation
    earlier: str  # for a reply that another question follows, up to that question
    reasoned: str | None  # for a last reply with reasoning, if the template takes that apart from the answer

    @property
    def turn_start(self) -> int:
        """The length of what they all begin with: the end of the user's turn, and the assistant's name."""
        texts = [self.prompt, self.last, self.earlier, self.reasoned or self.last]
        pieces = [PIECE.findall(text) for text in texts]
        return len("".join(pieces[0][: shared_length(*pieces)]))

    def before(self, stand_in: str, text: str) -> str:
        return text[self.turn_start :].partition(stand_in)[0]


def shared_length(*sequences: Sequence[object]) -> int:
    """How many leading items the sequences have in common."""
    for position, items in enumerate(zip(*sequences, strict=False)):
        if len(set(items)) > 1:
            return position
    return min(map(len, sequences))


def learn_format(template: ChatTemplate, tokenizer: Any, eos_ids: Iterable[int]) -> ReplyFormat:
    """`eos_ids` are those of the model's generation config."""
    samples = _sample(template)
    added_tokens = [token.content for token in tokenizer.added_tokens_decoder.values()]
    shown = _shown_markers(samples)
    markers = _with_header(shown or _named_markers(samples.prompt, template.source, added_tokens), samples)
    declared = {tokenizer.eos_token_id, *eos_ids} - {None}
    footer, end_of_turn, stop_ids = _ending(samples, tokenizer, declared, markers)

    prompt = samples.prompt.rstrip()
    opening = markers.opening.strip()
    if opening:  # the assistant's turn may go on to begin the reasoning itself
        assistants_part = prompt[samples.turn_start :]
        begun = opening in assistants_part and markers.end not in assistants_part.rpartition(opening)[2]
        opened = prompt.endswith(opening) or (begun and not markers.has_channels)
    else:
        opened = bool(samples.reasoned and samples.reasoned.startswith(samples.prompt))
    before_reasoning = markers.opening
    if opened:
        in_prompt = samples.prompt[prompt.rindex(opening) :]
        before_reasoning = markers.opening.removeprefix(in_prompt) if shown and in_prompt in markers.opening else ""
        if in_prompt.strip() == opening:
            markers = replace(markers, opening=in_prompt)
    # With channels, the user's turn may end just as reasoning does.
    ends_closed = prompt.removesuffix(markers.header.strip()).rstrip().endswith(markers.end)
    closed = not opened and ends_closed and (not markers.has_channels or opening in prompt)
    return ReplyFormat(
        end_of_turn=end_of_turn,
        stop_ids=stop_ids,
        markers=replace(markers, footer=footer),
        opened=opened,
        closed=closed,
        before_reasoning=before_reasoning,
        before_answer=_before_answer(samples, markers, opened),
        shown=shown is not None,
        inline=_takes_inline(template, tokenizer, samples, markers),
    )


def _sample(template: ChatTemplate) -> _Samples:
    def after_question(text: str) -> str:
        return text.rpartition(QUESTION)[2]

    question = user(QUESTION)
    prompt = template.render([question])
    if QUESTION not in prompt:
        raise ValueError("it leaves out the user's message")
    last = template.render([question, assistant(ANSWER)], reply=False) if template.has_replies else prompt + ANSWER
    earlier = template.render([question, assistant(ANSWER), user(NEXT_QUESTION)]) if template.has_history else last
    reasoned = None
    if template.reasoning_field:
        reasoned = after_question(template.render([question, assistant(ANSWER, REASONING)], reply=False))
    earlier = earlier.partition(NEXT_QUESTION)[0]
    return _Samples(after_question(prompt), after_question(last), after_question(earlier), reasoned)


def _shown_markers(samples: _Samples) -> Markers | None:
    """The markers that the template itself puts round reasoning."""
    if samples.reasoned is None:
        return None
    closing = samples.reasoned.partition(REASONING)[2].partition(ANSWER)[0]
    if not closing.strip():
        return None
    opening = samples.before(REASONING, samples.reasoned)
    if not opening.strip():  # every assistant's turn opens the reasoning, so its marker is part of the turn's start
        opening = (_opening_tag(closing.strip()) or "") + opening
    return Markers(opening, closing)


def _named_markers(prompt: str, source: str, added_tokens: list[str]) -> Markers:
    """Markers that the template or the tokenizer has a name for. A model with none may still write `<think>`."""
    tags = [*TAG.findall(source), *added_tokens]
    for markers in CHANNELS:
        if set(TAG.findall(markers.opening + markers.closing)) <= set(tags):
            return markers
    pairs = [(opening, tag) for tag in tags if (opening := _opening_tag(tag))]
    if opened := _OPENS_REASONING.search(prompt):
        tag = opened["tag"]
        pairs = [pair for pair in pairs if pair[0] == tag]
        if not pairs and "|" in tag:
            raise ValueError(f"it opens the reasoning with {tag}, and nowhere shows what closes it")
        pairs = pairs or [(tag, f"</{tag[1:]}")]
    # The template's own come first. The standard tags come last, since they are understood in any reply.
    pairs.sort(key=lambda pair: (pair[1] not in source, pair[1] == END_THINK))
    if not pairs or pairs[0][1] == END_THINK:
        return STANDARD
    return Markers(*pairs[0])


def _opening_tag(closing: str) -> str | None:
    """The tag that one such as `[/THINK]` or `<|end_of_thought|>` closes. None if it is no such tag."""
    if not (TAG.fullmatch(closing) and _ABOUT_REASONING.search(closing)):
        return None
    for closes, opens in (("/", ""), ("end_of", "begin_of"), ("END", "START"), ("end", "start")):
        if closes in closing:
            return closing.replace(closes, opens, 1)
    return None


def _with_header(markers: Markers, samples: _Samples) -> Markers:
    """Add what the template puts before every answer, unless that is only reasoning left empty."""
    header = samples.before(ANSWER, samples.last)
    if markers.end in header:
        header = header.rpartition(markers.end)[2] if markers.header else ""
    elif samples.last.startswith(samples.prompt):
        header = samples.last.removeprefix(samples.prompt).partition(ANSWER)[0]
    return replace(markers, header=header or markers.header)


def _before_answer(samples: _Samples, markers: Markers, opened: bool) -> str:
    """A finished turn need not begin as the prompt does: many templates leave out the reasoning that they opened."""
    continues_prompt = samples.last.startswith(samples.prompt)
    written = samples.last.removeprefix(samples.prompt).partition(ANSWER)[0]
    if continues_prompt and (markers.end in written or not opened):
        return written
    if opened:
        return markers.closing.lstrip()
    return "" if samples.prompt.endswith(markers.header) else markers.header


def _takes_inline(template: ChatTemplate, tokenizer: Any, samples: _Samples, markers: Markers) -> bool:
    """Special tokens are kept out of messages, with the exception of the standard tags, which every tool knows."""
    if not markers.are_standard:
        special = {token.content for token in tokenizer.added_tokens_decoder.values() if token.special}
        return samples.reasoned is None and not special & set(TAG.findall(markers.closing))
    if samples.reasoned is None:
        return True
    reply = assistant(markers.opening + REASONING + markers.closing + ANSWER)
    return template.render([user(QUESTION), reply], reply=False).endswith(QUESTION + samples.reasoned)


def _ending(
    samples: _Samples, tokenizer: Any, declared: Collection[int], markers: Markers
) -> tuple[str, int, tuple[int, ...]]:
    """The text between an answer and the token that ends it, that token, and all the tokens that may end a reply."""
    special = {number: token.content for number, token in tokenizer.added_tokens_decoder.items() if token.special}
    special |= {number: tokenizer.decode([number]) for number in declared}
    after_last = samples.last.partition(ANSWER)[2]
    after_earlier = samples.earlier.partition(ANSWER)[2]

    def leading_tokens(text: str) -> list[int]:
        ids = tokenizer.encode(text, add_special_tokens=False)
        run = []
        for token in ids:
            if token in special:
                run.append(token)
            elif run or tokenizer.decode([token]).strip():
                break
        return run

    last, earlier = leading_tokens(after_last), leading_tokens(after_earlier)
    # The last turn may go on to end the whole text (Phi), or end in a token of its own (OLMo 3, gpt-oss).
    # Where nothing closes a turn, a model stops by opening the user's (GLM).
    candidates = last[: shared_length(last, earlier)] or last or earlier[:1]
    within_reply = markers.opening + markers.closing
    candidates = [token for token in candidates if special[token] not in within_reply]
    ends = [token for token in candidates if token in declared] or candidates
    if not ends:
        if tokenizer.eos_token_id is None:
            raise ValueError("it ends a reply with no special token, and the tokenizer has no EOS token")
        return "", tokenizer.eos_token_id, tuple(sorted(declared))

    footer = (after_last if last else after_earlier).partition(special[ends[0]])[0]
    other_ends = [token for token in earlier[:1] if special[token] not in within_reply + footer]
    return footer, ends[0], tuple(sorted({ends[0], *other_ends, *declared}))
