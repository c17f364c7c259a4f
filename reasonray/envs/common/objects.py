"""Objects in a picture: their rectangles and their names."""

import re
from typing import NamedTuple

_IRREGULAR_PLURALS = {"people": "person", "men": "man", "women": "woman", "children": "child", "mice": "mouse"}
_WORD = re.compile(
    r"(?<!\w)-?\d+(?:[./:]\d+)+"  # a number with marks in it, such as 1.5, 1/2 or 10:30
    r"|(?<!\w)-\d+"  # a negative number
    r"|[^\W_]+"  # any other letters and digits
)


class Rect(NamedTuple):
    """A rectangle by its edges. The origin is at the top left."""

    left: float
    top: float
    right: float
    bottom: float

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top

    @property
    def area(self) -> float:
        return max(0, self.width) * max(0, self.height)

    def within(self, other: "Rect") -> "Rect":
        """The part of it that lies in the other."""
        return Rect(
            max(self.left, other.left),
            max(self.top, other.top),
            min(self.right, other.right),
            min(self.bottom, other.bottom),
        )

    def mostly_in(self, other: "Rect") -> bool:
        return self.within(other).area > self.area / 2

    def coincides(self, other: "Rect") -> bool:
        """Whether each lies mostly in the other, so that they mark the same object."""
        return self.mostly_in(other) and other.mostly_in(self)


def plain(text: str) -> str:
    """The text in lower case, without articles, and without punctuation other than that within a number."""
    words = _WORD.findall(text.casefold())
    without_articles = [word for word in words if word not in ("a", "an", "the")]
    return " ".join(without_articles or words)


def same_noun(one: str, other: str) -> bool:
    """Whether two plain names differ at most in number."""
    names = [_IRREGULAR_PLURALS.get(name, name) for name in (one, other)]
    shorter, longer = sorted(names, key=len)
    plurals = (f"{shorter}s", f"{shorter}es", re.sub("y$", "ies", shorter), re.sub("fe?$", "ves", shorter))
    return longer == shorter or longer in plurals
