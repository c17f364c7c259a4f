"""A search as a list of events, and the text that a model reads and writes for them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from reasonray.envs.countdown.puzzle import Move, Numbers

STATE, EXPLORE, GOAL = "Current State:", "Exploring Operation:", "equal: Goal Reached"
CREATED = re.compile(rf"^{EXPLORE} .*\nGenerated Node #(?P<id>0(?:,\d+)+): .*\n", re.MULTILINE)
VISITED = re.compile(rf"^Moving to Node #(?P<id>0(?:,\d+)*)\n{STATE} .*\n", re.MULTILINE)
_STEP = re.compile(r"\d+ *[-+*/] *\d+ *= *-?\d+(\.\d+)?")


@dataclass(frozen=True)
class Node:
    id: str  # the root's is 0, and a child's is its parent's and its own index: 0,2,1
    nums: Numbers
    path: tuple[Move, ...] = ()


# A search starts at the root, creates children, and visits nodes. It exits when it has no node left.
Event = tuple[Literal["start", "create", "visit", "exit"], Node]


def node_id(name: str) -> str:
    return name


def write(events: Iterable[Event], target: int) -> str:
    return "\n".join(line for event in events for line in _lines(event, target))


def claimed_path(trace: str) -> list[str] | None:
    """The steps by which a trace first claims the goal, or None if it never does. ValueError if they are garbled."""
    if not (goal := re.search(rf"\b{GOAL}", trace)):
        return None
    state, explored = (_last_line(trace[: goal.start()], label) for label in (STATE, EXPLORE))
    listed = re.fullmatch(r"\[(.*)\]", state.partition("Operations:")[2].strip())
    if not listed:
        raise ValueError("no state line lists the operations before the goal")
    steps = [step.strip("'\" ") for step in [*filter(None, listed[1].split(",")), explored.partition(",")[0]]]
    if not all(map(_STEP.fullmatch, steps)):
        raise ValueError("an operation on the way to the goal is not of the form 2+3=5")
    return steps


def _last_line(text: str, label: str) -> str:
    _, found, rest = text.rpartition(label)
    return rest.partition("\n")[0] if found else ""


def _lines(event: Event, target: int) -> list[str]:
    kind, node = event
    nums = list(node.nums)
    if kind == "exit":
        return ["Exited"]
    if kind != "create":
        state = f"{STATE} {target}:{nums}, Operations: {[str(move) for move in node.path]}"
        return [state] if kind == "start" else [f"Moving to Node #{node.id}", state]
    explore = f"{EXPLORE} {node.path[-1]}, Resulting Numbers: {nums}"
    if len(nums) > 1:
        return [explore, f"Generated Node #{node.id}: {target}:{nums} Operation: {node.path[-1]}"]
    return [explore, f"{nums[0]},{target} {GOAL if nums[0] == target else 'unequal: No Solution'}"]
