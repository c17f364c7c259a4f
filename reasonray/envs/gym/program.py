"""All that calls reasoning-gym. It runs in the sandbox, reads a request from its input, and prints a result.

Scorers may `eval` a reply, and so belong there. Generators run there for its fixed hash seed, without which some would
make other rows in each process.
"""

import ast
import contextlib
import dataclasses
import io
import json
import sys
from collections.abc import Callable
from typing import Any

import sympy
from reasoning_gym.factory import DATASETS, create_dataset
from sympy.parsing import sympy_parser

NONSENSE = "qzx vjk"
GRID_KINDS = ("arc_agi", "rearc")  # they compare tuples, which JSON has made lists


def settings() -> dict[str, list[str]]:
    """The names of each kind's settings. `composite` only mixes the others."""
    return {
        kind: [field.name for field in dataclasses.fields(config) if field.name not in ("seed", "size")]
        for kind, (_, config) in DATASETS.items()
        if kind != "composite"
    }


def generate(kind: str, config: dict[str, Any], seed: int, start: int, stop: int) -> list[dict[str, Any]]:
    dataset = create_dataset(kind, seed=seed, size=stop, **config)
    return [dataset[index] for index in range(start, stop)]


def is_right(kind: str, config: dict[str, Any], entry: dict[str, Any], answer: str) -> bool:
    """Only a score of 1 is right: scorers give a little for any answer, and more for one that contains the gold."""
    dataset = create_dataset(kind, **({"seed": 0, "size": 1} | config))
    if kind in GRID_KINDS:
        entry["metadata"]["output"] = tuple(map(tuple, entry["metadata"]["output"]))
    gold = entry["answer"]
    # A reply that ran as code could read the gold answer, or write this program's result itself.
    dataset.score_answer.__globals__["eval"] = _eval_data
    sympy_parser.eval_expr = _eval_formula

    def passes(text: str) -> bool:
        try:
            return bool(dataset.score_answer(text, entry) >= 1)
        except Exception:
            if gold is not None:
                dataset.score_answer(gold, entry)  # if this raises too, the row is at fault and not the reply
            return False

    if passes(NONSENSE):  # as with `game_of_life_halting`, whose scorer takes any text for True
        return answer.casefold() == str(gold).casefold()
    return passes(answer)


def _eval_data(source: str) -> Any:
    """For a scorer's `eval`: literals and operators, and no name."""
    return eval(_compiled(source, allows=lambda name: False), {"__builtins__": {}})


def _eval_formula(source: str, local_names: dict[str, Any], global_names: dict[str, Any]) -> Any:
    """For the `eval` in which SymPy's parser ends. Its names include Python's `exec` and `open`."""

    def allows(name: str) -> bool:
        return name in local_names or _is_mathematical(global_names.get(name))

    return eval(_compiled(source, allows), global_names, local_names)


def _is_mathematical(value: Any) -> bool:
    if isinstance(value, type):
        return issubclass(value, sympy.Basic)
    return isinstance(value, sympy.Basic) or value in (sympy.sqrt, sympy.cbrt, sympy.root, abs, pow)


def _compiled(source: str, allows: Callable[[str], bool]) -> Any:
    """Raises ValueError for an expression with an attribute, or with a name that is not allowed."""
    tree = ast.parse(source.strip(), mode="eval")
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) or (isinstance(node, ast.Name) and not allows(node.id)):
            raise ValueError("an answer is not a program")
    return compile(tree, "<answer>", "eval")


if __name__ == "__main__":
    request = json.load(sys.stdin)
    with contextlib.redirect_stdout(io.StringIO()):  # nothing that a scorer or a reply prints is the result
        result = globals()[request["function"]](**request["arguments"])
    json.dump(result, sys.stdout, default=str)
