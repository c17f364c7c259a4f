"""A search in few tokens, for a model that is trained from scratch.

A node is named by a letter for each index. Returns to a node go unsaid, and of its leaves only the nearest is written.
"""

import re
from collections.abc import Iterable
from itertools import groupby
from string import ascii_letters

from reasonray.envs.countdown.trace import Event

ROOT = "Search"
GOAL = "!"
CREATED = re.compile(r"^(?P<move>\d+[-+*/]\d+=\d+) (?P<id>[a-zA-Z]+)\n", re.MULTILINE)
VISITED = re.compile(r"^(?P<id>[a-zA-Z]+): .*\n", re.MULTILINE)


def node_id(name: str) -> str:
    return ",".join(["0", *(str(ascii_letters.index(letter)) for letter in name)])


def write(events: Iterable[Event], target: int) -> str:
    news = [event for event in dict.fromkeys(events) if event[0] != "visit" or event[1].path]
    kept: list[Event] = []
    for leaves, run in groupby(news, lambda event: len(event[1].nums) == 1):
        some = list(run)
        kept += [min(some, key=lambda leaf: abs(leaf[1].nums[0] - target))] if leaves else some
    return "\n".join(_line(event, target) for event in kept)


def claimed_path(trace: str) -> list[str] | None:
    """As for the full format. A node's steps are those by which it and its ancestors were created."""
    paths: dict[str, list[str]] = {"": []}
    here: list[str] | None = []
    for line in trace.split("\n"):
        if line.endswith(GOAL):
            if here is None or not re.fullmatch(r"\d+[-+*/]\d+=\d+", line[:-1]):
                raise ValueError("the goal is not an operation on a node that was created")
            return [*here, line[:-1]]
        if (made := CREATED.match(f"{line}\n")) and made["id"][:-1] in paths:
            paths[made["id"]] = [*paths[made["id"][:-1]], made["move"]]
        elif visit := VISITED.match(f"{line}\n"):
            here = paths.get(visit["id"])
    return None


def _line(event: Event, target: int) -> str:
    kind, node = event
    name = "".join(ascii_letters[int(index)] for index in node.id.split(",")[1:])
    if kind == "create":
        return f"{node.path[-1]}{f' {name}' if len(node.nums) > 1 else GOAL if node.nums == (target,) else '.'}"
    return {"start": ROOT, "exit": "Exited", "visit": f"{name}: {' '.join(map(str, node.nums))}"}[kind]
