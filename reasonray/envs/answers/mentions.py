"""The mentions in a reply, which are all the things in it that could be its answer, and the words around each."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from reasonray.envs.answers import cues
from reasonray.envs.answers.markup import Boxed, boxes

NEAR = 80  # characters beside a mention that can qualify it
_MASK = "\N{OBJECT REPLACEMENT CHARACTER}"  # hides a box from the patterns for prose
_UNCLOSED_BOX = re.compile(r"\\boxed\s?\{?")

# Gives the start and the end of each mention in a text.
FindSpans = Callable[[str], Iterable[tuple[int, int]]]
# Takes the text before a box, its content and the text after it. Gives the content with what belongs to it, such as
# a sign or a unit, and how many characters after the box that takes in.
ExtendBox = Callable[[str, str, str], tuple[str, int]]


class Mention(NamedTuple):
    start: int
    end: int
    text: str
    boxed: bool = False


def spans_of(pattern: re.Pattern[str]) -> FindSpans:
    """Finds a mention at each match of a pattern."""
    return lambda text: (match.span() for match in pattern.finditer(text))


def box_alone(before: str, content: str, after: str) -> tuple[str, int]:
    """The ExtendBox for answers to which nothing outside their box belongs."""
    return content, 0


class ScannedReply:
    """A reply without markup, and its mentions in order.

    `prose` is the reply with its boxes masked. It has the reply's length, so a position is the same in both.
    """

    def __init__(self, text: str, find: FindSpans, extend_box: ExtendBox) -> None:
        self.boxes = [_box_mention(text, box, extend_box) for box in boxes(text)]
        self.prose = _masked(text, self.boxes)
        unboxed = [Mention(start, end, text[start:end]) for start, end in find(self.prose)]
        self.mentions = sorted(self.boxes + unboxed)

    def before(self, position: int, length: int = NEAR) -> str:
        """The prose that leads up to a position."""
        return self.prose[max(0, position - length) : position]

    def between(self, first: Mention, second: Mention) -> str:
        """The prose between two mentions. Between boxes, a name such as `y =` is left out."""
        gap = self.prose[first.end : second.start]
        return cues.BOX_NAME.sub("", gap) if first.boxed and second.boxed else gap

    def sentence_end(self, position: int) -> int:
        end = cues.SENTENCE_END.search(self.prose, position)
        assert end is not None  # the end of the text is one
        return end.start()

    def box_name(self, mention: Mention) -> str:
        """The `x = ` that stands before a mention, or an empty string."""
        name = cues.BOX_NAME.search(self.before(mention.start))
        return name[0] if name else ""

    def is_followed_by(self, mention: Mention, cue: re.Pattern[str]) -> bool:
        return cue.match(self.prose, mention.end) is not None

    def is_called_wrong(self, mention: Mention) -> bool:
        if cues.DENIED_BEFORE.search(self.before(mention.start)):
            return True
        return self.is_followed_by(mention, cues.DENIED_AFTER)

    def is_denied(self, mention: Mention) -> bool:
        """Whether it is called wrong or is only a bound, as in "at least 42". A box is never only a bound."""
        if self.is_called_wrong(mention):
            return True
        return not mention.boxed and cues.BOUND.search(self.before(mention.start)) is not None


def _box_mention(text: str, box: Boxed, extend_box: ExtendBox) -> Mention:
    before = text[max(0, box.start - NEAR) : box.start]
    after = text[box.end : box.end + NEAR]
    content, extra_length = extend_box(before, box.content, after)
    return Mention(box.start, box.end + extra_length, content, boxed=True)


def _masked(text: str, boxed: list[Mention]) -> str:
    characters = list(text)
    for box in boxed:
        characters[box.start : box.end] = _MASK * (box.end - box.start)
    return _UNCLOSED_BOX.sub(lambda command: " " * len(command[0]), "".join(characters))
