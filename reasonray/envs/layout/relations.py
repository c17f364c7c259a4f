"""The relations that a prompt may ask for between two objects, and when two boxes stand in them."""

import re

from reasonray.envs.common.objects import Rect

SPATIAL = ("left of", "right of", "above", "below")
SCALE = ("bigger than", "smaller than", "same size as")
RELATION = re.compile(f" ({'|'.join(SPATIAL + SCALE)}) ")  # splits "dog left of cat" into its three parts

MIN_OFFSET = 5  # between two centres, on the canvas
SAME_SIZE = 0.05  # VPEval's tolerance on the ratio of two areas

_IN_A_SENTENCE = {"left of": "to the left of", "right of": "to the right of", "same size as": "the same size as"}


def holds(one: Rect, relation: str, other: Rect) -> bool:
    if relation in SCALE:
        return relation == _scale_relation(one, other)
    # From the other's centre to this one's.
    rightward = (one.left + one.right - other.left - other.right) / 2
    downward = (one.top + one.bottom - other.top - other.bottom) / 2
    along, across = {
        "left of": (-rightward, downward),
        "right of": (rightward, downward),
        "above": (-downward, rightward),
        "below": (downward, rightward),
    }[relation]
    return along >= MIN_OFFSET and along > abs(across)  # or one diagonal layout would do for two relations


def _scale_relation(one: Rect, other: Rect) -> str:
    ratio = one.area / other.area
    if ratio > 1 + SAME_SIZE:
        return "bigger than"
    if ratio < 1 - SAME_SIZE:
        return "smaller than"
    return "same size as"


def worded(relation: str) -> str:
    """A relation as it reads after "is"."""
    return _IN_A_SENTENCE.get(relation, relation)
