"""Layouts for text-to-image prompts: the model writes objects and their boxes, which are checked by geometry."""

import ast
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from reasonray.config.locations import GENERATED
from reasonray.config.schema import Source
from reasonray.core.errors import Unusable, suggest
from reasonray.core.records import Task, Verdict
from reasonray.envs.base import Box, Extended, OneAnswer
from reasonray.envs.common.files import keyed_rows, whole_json
from reasonray.envs.common.objects import plain
from reasonray.envs.layout import grader, vpeval
from reasonray.envs.layout.generate import MAX_PROMPTS, SPLITS, generate
from reasonray.envs.layout.grader import CANVAS, MAX_BOXES, MIN_SIDE, RELATION, SCALE, SPATIAL

DEFAULT_LIMIT = 1000
MAX_CELL = 10_000  # characters


class Layout(OneAnswer, Extended):
    breakdown = "skill"
    system = (
        "Lay out the picture that the user describes. Write one line for each object that it names, and nothing else:\n"
        "name: left, top, right, bottom\n"
        f"The canvas runs from 0 to {CANVAS}, from the top left. A box is at least {MIN_SIDE} wide and high, and "
        "does not cover another. For example, for a vest above a wagon:\nvest: 35, 5, 65, 40\nwagon: 20, 50, 80, 95"
    )

    def __init__(self, seed: int = 0) -> None:
        self._seed = seed

    def rows(self, source: Source, split: str) -> Iterable[dict[str, Any]] | None:
        if source.path == GENERATED:
            if split not in SPLITS:
                raise ValueError(f"no split '{split}'; {suggest(split, dict.fromkeys(SPLITS))}")
            if (limit := source.limit or DEFAULT_LIMIT) > MAX_PROMPTS:
                raise ValueError(f"a split has at most {MAX_PROMPTS:,} prompts; lower `limit`")
            return generate(split, limit, self._seed)
        if isinstance(content := whole_json(source.path), dict) and isinstance(rows := content.get("data"), list):
            return rows if all(isinstance(row, dict) for row in rows) else None
        return keyed_rows(content)

    def read_row(self, row: dict[str, Any]) -> dict[str, Any]:
        objects, relations = _items(row, "objects"), _items(row, "relations")
        if objects and all(isinstance(item, dict) for item in objects):
            objects, relations = vpeval.from_objects(objects)
        elif not objects and row.get("code"):
            objects, relations = vpeval.from_program(str(row.pop("code")))
        elif "objects" not in row:
            raise ValueError("no `objects`, the names of what the prompt asks for")
        if not objects:
            raise Unusable("it names no objects to lay out")
        objects, relations = ([plain(str(item)) for item in items] for items in (objects, relations))
        if len(objects) > MAX_BOXES or not all(re.fullmatch(r"\D{1,40}", name) for name in objects):
            raise ValueError(f"`objects` holds up to {MAX_BOXES} short names without digits, one for each box")
        skills = {_skill(relation, objects) for relation in relations}
        counted = len(set(objects)) < len(objects) or str(row.get("id")).startswith("count_")  # VPEval's "1 dog"
        skill = row.get("skill") or max(skills, default="count" if counted else "object")
        named = {"prompt": row.pop("text")} if "text" in row and "prompt" not in row else {}
        return row | named | {"objects": objects, "relations": relations, "skill": skill}

    def grade(self, task: Task, response: str) -> Verdict:
        return grader.grade(task.row["objects"], task.row["relations"], response)

    @staticmethod
    def sketch(reply: str) -> list[Box]:
        boxes = [(name, [min(max(edge / CANVAS, 0), 1) for edge in box]) for name, box in grader.read_boxes(reply)]
        return [Box(name, min(a, c), min(b, d), max(a, c), max(b, d)) for name, (a, b, c, d) in boxes]


def _items(row: dict[str, Any], column: str) -> list[Any]:
    """A list, or a table's cell that holds one."""
    if isinstance(value := row.get(column) or [], list):
        return value
    if len(text := str(value).strip()) > MAX_CELL:
        raise ValueError(f"`{column}` may hold at most {MAX_CELL:,} characters")
    if not text.startswith("["):
        return [item for item in re.split(r"[,;|\n]", text) if item.strip()]
    try:
        return list(ast.literal_eval(re.sub(r": ?null\b", ": None", text)))  # JSON, or a list as pandas writes it
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        raise ValueError(f"`{column}` opens a list, and is not one: {text[:40]}") from None


def _skill(text: str, objects: list[str]) -> str:
    if len(parts := RELATION.split(text)) != 3 or Counter(parts[::2]) - Counter(objects):
        raise ValueError(f"the relation '{text[:60]}' should join two of `objects` by: {', '.join(SPATIAL + SCALE)}")
    return "spatial" if parts[1] in SPATIAL else "scale"
