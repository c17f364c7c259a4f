"""The image API as a program sees it. This file's text runs in the sandbox, and asks the worker over descriptor 3."""

import json
import os
from typing import Any

from reasonray.sandbox import script


class Patch:
    """A rectangle of the image. The system prompt describes its members to the model."""

    def __init__(self, left: float, top: float, right: float, bottom: float) -> None:
        self.left = left
        self.top = top
        self.right = right
        self.bottom = bottom
        self.width = right - left
        self.height = bottom - top
        self.center_x = (left + right) / 2
        self.center_y = (top + bottom) / 2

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
        """The part of this patch within these edges, which is empty if there is none."""
        left = max(left, self.left)
        top = max(top, self.top)
        right = max(left, min(right, self.right))
        bottom = max(top, min(bottom, self.bottom))
        return Patch(left, top, right, bottom)

    def _ask(self, call: str, *texts: str) -> Any:
        request = [call, [self.left, self.top, self.right, self.bottom], texts]
        os.write(3, json.dumps(request).encode() + b"\n")
        with os.fdopen(3, "rb", closefd=False) as replies:
            refusal, value = json.loads(replies.readline())
        if refusal:
            raise ValueError(refusal)
        return value


def run(program: str, box: list[float]) -> None:
    """Print what the program's function returns, as the last line."""
    module = script.new_module("program")
    script.execute(program, module)
    vars(module)["image"] = Patch(*box)
    script.execute("returned = answer(image)", module)
    value = module.returned
    if not isinstance(value, str | int):
        raise SystemExit(f"answer(image) should return text, and returned a {type(value).__name__}")
    print("\n" + " ".join(str(value).split()))
