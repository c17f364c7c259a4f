"""Objects in a picture: their rectangles and their names."""

import re
from typing import NamedTuple

_IRREGULAR = {"people": "person", "men": "man", "women": "woman", "children": "child", "mice": "mouse"}


class Rect(NamedTuple):
    """The origin is at the top left."""

    left: float
    top: float
    right: float
    bottom: float

    @property
    def area(self) -> float:
        return max(0, self.right - self.left) * max(0, self.bottom - self.top)

    def within(self, other: "Rect") -> "Rect":
        """The part of it that lies in the other."""
        return Rect(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))

    def mostly_in(self, other: "Rect") -> bool:
        return self.within(other).area > self.area / 2

    def coincides(self, other: "Rect") -> bool:
        return self.mostly_in(other) and other.mostly_in(self)


def plain(text: str) -> str:
    """In lower case, without articles or punctuation, but for a number's own."""
    words = re.findall(r"(?<!\w)-?\d+(?:[./:]\d+)+|(?<!\w)-\d+|[^\W_]+", text.casefold())
    return " ".join([word for word in words if word not in ("a", "an", "the")] or words)


def same_noun(one: str, other: str) -> bool:
    """Whether two plain names differ at most in number."""
    one, other = sorted((_IRREGULAR.get(name, name) for name in (one, other)), key=len)
    return other in (one, f"{one}s", f"{one}es", re.sub("y$", "ies", one), re.sub("fe?$", "ves", one))
