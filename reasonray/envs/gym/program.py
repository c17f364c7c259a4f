"""All that calls reasoning-gym. It runs in the sandbox, reads a request from its input, and prints a result.

Scorers may `eval` a reply, and so belong there. Generators run there for its fixed hash seed, without which some would
make other rows in each process.
"""

import contextlib
import dataclasses
import io
import json
import sys
from typing import Any

from reasoning_gym.factory import DATASETS, create_dataset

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

    def passes(text: str) -> bool:
        try:
            return bool(dataset.score_answer(text, entry) >= 1)
        except BaseException:  # a reply that is evaluated may even exit
            if gold is not None:
                dataset.score_answer(gold, entry)  # if this raises too, the row is at fault and not the reply
            return False

    if passes(NONSENSE):  # as with `game_of_life_halting`, whose scorer takes any text for True
        return answer.casefold() == str(gold).casefold()
    return passes(answer)


if __name__ == "__main__":
    request = json.load(sys.stdin)
    with contextlib.redirect_stdout(io.StringIO()):  # nothing that a scorer or a reply prints is the result
        result = globals()[request["function"]](**request["arguments"])
    json.dump(result, sys.stdout, default=str)
