"""Subgoal augmentation (Moon et al. 2025): steers a failed search one step along a known solution.

The nodes on the solution's path are the subgoals. The trace is followed through those that it reached. Then it is cut
short, and edited so that it ends at the next one.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import NamedTuple

from reasonray.envs.countdown.puzzle import Move, Puzzle
from reasonray.envs.countdown.search import direct
from reasonray.envs.countdown.trace import ROOT_ID, EventKind, Node, TraceFormat


class _Span(NamedTuple):
    """The lines on which a trace creates or visits a node."""

    id: str
    start: int
    end: int

    @property
    def parent_id(self) -> str:
        return self.id.rpartition(",")[0]


@dataclass(frozen=True)
class _Trace:
    text: str
    creations: list[_Span]
    visits: list[_Span]

    def children(self, parent_id: str, start: int) -> list[_Span]:
        """Where a node's children are created, from this position on."""
        return [span for span in self.creations if span.parent_id == parent_id and span.start >= start]

    def visits_to(self, creation: _Span) -> list[_Span]:
        return [visit for visit in self.visits if visit.id == creation.id and visit.start > creation.start]

    def lines(self, span: _Span) -> str:
        return self.text[span.start : span.end]


def splice(text: str, puzzle: Puzzle, solution: Sequence[Move], trace_format: TraceFormat, rng: Random) -> str:
    """The trace for the model to continue."""

    def write(kind: EventKind, node: Node) -> str:
        return trace_format.write([(kind, node)], puzzle.target) + "\n"

    text += "\n"
    opening = write("start", Node(ROOT_ID, puzzle.nums))
    root = re.search(f"^{re.escape(opening)}", text, re.MULTILINE)
    if not root:
        return opening
    trace = _consistent_part(text[root.start() :], trace_format)

    # The last subgoal that the trace reached, and where its first visit ends.
    reached_id = ROOT_ID
    reached_at = len(opening)
    *subgoals, goal = [node for kind, node in direct(puzzle, solution) if kind == "create"]
    for subgoal in subgoals:
        children = trace.children(reached_id, reached_at)
        in_place_of = {child: replace(subgoal, id=child.id) for child in children}
        creation = next(
            (child for child in children if trace.lines(child) == write("create", in_place_of[child])), None
        )
        if creation:
            arrival = write("visit", in_place_of[creation])
            visit = next((visit for visit in trace.visits_to(creation) if trace.lines(visit) == arrival), None)
            if visit is None:  # the subgoal was created and never visited, so visit it
                return trace.text[: creation.end] + arrival
            reached_id = creation.id
            reached_at = visit.end
        elif explored := [child for child in children if trace.visits_to(child)]:
            # The subgoal takes the place of a child that was explored in vain.
            replaced = rng.choice(explored)
            node = in_place_of[replaced]
            between = trace.text[replaced.end : trace.visits_to(replaced)[0].start]
            return trace.text[: replaced.start] + write("create", node) + between + write("visit", node)
        else:  # nothing was explored, so the subgoal becomes the first child
            node = replace(subgoal, id=f"{reached_id},0")
            return trace.text[:reached_at] + write("create", node) + write("visit", node)
    return trace.text[:reached_at] + write("create", goal).rstrip()  # every subgoal was reached, so the goal is next


def _consistent_part(text: str, trace_format: TraceFormat) -> _Trace:
    """A trace up to a false claim of the goal, or to a node that has a used id or an unvisited parent.

    Whatever was spliced in after one of these would be misread.
    """
    text = text.partition(trace_format.GOAL)[0]

    def spans(pattern: re.Pattern[str]) -> list[_Span]:
        return [_Span(trace_format.node_id(lines["name"]), *lines.span()) for lines in pattern.finditer(text)]

    creations = spans(trace_format.CREATED)
    visits = spans(trace_format.VISITED)
    first_visit = {ROOT_ID: 0}
    for visit in visits:
        first_visit.setdefault(visit.id, visit.start)

    used_ids = set()
    for index, creation in enumerate(creations):
        parent_was_visited = first_visit.get(creation.parent_id, len(text)) <= creation.start
        if creation.id in used_ids or not parent_was_visited:
            earlier_visits = [visit for visit in visits if visit.start < creation.start]
            return _Trace(text[: creation.start], creations[:index], earlier_visits)
        used_ids.add(creation.id)
    return _Trace(text, creations, visits)
