"""Reads the answer that a reply commits itself to.

A grader's `Reader` says what a mention of an answer looks like. The reply's answer is its last box, or the mention
after its last "answer is", or else one from its prose. Mentions that are offered along with that one belong to the
answer, so that a hedge never equals a single gold value. Those that the reply denies or takes back do not count.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from reasonray.envs.answers import cues
from reasonray.envs.answers.alternatives import Alternatives
from reasonray.envs.answers.markup import plain
from reasonray.envs.answers.mentions import NEAR, ExtendBox, FindSpans, Mention, ScannedReply, box_alone
from reasonray.envs.answers.selection import PickInProse, Selector, last_mention

WINDOW = 20_000  # characters at the end of a reply that are read
_MAX_RETRACTIONS = 8
_MAX_BOLD = 8  # passages in bold, from the end, that may be the answer

_REASONING = re.compile(
    r"\A.*</(?:think|thinking|reasoning)>(?=\s*\S)"  # up to the last closing tag, unless nothing follows that
    r"|<<[^<>\n]*=[^<>\n]*>>",  # GSM8K's calculator notes, such as <<2+2=4>>
    re.DOTALL,
)
# A reply that was cut off while it was thinking, before it gave any answer.
_UNFINISHED_REASONING = re.compile(r"\A\s*<think>(?!.*(?:</think>|<answer>|\\boxed)).*", re.DOTALL)
_TAGS_AND_COLOURS = re.compile(r"</?(?:b|strong|em|code)>|\\(?:text)?color\{\w+\}")
_BOLD = re.compile(r"(?<![\w)])\*\*([^*\n]{1,80})\*\*")
_ANSWER_TAG = re.compile(r"<(answer|final_answer)>(?P<content>(?:(?!</?\1>).)*+)</\1>", re.DOTALL | re.IGNORECASE)
# The dash or arrow of "Answer - 42" or "Answer -> 42", which is neither a minus sign nor an inequality.
_POINTER = re.compile(r"(?<=\banswer)\s?(?:-(?=\s)|[-=]>|\u2192)", re.IGNORECASE)
_NUMBERING = re.compile(
    r"^[#>\s]{0,8}(?:\(?\d\d?[.)]|[-*\u2022])[^\S\n]+(?=\S)"  # a list item's "1." or bullet
    r"|\b(?:step|question|problem|part|case|method|attempt|equation)\s?[#(]?\d+\b(?![.,]\d)\)?",  # "Step 3"
    re.MULTILINE | re.IGNORECASE,
)


class Answer(NamedTuple):
    parts: list[str]  # the text of each mention that is offered
    hedged: bool = False  # the parts are offered as alternatives, and not as a list
    complete: bool = False  # each part is a box or directly follows a marker, and so is no fragment of a sentence


@dataclass(frozen=True)
class Reader:
    """How to find one kind of answer, such as a formula, a date or an option's letter."""

    find: FindSpans
    respell: Callable[[str], str] = str  # puts the reply in the spelling that `find` expects
    extend_box: ExtendBox = box_alone
    pick_in_prose: PickInProse = last_mention
    num_values: int = 1  # that a whole answer has: 2 for a point in the plane

    def read(self, reply: str) -> Answer | None:
        text = without_reasoning(reply[-WINDOW:])
        text = _TAGS_AND_COLOURS.sub("", text)
        bold = [self.respell(plain(passage)) for passage in _BOLD.findall(text)[-_MAX_BOLD:]]
        text = _ANSWER_TAG.sub(r"\\boxed{\g<content>}", text)
        text = _NUMBERING.sub("", plain(text))
        text = _POINTER.sub(":", text)
        return self._read_plain(self.respell(text), bold)

    def _read_plain(self, text: str, bold: Sequence[str] = (), retractions: int = 0) -> Answer | None:
        reply = ScannedReply(text, self.find, self.extend_box)
        final = Selector(reply, self.pick_in_prose, bold).final_mention()
        if final is None:
            return None
        if reply.prose[final.end : final.end + 2].strip().startswith("?"):  # "Is it 42?"
            return None
        retraction = cues.REGRET.match(reply.prose, final.end) or cues.RETRACTION.search(reply.prose, final.end)
        if retraction is None:
            return self._answer(reply, final)
        if retractions == _MAX_RETRACTIONS:
            return None
        # What follows a retraction is read afresh, and there any mention may be the new answer.
        lenient = replace(self, pick_in_prose=last_mention)
        return lenient._read_plain(text[retraction.end() :], retractions=retractions + 1)

    def _answer(self, reply: ScannedReply, final: Mention) -> Answer | None:
        offer = Alternatives(reply, self.num_values).offered_with(final)
        if offer is None:
            return None
        parts = [part for mention in offer.run + offer.afterthoughts for part in self._parts(reply, mention)]
        follows_marker = any(marker.end() == final.start for marker in cues.MARKER.finditer(reply.prose))
        is_whole_boxes = final.boxed and parts == [mention.text for mention in offer.run]
        return Answer(parts, offer.hedged, complete=follows_marker or is_whole_boxes)

    def _parts(self, reply: ScannedReply, mention: Mention) -> list[str]:
        """What a mention adds to the answer. A box may hold a whole sentence, or have its name outside it."""
        if not mention.boxed:
            return [mention.text]
        inner = self._read_plain(mention.text) if cues.SENTENCE.match(mention.text) else None
        if inner:
            return inner.parts
        is_one_of_several = self.num_values > 1 and not re.search("[,=]", mention.text)
        if is_one_of_several:
            return [reply.box_name(mention) + mention.text]
        return [mention.text]


def without_reasoning(reply: str) -> str:
    """A reply without its thinking and its calculator notes."""
    return _REASONING.sub("", _UNFINISHED_REASONING.sub("", reply))


def offered_together(gap: str) -> bool:
    """Whether the text between two answers makes alternatives or a list of them."""
    return len(gap) <= NEAR and bool(cues.OR_GAP.fullmatch(gap) or cues.LIST_GAP.fullmatch(gap))


def withdrawn(before: str, after: str) -> bool:
    """Whether the text on either side of an answer denies it or takes it back."""
    if cues.DENIED_BEFORE.search(before[-NEAR:]) or cues.DENIED_AFTER.match(after):
        return True
    return bool(cues.REGRET.match(after) or cues.RETRACTION.search(after[:WINDOW]))
