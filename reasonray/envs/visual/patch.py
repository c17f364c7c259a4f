"""The image API as a program sees it. This file's text runs in the sandbox, and asks the worker over descriptor 3."""

import json
import os
from typing import Any

from reasonray.sandbox import script


class Patch:
    def __init__(self, left: float, top: float, right: float, bottom: float) -> None:
        self.left, self.top, self.right, self.bottom = left, top, right, bottom
        self.width, self.height = right - left, bottom - top
        self.center_x, self.center_y = (left + right) / 2, (top + bottom) / 2

    def find(self, name: str) -> list["Patch"]:
        return [Patch(*box) for box in self._ask("find", name)]

    def exists(self, name: str) -> bool:
        return bool(self.find(name))

    def verify_property(self, name: str, attribute: str) -> bool:
        return self._ask("verify", name, attribute)

    def simple_query(self, question: str) -> str:
        return self._ask("query", question)

    def best_text_match(self, labels: list[str]) -> str:
        if isinstance(labels, str):
            raise TypeError("best_text_match takes a list of labels")
        return self._ask("choose", *labels)

    def crop(self, left: float, top: float, right: float, bottom: float) -> "Patch":
        left, top = max(left, self.left), max(top, self.top)
        return Patch(left, top, max(left, min(right, self.right)), max(top, min(bottom, self.bottom)))

    def _ask(self, call: str, *texts: str) -> Any:
        os.write(3, json.dumps([call, [self.left, self.top, self.right, self.bottom], texts]).encode() + b"\n")
        with os.fdopen(3, "rb", closefd=False) as replies:
            refusal, value = json.loads(replies.readline())
        if refusal:
            raise ValueError(refusal)
        return value


def run(program: str, box: list[float]) -> None:
    """Print what the program's function returns, as the last line."""
    script.execute(program, module := script.new_module("program"))
    vars(module)["image"] = Patch(*box)
    script.execute("returned = answer(image)", module)
    if not isinstance(value := module.returned, str | int):
        raise SystemExit(f"answer(image) should return text, and returned a {type(value).__name__}")
    print("\n" + " ".join(str(value).split()))
