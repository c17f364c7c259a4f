"""Layouts for text-to-image prompts: the model writes objects and their boxes, which are checked by geometry."""

from collections.abc import Iterable
from typing import Any

from reasonray.config.locations import GENERATED
from reasonray.config.schema import Source
from reasonray.core.errors import suggest
from reasonray.core.records import Task, Verdict
from reasonray.envs.base import Box, Extended, OneAnswer
from reasonray.envs.common.files import keyed_rows, whole_json
from reasonray.envs.layout import grader
from reasonray.envs.layout.generate import MAX_PROMPTS, SPLITS, generate
from reasonray.envs.layout.grader import CANVAS, MIN_SIDE
from reasonray.envs.layout.rows import read_row

DEFAULT_LIMIT = 1000  # generated prompts in a split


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
            return self._generated_rows(split, source.limit or DEFAULT_LIMIT)
        content = whole_json(source.path)
        if isinstance(content, dict) and isinstance(content.get("data"), list):  # VPEval's skill files
            rows = content["data"]
            return rows if all(isinstance(row, dict) for row in rows) else None
        return keyed_rows(content)

    def _generated_rows(self, split: str, limit: int) -> Iterable[dict[str, Any]]:
        if split not in SPLITS:
            raise ValueError(f"no split '{split}'; {suggest(split, dict.fromkeys(SPLITS))}")
        if limit > MAX_PROMPTS:
            raise ValueError(f"a split has at most {MAX_PROMPTS:,} prompts; lower `limit`")
        return generate(split, limit, self._seed)

    def read_row(self, row: dict[str, Any]) -> dict[str, Any]:
        return read_row(row)

    def grade(self, task: Task, response: str) -> Verdict:
        return grader.grade(task.row["objects"], task.row["relations"], response)

    @staticmethod
    def sketch(reply: str) -> list[Box]:
        """The reply's boxes, cut to the canvas. Edges in the wrong order are swapped, so that each can be drawn."""
        boxes = []
        for name, box in grader.read_boxes(reply):
            left, top, right, bottom = (min(max(edge / CANVAS, 0), 1) for edge in box)
            boxes.append(Box(name, min(left, right), min(top, bottom), max(left, right), max(top, bottom)))
        return boxes
