"""Reads what a row asks for, its `objects` and `relations`, and names the skill that it tests."""

import ast
import re
from collections import Counter
from typing import Any

from reasonray.core.errors import Unusable
from reasonray.envs.common.objects import plain
from reasonray.envs.layout import vpeval
from reasonray.envs.layout.grader import MAX_BOXES
from reasonray.envs.layout.relations import RELATION, SCALE, SPATIAL

MAX_CELL = 10_000  # characters


def read_row(row: dict[str, Any]) -> dict[str, Any]:
    """Give a row its `objects` and `relations` as lists of plain text, and a `skill`."""
    objects = _items(row, "objects")
    relations = _items(row, "relations")
    if objects and all(isinstance(item, dict) for item in objects):
        objects, relations = vpeval.from_objects(objects)
    elif not objects and row.get("code"):
        objects, relations = vpeval.from_program(str(row.pop("code")))
    elif "objects" not in row:
        raise ValueError("no `objects`, the names of what the prompt asks for")
    if not objects:
        raise Unusable("it names no objects to lay out")

    objects = [plain(str(item)) for item in objects]
    relations = [plain(str(item)) for item in relations]
    if len(objects) > MAX_BOXES or not all(re.fullmatch(r"\D{1,40}", name) for name in objects):
        raise ValueError(f"`objects` holds up to {MAX_BOXES} short names without digits, one for each box")
    for relation in relations:
        _check_relation(relation, objects)

    skill = row.get("skill") or _skill(row, objects, relations)
    if "text" in row and "prompt" not in row:
        row["prompt"] = row.pop("text")
    return row | {"objects": objects, "relations": relations, "skill": skill}


def _items(row: dict[str, Any], column: str) -> list[Any]:
    """A column's list, which may be written out in a table's cell."""
    value = row.get(column) or []
    if isinstance(value, list):
        return value
    text = str(value).strip()
    if len(text) > MAX_CELL:
        raise ValueError(f"`{column}` may hold at most {MAX_CELL:,} characters")
    if not text.startswith("["):
        return [item for item in re.split(r"[,;|\n]", text) if item.strip()]
    try:
        return list(ast.literal_eval(re.sub(r": ?null\b", ": None", text)))  # JSON, or a list as pandas writes it
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        raise ValueError(f"`{column}` opens a list, and is not one: {text[:40]}") from None


def _check_relation(text: str, objects: list[str]) -> None:
    match RELATION.split(text):
        case [first, _, second] if Counter([first, second]) <= Counter(objects):
            return
    raise ValueError(f"the relation '{text[:60]}' should join two of `objects` by: {', '.join(SPATIAL + SCALE)}")


def _skill(row: dict[str, Any], objects: list[str], relations: list[str]) -> str:
    if any(RELATION.split(relation)[1] in SPATIAL for relation in relations):
        return "spatial"
    if relations:
        return "scale"
    has_repeats = len(set(objects)) < len(objects)
    if has_repeats or str(row.get("id")).startswith("count_"):  # VPEval also counts "1 dog"
        return "count"
    return "object"
