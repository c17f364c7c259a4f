"""Subgoal augmentation (Moon et al. 2025): steer a failed search one step along a known solution."""

import re
from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import Any, NamedTuple

from reasonray.envs.countdown.puzzle import Move, Puzzle
from reasonray.envs.countdown.search import direct
from reasonray.envs.countdown.trace import Node


class _Seen(NamedTuple):
    """Where a trace creates or visits a node."""

    id: str
    start: int
    end: int


def splice(text: str, puzzle: Puzzle, solution: Sequence[Move], form: Any, rng: Random) -> str:
    """The trace for the model to continue. `form` is the module of its format, `trace` or `compact`."""

    def written(kind: str, node: Node) -> str:
        return form.write([(kind, node)], puzzle.target) + "\n"

    anchor = Node("0", puzzle.nums)
    if not (root := re.search(f"(?m)^{re.escape(written('start', anchor))}", text := text + "\n")):
        return written("start", anchor)
    text, created, visited = _sound_part(text[root.start() :], form)
    after = len(root[0])  # the end of the anchor's first state line
    *subgoals, goal = (node for kind, node in direct(puzzle, tuple(solution)) if kind == "create")
    for subgoal in subgoals:
        children = [child for child in created if child.id.rpartition(",")[0] == anchor.id and child.start >= after]
        visits = {child: [v for v in visited if v.id == child.id and v.start > child.start] for child in children}
        wanted = {child: replace(subgoal, id=child.id) for child in children}
        if right := next((c for c in children if text[c.start : c.end] == written("create", wanted[c])), None):
            arrival = written("visit", wanted[right])
            if not (visit := next((v for v in visits[right] if text[v.start : v.end] == arrival), None)):
                return text[: right.end] + arrival  # B: created, and never visited
            anchor, after = wanted[right], visit.end
        elif explored := [child for child in children if visits[child]]:  # D: it takes an explored child's place
            old = rng.choice(explored)
            between = text[old.end : visits[old][0].start]
            return text[: old.start] + written("create", wanted[old]) + between + written("visit", wanted[old])
        else:  # C: nothing was explored
            new = replace(subgoal, id=f"{anchor.id},0")
            return text[:after] + written("create", new) + written("visit", new)
    return text[:after] + written("create", goal).rstrip()  # A: the goal is next


def _sound_part(text: str, form: Any) -> tuple[str, list[_Seen], list[_Seen]]:
    """A trace up to a false claim of the goal, or to a node that has a used id or an unvisited parent.

    Whatever was spliced in after one of these would be misread.
    """
    text = text.partition(form.GOAL)[0]
    created, visited = (
        [_Seen(form.node_id(found["id"]), *found.span()) for found in pattern.finditer(text)]
        for pattern in (form.CREATED, form.VISITED)
    )
    opened, known = {visit.id: visit.start for visit in reversed(visited)} | {"0": 0}, set()
    for number, node in enumerate(created):
        if node.id in known or opened.get(node.id.rpartition(",")[0], len(text)) > node.start:
            return text[: node.start], created[:number], [visit for visit in visited if visit.start < node.start]
        known.add(node.id)
    return text, created, visited
