"""The `TraceFormat` that writes a search in few tokens, for a model that is trained from scratch.

    Search
    3*5=15 a
    a: 11 15
    11+15=26!

A node is named by a letter for each index of its id. Returns to a node are not written, and of a node's leaves only
the one nearest the target is.
"""

import re
from collections.abc import Iterable
from itertools import groupby
from string import ascii_letters

from reasonray.envs.countdown.trace import ROOT_ID, Event

FIRST_LINE = "Search"
GOAL = "!"
_MOVE = r"\d+[-+*/]\d+=\d+"
CREATED = re.compile(rf"^(?P<move>{_MOVE}) (?P<name>[a-zA-Z]+)\n", re.MULTILINE)
VISITED = re.compile(r"^(?P<name>[a-zA-Z]+): .*\n", re.MULTILINE)


def node_id(name: str) -> str:
    indices = [str(ascii_letters.index(letter)) for letter in name]
    return ",".join([ROOT_ID, *indices])


def write(events: Iterable[Event], target: int) -> str:
    # A return to a node repeats an event, or else is a visit to the root.
    without_returns = [(kind, node) for kind, node in dict.fromkeys(events) if kind != "visit" or node.path]
    kept: list[Event] = []
    for are_leaves, run in groupby(without_returns, key=lambda event: event[1].is_leaf):
        if are_leaves:
            kept.append(min(run, key=lambda event: abs(event[1].nums[0] - target)))
        else:
            kept.extend(run)
    return "\n".join(_line(event, target) for event in kept)


def claimed_path(trace: str) -> list[str] | None:
    """The moves that created the last visited node and its ancestors, and the move that claims the goal."""
    paths: dict[str, list[str]] = {"": []}  # by the name of their node; the root's is empty
    current_path: list[str] | None = []
    for line in trace.split("\n"):
        if line.endswith(GOAL):
            move = line.removesuffix(GOAL)
            if current_path is None or not re.fullmatch(_MOVE, move):
                raise ValueError("the goal is not an operation on a node that was created")
            return [*current_path, move]
        if created := CREATED.match(f"{line}\n"):
            parent = created["name"][:-1]
            if parent in paths:
                paths[created["name"]] = [*paths[parent], created["move"]]
        elif visited := VISITED.match(f"{line}\n"):
            current_path = paths.get(visited["name"])
    return None


def _name(node_id: str) -> str:
    _root, *indices = node_id.split(",")
    return "".join(ascii_letters[int(index)] for index in indices)


def _line(event: Event, target: int) -> str:
    kind, node = event
    if kind == "start":
        return FIRST_LINE
    if kind == "exit":
        return "Exited"
    if kind == "visit":
        return f"{_name(node.id)}: {' '.join(map(str, node.nums))}"
    move = node.path[-1]
    if not node.is_leaf:
        return f"{move} {_name(node.id)}"
    return f"{move}{GOAL}" if node.nums == (target,) else f"{move}."
