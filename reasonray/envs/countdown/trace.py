"""A search as a list of events, and the full format in which a model reads and writes them (Stream of Search's).

Current State: 26:[3, 5, 11], Operations: []
Exploring Operation: 3*5=15, Resulting Numbers: [11, 15]
Generated Node #0,0: 26:[11, 15] Operation: 3*5=15
Moving to Node #0,0
Current State: 26:[11, 15], Operations: ['3*5=15']
Exploring Operation: 11+15=26, Resulting Numbers: [26]
26,26 equal: Goal Reached
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, Protocol

from reasonray.envs.countdown.puzzle import Move, Numbers

ROOT_ID = "0"


@dataclass(frozen=True)
class Node:
    id: str  # a child's is its parent's and its own index: 0,2,1
    nums: Numbers  # the numbers that are left
    path: tuple[Move, ...] = ()  # the moves that led here

    @property
    def is_leaf(self) -> bool:
        return len(self.nums) == 1

    def child(self, index: int, move: Move, nums: Numbers) -> "Node":
        return Node(f"{self.id},{index}", nums, (*self.path, move))


# A search starts at the root, creates children, and visits nodes. It exits when it has no node left.
EventKind = Literal["start", "create", "visit", "exit"]
Event = tuple[EventKind, Node]


class TraceFormat(Protocol):
    """A way to write a search as text. This module is one, and `compact` is the other."""

    GOAL: str  # the text that claims the goal
    CREATED: re.Pattern[str]  # the lines that create a node other than a leaf; the group `name` names it
    VISITED: re.Pattern[str]  # the lines that visit a node, with the same group

    def node_id(self, name: str) -> str:
        """The id of the node that the text calls by this name."""

    def write(self, events: Iterable[Event], target: int) -> str: ...

    def claimed_path(self, trace: str) -> list[str] | None:
        """The steps by which a trace first claims the goal, or None if it never does. ValueError if garbled."""


STATE = "Current State:"
EXPLORE = "Exploring Operation:"
GOAL = "equal: Goal Reached"
CREATED = re.compile(rf"^{EXPLORE} .*\nGenerated Node #(?P<name>0(?:,\d+)+): .*\n", re.MULTILINE)
VISITED = re.compile(rf"^Moving to Node #(?P<name>0(?:,\d+)*)\n{STATE} .*\n", re.MULTILINE)
_STEP = re.compile(r"\d+ *[-+*/] *\d+ *= *-?\d+(\.\d+)?")  # 3*5=15, whether or not it is legal


def node_id(name: str) -> str:
    return name


def write(events: Iterable[Event], target: int) -> str:
    return "\n".join(line for event in events for line in _lines(event, target))


def claimed_path(trace: str) -> list[str] | None:
    """The operations of the last state before the goal, and the one that was explored from there."""
    goal = re.search(rf"\b{GOAL}", trace)
    if not goal:
        return None
    before_goal = trace[: goal.start()]
    _, _, operations = _after_last(STATE, before_goal).partition("Operations:")
    listed = re.fullmatch(r"\[(.*)\]", operations.strip())
    if not listed:
        raise ValueError("no state line lists the operations before the goal")
    earlier_steps = [step for step in listed[1].split(",") if step]
    last_step, _, _ = _after_last(EXPLORE, before_goal).partition(",")
    steps = [step.strip("'\" ") for step in [*earlier_steps, last_step]]
    if not all(map(_STEP.fullmatch, steps)):
        raise ValueError("an operation on the way to the goal is not of the form 2+3=5")
    return steps


def _after_last(label: str, text: str) -> str:
    """The rest of the last line that has this label, or an empty string."""
    _, found, rest = text.rpartition(label)
    return rest.partition("\n")[0] if found else ""


def _lines(event: Event, target: int) -> list[str]:
    kind, node = event
    if kind == "start":
        return [_state_line(node, target)]
    if kind == "visit":
        return [f"Moving to Node #{node.id}", _state_line(node, target)]
    if kind == "exit":
        return ["Exited"]
    move = node.path[-1]
    nums = list(node.nums)
    exploring = f"{EXPLORE} {move}, Resulting Numbers: {nums}"
    if not node.is_leaf:
        return [exploring, f"Generated Node #{node.id}: {target}:{nums} Operation: {move}"]
    outcome = GOAL if nums[0] == target else "unequal: No Solution"
    return [exploring, f"{nums[0]},{target} {outcome}"]


def _state_line(node: Node, target: int) -> str:
    operations = [str(move) for move in node.path]
    return f"{STATE} {target}:{list(node.nums)}, Operations: {operations}"
