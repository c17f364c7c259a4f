"""The answer that a reply commits itself to.

A grader says what a mention of an answer looks like. The reply's answer is its last box, or the mention after its last
"answer is", or else one from its prose. Mentions that are offered along with that one belong to the answer, so that a
hedge never equals a single gold value. Those that the reply denies or takes back do not count.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from reasonray.envs.answers import cues
from reasonray.envs.answers.markup import boxes, plain

WINDOW = 20_000  # characters at the end of a reply that are read
_NEAR = 80  # characters beside a mention that can qualify it
_MAX_RETRACTIONS = 8
_MAX_BOLD = 8  # passages in bold, from the end, that may be the answer
_MASK = "\ufffc"  # hides a box from the patterns for prose


_REASONING = re.compile(r"\A.*</(?:think|thinking|reasoning)>(?=\s*\S)|<<[^<>\n]*=[^<>\n]*>>", re.DOTALL)
_UNFINISHED_REASONING = re.compile(r"\A\s*<think>(?!.*(?:</think>|<answer>|\\boxed)).*", re.DOTALL)
_STYLE = re.compile(r"</?(?:b|strong|em|code)>|\\(?:text)?color\{\w+\}")
_BOLD = re.compile(r"(?<![\w)])\*\*([^*\n]{1,80})\*\*")
_POINTER = re.compile(r"(?<=\banswer)\s?(?:-(?=\s)|[-=]>|\u2192)", re.IGNORECASE)  # is no minus, and no inequality
_ANSWER_TAG = re.compile(r"<(answer|final_answer)>((?:(?!</?\1>).)*+)</\1>", re.DOTALL | re.IGNORECASE)
_NUMBERING = re.compile(
    r"^[#>\s]{0,8}(?:\(?\d\d?[.)]|[-*\u2022])[^\S\n]+(?=\S)"
    r"|\b(?:step|question|problem|part|case|method|attempt|equation)\s?[#(]?\d+\b(?![.,]\d)\)?",
    re.MULTILINE | re.IGNORECASE,
)


class Mention(NamedTuple):
    start: int
    end: int
    text: str
    boxed: bool = False


class Answer(NamedTuple):
    parts: list[str]
    hedged: bool = False  # the parts are offered as alternatives, and not as a list
    whole: bool = False  # each part is a box, or follows its label, and so is no fragment of a sentence


def last_mention(text: str, mentions: list[Mention]) -> Mention | None:
    return mentions[-1] if mentions else None


def box_alone(before: str, content: str, after: str) -> tuple[str, int]:
    return content, 0


@dataclass(frozen=True)
class Reader:
    """How to find one kind of answer."""

    find: Callable[[str], Iterable[tuple[int, int]]]  # the spans of its mentions
    respell: Callable[[str], str] = str  # is applied to the reply first
    # A box with what belongs to it, such as a sign or a unit, and how many characters of that follow the box.
    whole_box: Callable[[str, str, str], tuple[str, int]] = box_alone
    in_prose: Callable[[str, list[Mention]], Mention | None] = last_mention  # where nothing is marked as the answer
    parts: int = 1  # the values that a whole answer has

    def read(self, reply: str) -> Answer | None:
        text = _STYLE.sub("", without_reasoning(reply[-WINDOW:]))
        bold = [self.respell(plain(words)) for words in _BOLD.findall(text)[-_MAX_BOLD:]]
        text = _ANSWER_TAG.sub(lambda tag: rf"\boxed{{{tag[2]}}}", text)
        text = _POINTER.sub(":", _NUMBERING.sub("", plain(text)))
        return _Reply(self, self.respell(text), bold).answer()


def without_reasoning(reply: str) -> str:
    return _REASONING.sub("", _UNFINISHED_REASONING.sub("", reply))


def spans_of(pattern: re.Pattern[str]) -> Callable[[str], Iterable[tuple[int, int]]]:
    return lambda text: (found.span() for found in pattern.finditer(text))


def offered_together(gap: str) -> bool:
    """Whether the text between two answers makes alternatives or a list of them."""
    return len(gap) <= _NEAR and bool(cues.OR_GAP.fullmatch(gap) or cues.LIST_GAP.fullmatch(gap))


def withdrawn(before: str, after: str) -> bool:
    """Whether the text on either side of an answer denies it or takes it back."""
    denied = cues.DENIED_BEFORE.search(before[-_NEAR:]) or cues.DENIED_AFTER.match(after)
    return bool(denied or cues.REGRET.match(after) or cues.RETRACTION.search(after[:WINDOW]))


class _Reply:
    """A plain text, with its boxes and its other mentions."""

    def __init__(self, reader: Reader, text: str, bold: Sequence[str] = ()) -> None:
        self._reader, self._text, self._bold = reader, text, bold
        self._boxes = [self._boxed(*box) for box in boxes(text)]
        characters = list(text)
        for box in self._boxes:
            characters[box.start : box.end] = _MASK * (box.end - box.start)
        self._prose = re.sub(r"\\boxed\s?\{?", lambda unclosed: " " * len(unclosed[0]), "".join(characters))
        unboxed = [Mention(start, end, text[start:end]) for start, end in reader.find(self._prose)]
        self._mentions = sorted(self._boxes + unboxed)

    def answer(self, retractions: int = 0) -> Answer | None:
        chosen = self._chosen()
        if chosen is None or self._prose[chosen.end : chosen.end + 2].strip().startswith("?"):
            return None
        retraction = cues.REGRET.match(self._prose, chosen.end) or cues.RETRACTION.search(self._prose, chosen.end)
        if retraction is None:
            return self._with_alternatives(chosen)
        if retractions == _MAX_RETRACTIONS:
            return None
        rest = self._text[retraction.end() :]
        return _Reply(replace(self._reader, in_prose=last_mention), rest).answer(retractions + 1)

    def _boxed(self, start: int, end: int, content: str) -> Mention:
        before = self._text[max(0, start - _NEAR) : start]
        text, following = self._reader.whole_box(before, content, self._text[end : end + _NEAR])
        return Mention(start, end + following, text, boxed=True)

    def _chosen(self) -> Mention | None:
        box = next((box for box in reversed(self._boxes) if not self._denied(box)), None)
        markers = [marker for marker in cues.MARKER.finditer(self._prose, box.end if box else 0) if not marker["aside"]]
        markers = [marker for marker in markers if not cues.REMARK.match(self._prose, marker.end())]
        markers = [marker for marker in markers if marker.end() < len(self._prose)]
        if box or not all(map(self._supposed, markers)):
            markers = [marker for marker in markers if not self._supposed(marker)]
        denial = None
        for marker in reversed(markers[-_MAX_RETRACTIONS:]):
            stated = self._stated(marker.end(), directly=box is not None)
            if stated and not self._denied(stated):
                return stated
            if not stated and not box:
                return None
            denial = stated
        if box or denial:
            return box
        return self._unmarked()

    def _supposed(self, marker: re.Match[str]) -> bool:
        """As in "If there were 8, the answer would be 48"."""
        before = self._prose[max(0, marker.start() - 2 * _NEAR) : marker.start()]
        return "would" in marker[0] and cues.SUPPOSITION.search(before) is not None

    def _unmarked(self) -> Mention | None:
        """The answer of a reply that has neither a box nor a label."""
        if cues.GIVES_UP.search(self._prose[-4 * _NEAR :]):
            return None
        for mention in reversed(self._mentions):
            if self._sentence_end(mention.end) < self._mentions[-1].start:
                break
            supposed = re.search(r"(?i)\b(?:if|whether)\s$", self._before(mention))
            if cues.CALLED_THE_ANSWER.match(self._prose, mention.end) and not supposed and not self._denied(mention):
                return mention
        return self._from_prose(0, self._end_of_work())

    def _end_of_work(self) -> int:
        """Where a closing check or note begins, if it follows a result and finds no fault."""
        end = len(self._prose)
        for check in reversed(list(cues.CHECK.finditer(self._prose))):
            goes_on = any(check.end() <= mention.start < end for mention in self._mentions)
            if goes_on or cues.FAULT.search(check[0]):
                break
            if cues.RESULT.search(self._prose[max(0, check.start() - 2 * _NEAR) : check.start()]):
                end = check.start()
        return end

    def _stated(self, start: int, directly: bool) -> Mention | None:
        """The mention that a marker introduces."""
        later = [mention for mention in self._mentions if mention.start >= start]
        if later and cues.LEAD_IN.fullmatch(self._prose, start, later[0].start):
            return later[0]
        if directly:
            return None
        line = self._prose[start : self._sentence_end(start)]
        if later and later[0].start < start + len(line) and self._denied(later[0]):
            return self._from_prose(start, start + len(line)) or later[0]
        if 0 < len(line.split()) <= 2 and not line.endswith(":") and not (later and later[0].start < start + len(line)):
            return Mention(start, start + len(line), line)  # an answer of another kind
        paragraph_end = self._prose.find("\n\n", later[0].end) if later else -1
        return self._from_prose(start, len(self._prose) if paragraph_end < 0 else paragraph_end)

    def _from_prose(self, start: int, end: int) -> Mention | None:
        """A mention from the last sentence that has any and asks no question."""
        mentions = [mention for mention in self._mentions if start <= mention.start < end]
        while mentions and self._prose.startswith("?", self._sentence_end(mentions[-1].end)):
            mentions.pop()
        while mentions and self._denied(mentions[-1]):
            denied = mentions.pop()
            if mentions and self._sentence_end(mentions[-1].end) < denied.start:
                return None
        chosen = self._reader.in_prose(self._prose, mentions)
        return chosen and self._stressed(chosen, mentions)

    def _stressed(self, chosen: Mention, mentions: list[Mention]) -> Mention:
        """In "**42** apples after 3 days", the last mention is only a circumstance of the one in bold."""
        if len(mentions) < 2 or chosen != mentions[-1] or self._is_bold(chosen) or "=" in chosen.text:
            return chosen
        previous = mentions[-2]
        gap = self._gap(previous, chosen)
        is_circumstance = cues.CIRCUMSTANCE.fullmatch(gap) and not cues.VERB.search(gap)
        return previous if is_circumstance and self._is_bold(previous) and not self._denied(previous) else chosen

    def _is_bold(self, mention: Mention) -> bool:
        return any(f"{words} ".startswith(f"{mention.text} ") for words in self._bold)

    def _with_alternatives(self, chosen: Mention) -> Answer | None:
        earlier = [mention for mention in self._mentions if mention.start < chosen.start]
        later = [mention for mention in self._mentions if mention.start > chosen.start]
        if any(mention.text == chosen.text and self._called_wrong(mention) for mention in later):
            return None

        run = [chosen]
        while earlier and self._joined(earlier[-1], run[0]):
            run.insert(0, earlier.pop())
        if not chosen.boxed and self._denied(run[0]):  # as in "not 41 or 42"
            return None
        while later and self._joined(run[-1], later[0]):
            run.append(later.pop(0))
        run = [mention for mention in run if not self._denied(mention)]
        hedged = any(map(self._alternatives, run, run[1:]))

        afterthoughts = [mention for mention in later if self._doubtful(mention) and not self._denied(mention)]
        afterthoughts += self._other_cases(chosen)
        if self._reader.parts > 1 and len(run) == 1 and not re.search(r"[,;]|\b(and|or)\b|\\pm", chosen.text):
            # Each part may have its own words, as in "the width is 3 and the length is 5".
            run = [mention for mention in [*earlier, chosen] if mention.boxed == chosen.boxed][-self._reader.parts :]
        parts = [part for mention in run + afterthoughts for part in self._unwrapped(mention)]
        labelled = any(marker.end() == chosen.start for marker in cues.MARKER.finditer(self._prose))
        whole = labelled or (chosen.boxed and parts == [mention.text for mention in run])
        return Answer(parts, hedged or bool(afterthoughts), whole)

    def _other_cases(self, chosen: Mention) -> list[Mention]:
        """As in "42 if x is even, and 41 if it is odd"."""
        if not cues.CONDITION.match(self._prose, chosen.end):
            return []
        near = [other for other in self._mentions if 0 < abs(other.start - chosen.start) <= 2 * _NEAR]
        return [other for other in near if other.boxed == chosen.boxed and cues.CONDITION.match(self._prose, other.end)]

    def _unwrapped(self, mention: Mention) -> list[str]:
        """A box may hold a whole sentence."""
        inner = mention.boxed and cues.SENTENCE.match(mention.text) and _Reply(self._reader, mention.text).answer()
        if inner:
            return inner.parts
        name = cues.BOX_NAME.search(self._before(mention)) if mention.boxed and self._reader.parts > 1 else None
        is_one_value = not re.search("[,=]", mention.text)
        return [name[0] + mention.text if name and is_one_value else mention.text]

    def _joined(self, first: Mention, second: Mention) -> bool:
        if second.start - first.end > _NEAR or self._next_step(first, second):
            return False
        if self._alternatives(first, second):
            return True
        gap = cues.LIST_GAP.fullmatch(self._gap(first, second))
        if not gap or first.boxed != second.boxed:
            return False
        return first.boxed or self._listed(first, gap, second)

    def _listed(self, first: Mention, gap: re.Match[str], second: Mention) -> bool:
        """Whether neighbours in prose are items of one list."""
        before = self._before(first).lower()
        if gap["label"]:
            return re.search(r"answer:\s?$", before) is not None
        if re.search(r"[.\n]", gap[0]) and not re.search(r"(?:^|[.:?\n])\s?$", before):
            return False
        if "." in gap[0] and cues.VERB.search(self._prose, second.end, self._sentence_end(second.end)):
            return False  # the subject of the next sentence
        if self._reader.parts > 1:
            return True
        if gap["noun"] and not self._prose.startswith(gap["noun"], second.end):  # as in "5 apples and 3 pears"
            return False
        if re.search(r"\bto\b", gap[0]) and cues.NO_RANGE.search(before):
            return False
        return ("=" in first.text) == ("=" in second.text) and cues.CLAUSE_END.match(
            self._prose, second.end
        ) is not None

    def _gap(self, first: Mention, second: Mention) -> str:
        gap = self._prose[first.end : second.start]
        return cues.BOX_NAME.sub("", gap) if first.boxed and second.boxed else gap

    def _alternatives(self, first: Mention, second: Mention) -> bool:
        return cues.OR_GAP.fullmatch(self._gap(first, second)) is not None

    def _next_step(self, first: Mention, second: Mention) -> bool:
        """`2x = 10, or x = 5` goes on with the work, where `x = 4 or x = 5` offers two values."""
        if self._reader.parts > 1:
            return False
        if second.boxed:
            names = [cues.BOX_NAME.search(self._before(mention)) for mention in (first, second)]
            return bool(names[0] and names[1] and names[0][0][0] != names[1][0][0])
        return "=" in second.text and first.text.partition("=")[0].strip() != second.text.partition("=")[0].strip()

    def _called_wrong(self, mention: Mention) -> bool:
        return bool(
            cues.DENIED_BEFORE.search(self._before(mention)) or cues.DENIED_AFTER.match(self._prose, mention.end)
        )

    def _denied(self, mention: Mention) -> bool:
        """A box after "at least" is still the answer. A bare number there is only a bound."""
        return self._called_wrong(mention) or (not mention.boxed and bool(cues.BOUND.search(self._before(mention))))

    def _doubtful(self, mention: Mention) -> bool:
        """Whether a mention after the answer is offered as another one."""
        if cues.DOUBT_AFTER.match(self._prose, mention.end):
            return "=" not in mention.text  # an equation that "is correct" is a check
        doubt = cues.DOUBT_BEFORE.search(self._before(mention))
        if doubt and "," in doubt[0][:2]:  # a list's last item, as in "iron, salt, or gold are solid", offers nothing
            return cues.CLAUSE_END.match(self._prose, mention.end) is not None
        return doubt is not None

    def _before(self, mention: Mention) -> str:
        return self._prose[max(0, mention.start - _NEAR) : mention.start]

    def _sentence_end(self, place: int) -> int:
        end = cues.SENTENCE_END.search(self._prose, place)
        assert end is not None
        return end.start()
