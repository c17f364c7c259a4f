"""Picks the mention that is a reply's final answer.

That is the mention after the last marker, such as "the answer is", or the last box if that comes later. A reply with
neither has its answer taken from its prose.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from reasonray.envs.answers import cues
from reasonray.envs.answers.mentions import NEAR, Mention, ScannedReply

_MAX_MARKERS = 8  # that are tried, from the last one back

# Takes the prose and the mentions that may be its answer, none of which is marked as such, and picks one.
PickInProse = Callable[[str, list[Mention]], Mention | None]


def last_mention(prose: str, mentions: list[Mention]) -> Mention | None:
    return mentions[-1] if mentions else None


@dataclass(frozen=True)
class Selector:
    reply: ScannedReply
    pick_in_prose: PickInProse
    bold: Sequence[str]  # the passages that the reply had in bold

    def final_mention(self) -> Mention | None:
        reply = self.reply
        box = next((box for box in reversed(reply.boxes) if not reply.is_denied(box)), None)
        markers = self._markers_after(box)
        for marker in reversed(markers):
            stated = self._directly_after(marker.end())
            if stated is None and box is None:  # only a direct statement overrides a box
                stated = self._loosely_after(marker.end())
                if stated is None:
                    return None
            if stated and not reply.is_denied(stated):
                return stated
        if box or markers:
            return box
        return self._unmarked()

    def _markers_after(self, box: Mention | None) -> list[re.Match[str]]:
        """The last markers that announce an answer. Suppositions count only if the reply has nothing else."""
        prose = self.reply.prose
        markers = [
            marker
            for marker in cues.MARKER.finditer(prose, box.end if box else 0)
            if not marker["aside"] and marker.end() < len(prose) and not cues.REMARK.match(prose, marker.end())
        ]
        asserted = [marker for marker in markers if not self._is_supposition(marker)]
        if box or asserted:
            markers = asserted
        return markers[-_MAX_MARKERS:]

    def _is_supposition(self, marker: re.Match[str]) -> bool:
        """Whether the marker is like that of "If there were 8, the answer would be 48"."""
        before = self.reply.before(marker.start(), 2 * NEAR)
        return "would" in marker[0] and cues.SUPPOSITION.search(before) is not None

    def _first_from(self, start: int) -> Mention | None:
        return next((mention for mention in self.reply.mentions if mention.start >= start), None)

    def _directly_after(self, start: int) -> Mention | None:
        """The mention that follows a marker with nothing but words such as "about" between."""
        first = self._first_from(start)
        if first and cues.LEAD_IN.fullmatch(self.reply.prose, start, first.start):
            return first
        return None

    def _loosely_after(self, start: int) -> Mention | None:
        """The mention that a marker leads up to, as in "The answer is that she has 42"."""
        reply = self.reply
        first = self._first_from(start)
        sentence_end = reply.sentence_end(start)
        sentence = reply.prose[start:sentence_end]
        if first and first.start < sentence_end:
            if reply.is_denied(first):
                return self._from_prose(start, sentence_end) or first
        elif 0 < len(sentence.split()) <= 2 and not sentence.endswith(":"):
            return Mention(start, sentence_end, sentence)  # an answer of another kind, such as a word for a number

        paragraph_end = reply.prose.find("\n\n", first.end) if first else -1
        if paragraph_end < 0:
            paragraph_end = len(reply.prose)
        return self._from_prose(start, paragraph_end)

    def _unmarked(self) -> Mention | None:
        """The answer of a reply that has neither a box nor a marker."""
        if cues.GIVES_UP.search(self.reply.prose[-4 * NEAR :]):
            return None
        return self._called_the_answer() or self._from_prose(0, self._end_of_work())

    def _called_the_answer(self) -> Mention | None:
        """The 42 of "42 is the answer", if that is the last sentence to have a mention."""
        reply = self.reply
        for mention in reversed(reply.mentions):
            if reply.sentence_end(mention.end) < reply.mentions[-1].start:
                break
            if not reply.is_followed_by(mention, cues.CALLED_THE_ANSWER):
                continue
            if not cues.IF_BEFORE.search(reply.before(mention.start)) and not reply.is_denied(mention):
                return mention
        return None

    def _end_of_work(self) -> int:
        """Where a closing check or note begins, if it follows a result and finds no fault. Else the reply's end."""
        reply = self.reply
        end = len(reply.prose)
        for check in reversed(list(cues.CHECK.finditer(reply.prose))):
            work_goes_on = any(check.end() <= mention.start < end for mention in reply.mentions)
            if work_goes_on or cues.FAULT.search(check[0]):
                break
            if cues.RESULT.search(reply.before(check.start(), 2 * NEAR)):
                end = check.start()
        return end

    def _from_prose(self, start: int, end: int) -> Mention | None:
        """A mention from the last sentence in this span that has any and asks no question."""
        reply = self.reply
        mentions = [mention for mention in reply.mentions if start <= mention.start < end]
        while mentions and reply.prose.startswith("?", reply.sentence_end(mentions[-1].end)):
            mentions.pop()
        while mentions and reply.is_denied(mentions[-1]):
            denied = mentions.pop()
            if mentions and reply.sentence_end(mentions[-1].end) < denied.start:
                return None  # that sentence only denies
        picked = self.pick_in_prose(reply.prose, mentions)
        if len(mentions) > 1 and picked == mentions[-1] and self._is_circumstance(mentions[-1], of=mentions[-2]):
            return mentions[-2]
        return picked

    def _is_circumstance(self, mention: Mention, of: Mention) -> bool:
        """In "**42** apples after 3 days", the 3 is only a circumstance of the number in bold."""
        if self._is_bold(mention) or "=" in mention.text:
            return False
        gap = self.reply.between(of, mention)
        if not cues.CIRCUMSTANCE.fullmatch(gap) or cues.VERB.search(gap):
            return False
        return self._is_bold(of) and not self.reply.is_denied(of)

    def _is_bold(self, mention: Mention) -> bool:
        return any(f"{passage} ".startswith(f"{mention.text} ") for passage in self.bold)
