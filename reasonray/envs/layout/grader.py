"""Reading a reply's boxes, and checking them against what a prompt asks for."""

import re
from collections import Counter
from itertools import combinations, permutations

from reasonray.core.records import Outcome, Verdict
from reasonray.envs.common.objects import Rect, plain, same_noun

CANVAS, MIN_SIDE, MIN_OFFSET = 100, 5, 5
SAME_SIZE = 0.05  # VPEval's tolerance on the ratio of two areas
MAX_BOXES, MAX_SHOWN = 32, 5
SPATIAL, SCALE = ("left of", "right of", "above", "below"), ("bigger than", "smaller than", "same size as")
RELATION = re.compile(f" ({'|'.join(SPATIAL + SCALE)}) ")

_NUMBER = r"-?(?:\d++(?:\.\d++)?+|\.\d++)"
_CORNERS = re.compile(rf"(?<![\d.])({_NUMBER}(?: ?, {{0,9}}{_NUMBER}){{3,}}+)")


def read_boxes(reply: str) -> list[tuple[str, Rect]]:
    """Each run of four numbers, named by the words before it on its line, or else as the last one was."""
    boxes: list[tuple[str, Rect]] = []
    parts, name = _CORNERS.split(reply, MAX_BOXES + 1), ""
    for before, numbers in zip(parts[::2], parts[1::2], strict=False):
        name = _unnumbered(before.rpartition("\n")[2][-60:]) or name
        if name and numbers.count(",") == 3:
            boxes.append((name, Rect(*map(float, numbers.split(",")))))
        else:
            return []  # or a box that cannot be read would escape the checks
    return boxes


def grade(objects: list[str], relations: list[str], reply: str) -> Verdict:
    if not (boxes := read_boxes(reply)):
        return Verdict(0.0, Outcome.UNPARSED, "Write one line for each object, as name: left, top, right, bottom.")
    if len(boxes) > MAX_BOXES:
        return Verdict(0.0, Outcome.WRONG, f"Count: there are more than {MAX_BOXES} boxes.")
    asked = {_unnumbered(name): name for name in objects}
    boxes = [(next((asked[n] for n in asked if same_noun(n, name)), name), box) for name, box in boxes]
    faults = _box_faults(boxes) + _count_faults(Counter(objects), Counter(name for name, _ in boxes))
    faults = faults or [fault for relation in relations if (fault := _relation_fault(relation, boxes))]
    if faults:
        return Verdict(0.0, Outcome.WRONG, "\n".join(list(dict.fromkeys(faults))[:MAX_SHOWN]))
    return Verdict(1.0, Outcome.CORRECT, "The layout fits the prompt.")


def holds(one: Rect, relation: str, other: Rect) -> bool:
    if relation in SCALE:
        ratio = one.area / other.area
        return relation == SCALE[0 if ratio > 1 + SAME_SIZE else 1 if ratio < 1 - SAME_SIZE else 2]
    x, y = ((one[axis] + one[axis + 2] - other[axis] - other[axis + 2]) / 2 for axis in (0, 1))
    along, across = ((-x, y), (x, y), (-y, x), (y, x))[SPATIAL.index(relation)]
    return along >= MIN_OFFSET and along > abs(across)  # or one diagonal layout would do for two relations


def _unnumbered(name: str) -> str:
    return plain(re.sub(r"\d", "", name))  # as in "2. dog" or "dog 2"


def _box_faults(boxes: list[tuple[str, Rect]]) -> list[str]:
    faults = []
    for name, box in boxes:
        if min(box) < 0 or max(box) > CANVAS:
            faults.append(f"Box: the {name} leaves the canvas, which runs from 0 to {CANVAS}.")
        elif min(box.right - box.left, box.bottom - box.top) < MIN_SIDE:
            faults.append(f"Box: the {name} needs a right and a bottom at least {MIN_SIDE} past its left and top.")
    for (name, box), (other_name, other) in combinations(boxes, 2):
        # A cup may stand before a table, but one dog inside another does not make two.
        if box.coincides(other) or (name == other_name and (box.mostly_in(other) or other.mostly_in(box))):
            faults.append(f"Stacked: the boxes of a {name} and a {other_name} lie on one another.")
    return faults


def _count_faults(asked: Counter[str], given: Counter[str]) -> list[str]:
    faults = [f"Object: the {name} is missing." for name in asked if name not in given]
    faults += [f"Object: the prompt has no {name}." for name in given if name not in asked]
    miscounted = [name for name in asked if given[name] not in (0, asked[name])]
    return faults + [f"Count: {given[name]} of {name}, where the prompt has {asked[name]}." for name in miscounted]


def _relation_fault(text: str, boxes: list[tuple[str, Rect]]) -> str | None:
    first, relation, second = RELATION.split(text)
    met = [holds(a, relation, b) for (m, a), (n, b) in permutations(boxes, 2) if (m, n) == (first, second)]
    if any(met) if first == second else all(met):
        return None
    skill = "Spatial" if relation in SPATIAL else "Scale"
    return f"{skill}: the {first} is not {worded(relation)} the {second}."


def worded(relation: str) -> str:
    return re.sub("^same", "the same", re.sub("^(left|right)", r"to the \1", relation))
