"""Reading a reply's boxes, and checking them against what a prompt asks for."""

import re
from collections import Counter
from itertools import combinations, permutations

from reasonray.core.records import Outcome, Verdict
from reasonray.envs.common.objects import Rect, plain, same_noun
from reasonray.envs.layout.relations import RELATION, SPATIAL, holds, worded

CANVAS = 100  # its width and height
MIN_SIDE = 5
MAX_BOXES = 32
MAX_SHOWN = 5  # faults in one piece of feedback
MAX_NAME = 60  # characters before a box that are read as its name

NamedBox = tuple[str, Rect]

_NUMBER = r"-?(?:\d++(?:\.\d++)?+|\.\d++)"
# Four or more numbers with commas between, such as "35, 5, 65, 40".
_EDGES = re.compile(rf"(?<![\d.])({_NUMBER}(?: ?, {{0,9}}{_NUMBER}){{3,}}+)")


def read_boxes(reply: str) -> list[NamedBox]:
    """Each run of four numbers, named by the words before it on its line, or else as the last one was."""
    boxes = []
    name = ""
    parts = _EDGES.split(reply, maxsplit=MAX_BOXES + 1)  # text and numbers in turn
    for text_before, numbers in zip(parts[::2], parts[1::2], strict=False):
        same_line = text_before.rpartition("\n")[2]
        name = _unnumbered(same_line[-MAX_NAME:]) or name
        edges = numbers.split(",")
        if not name or len(edges) != 4:
            return []  # or a box that cannot be read would escape the checks
        boxes.append((name, Rect(*map(float, edges))))
    return boxes


def grade(objects: list[str], relations: list[str], reply: str) -> Verdict:
    """`objects` has a name for each box that is asked for, and `relations` are such as "dog left of cat"."""
    boxes = read_boxes(reply)
    if not boxes:
        return Verdict(0.0, Outcome.UNPARSED, "Write one line for each object, as name: left, top, right, bottom.")
    if len(boxes) > MAX_BOXES:
        return Verdict(0.0, Outcome.WRONG, f"Count: there are more than {MAX_BOXES} boxes.")
    boxes = [(_as_asked(name, objects), box) for name, box in boxes]
    faults = _box_faults(boxes) + _count_faults(Counter(objects), Counter(name for name, _ in boxes))
    if not faults:
        faults = _relation_faults(relations, boxes)
    if faults:
        distinct = list(dict.fromkeys(faults))
        return Verdict(0.0, Outcome.WRONG, "\n".join(distinct[:MAX_SHOWN]))
    return Verdict(1.0, Outcome.CORRECT, "The layout fits the prompt.")


def _as_asked(name: str, objects: list[str]) -> str:
    """A box's name as the task spells it, if it is one of the task's objects."""
    spellings = {_unnumbered(asked): asked for asked in objects}
    return next((asked for noun, asked in spellings.items() if same_noun(noun, name)), name)


def _unnumbered(name: str) -> str:
    return plain(re.sub(r"\d", "", name))  # as in "2. dog" or "dog 2"


def _box_faults(boxes: list[NamedBox]) -> list[str]:
    faults = []
    for name, box in boxes:
        if min(box) < 0 or max(box) > CANVAS:
            faults.append(f"Box: the {name} leaves the canvas, which runs from 0 to {CANVAS}.")
        elif min(box.width, box.height) < MIN_SIDE:
            faults.append(f"Box: the {name} needs a right and a bottom at least {MIN_SIDE} past its left and top.")
    for (name, box), (other_name, other) in combinations(boxes, 2):
        # A cup may stand before a table, but one dog inside another does not make two.
        is_nested = box.mostly_in(other) or other.mostly_in(box)
        if box.coincides(other) or (name == other_name and is_nested):
            faults.append(f"Stacked: the boxes of a {name} and a {other_name} lie on one another.")
    return faults


def _count_faults(asked: Counter[str], given: Counter[str]) -> list[str]:
    faults = [f"Object: the {name} is missing." for name in asked if name not in given]
    faults += [f"Object: the prompt has no {name}." for name in given if name not in asked]
    miscounted = [name for name in asked if given[name] not in (0, asked[name])]
    return faults + [f"Count: {given[name]} of {name}, where the prompt has {asked[name]}." for name in miscounted]


def _relation_faults(relations: list[str], boxes: list[NamedBox]) -> list[str]:
    faults = []
    for text in relations:
        first, relation, second = RELATION.split(text)
        held = [
            holds(box, relation, other)
            for (name, box), (other_name, other) in permutations(boxes, 2)
            if name == first and other_name == second
        ]
        # "dog left of dog" can hold in only one of a pair's two orders.
        is_met = any(held) if first == second else all(held)
        if not is_met:
            skill = "Spatial" if relation in SPATIAL else "Scale"
            faults.append(f"{skill}: the {first} is not {worded(relation)} the {second}.")
    return faults
