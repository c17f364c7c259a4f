"""Finds the mentions that a reply offers along with its final one: the rest of a list, or the other side of a hedge."""

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from reasonray.envs.answers import cues
from reasonray.envs.answers.mentions import NEAR, Mention, ScannedReply

_SEVERAL_VALUES = re.compile(r"[,;]|\b(and|or)\b|\\pm")
_SENTENCE_START = re.compile(r"(?:^|[.:?\n])\s?$")  # of the text before a mention


class Offer(NamedTuple):
    """Everything that a reply offers as its answer."""

    run: list[Mention]  # the final mention with its neighbours, as in "41 or 42"
    afterthoughts: list[Mention]  # offered further away, as in "42. But 41 is also possible."
    hedged: bool  # they are alternatives, and not a list


@dataclass(frozen=True)
class Alternatives:
    reply: ScannedReply
    num_values: int  # that a whole answer has: 2 for a point in the plane

    def offered_with(self, final: Mention) -> Offer | None:
        """None if the reply denies the final mention after all."""
        reply = self.reply
        earlier = [mention for mention in reply.mentions if mention.start < final.start]
        later = [mention for mention in reply.mentions if mention.start > final.start]
        if any(mention.text == final.text and reply.is_called_wrong(mention) for mention in later):
            return None

        run = [final]
        while earlier and self._are_joined(earlier[-1], run[0]):
            run.insert(0, earlier.pop())
        if not final.boxed and reply.is_denied(run[0]):  # as in "not 41 or 42"
            return None
        while later and self._are_joined(run[-1], later[0]):
            run.append(later.pop(0))
        run = [mention for mention in run if not reply.is_denied(mention)]

        afterthoughts = [mention for mention in later if self._is_afterthought(mention)]
        afterthoughts += self._other_cases(final)
        hedged = bool(afterthoughts) or any(self._are_alternatives(*pair) for pair in pairwise(run))

        if self.num_values > 1 and len(run) == 1 and not _SEVERAL_VALUES.search(final.text):
            # Each value may have its own words, as in "the width is 3 and the length is 5".
            alike = [mention for mention in [*earlier, final] if mention.boxed == final.boxed]
            run = alike[-self.num_values :]
        return Offer(run, afterthoughts, hedged)

    def _are_joined(self, first: Mention, second: Mention) -> bool:
        """Whether two neighbours are alternatives, or items of one list."""
        if second.start - first.end > NEAR or self._is_next_step(first, second):
            return False
        if self._are_alternatives(first, second):
            return True
        gap = cues.LIST_GAP.fullmatch(self._gap(first, second))
        if not gap or first.boxed != second.boxed:
            return False
        return first.boxed or self._are_listed(first, gap, second)

    def _are_alternatives(self, first: Mention, second: Mention) -> bool:
        return cues.OR_GAP.fullmatch(self._gap(first, second)) is not None

    def _gap(self, first: Mention, second: Mention) -> str:
        """The prose between two mentions, without the first one's label: "41 (apples) or 42" is "41 or 42"."""
        gap = self.reply.between(first, second)
        label = cues.LABEL.match(gap)
        return gap[label.end() :] if label else gap

    def _are_listed(self, first: Mention, gap: re.Match[str], second: Mention) -> bool:
        """Whether two neighbours in prose, with a LIST_GAP between them, really are items of one list."""
        reply = self.reply
        before = reply.before(first.start).lower()
        if gap["label"]:  # as in "Answer: 41 Answer: 42"
            return re.search(r"answer:\s?$", before) is not None
        if re.search(r"[.\n]", gap[0]) and not _SENTENCE_START.search(before):
            return False  # the first only ends a sentence
        if "." in gap[0] and cues.VERB.search(reply.prose, second.end, reply.sentence_end(second.end)):
            return False  # the second is the subject of the next sentence
        if self.num_values > 1:
            return True
        if gap["noun"] and not reply.prose.startswith(gap["noun"], second.end):  # as in "5 apples and 3 pears"
            return False
        if re.search(r"\bto\b", gap[0]) and cues.NO_RANGE.search(before):
            return False
        same_form = ("=" in first.text) == ("=" in second.text)
        return same_form and reply.is_followed_by(second, cues.CLAUSE_END)

    def _is_next_step(self, first: Mention, second: Mention) -> bool:
        """`2x = 10, or x = 5` goes on with the work, where `x = 4 or x = 5` offers two values."""
        if self.num_values > 1:
            return False
        if second.boxed:
            first_letter = self.reply.box_name(first)[:1]
            second_letter = self.reply.box_name(second)[:1]
            return bool(first_letter and second_letter) and first_letter != second_letter
        return "=" in second.text and _left_side(first) != _left_side(second)

    def _is_afterthought(self, mention: Mention) -> bool:
        return self._is_suggested(mention) and not self.reply.is_denied(mention)

    def _is_suggested(self, mention: Mention) -> bool:
        """Whether the words around a mention call it another possible answer."""
        reply = self.reply
        if reply.is_followed_by(mention, cues.DOUBT_AFTER):
            return "=" not in mention.text  # an equation that "is correct" is a check
        doubt = cues.DOUBT_BEFORE.search(reply.before(mention.start))
        if doubt and "," in doubt[0][:2]:  # a list's last item, as in "iron, salt, or gold are solid", offers nothing
            return reply.is_followed_by(mention, cues.CLAUSE_END)
        return doubt is not None

    def _other_cases(self, final: Mention) -> list[Mention]:
        """The answers under other conditions, as in "42 if x is even, and 41 if it is odd"."""
        reply = self.reply
        if not reply.is_followed_by(final, cues.CONDITION):
            return []
        near = [other for other in reply.mentions if 0 < abs(other.start - final.start) <= 2 * NEAR]
        return [other for other in near if other.boxed == final.boxed and reply.is_followed_by(other, cues.CONDITION)]


def _left_side(mention: Mention) -> str:
    return mention.text.partition("=")[0].strip()
