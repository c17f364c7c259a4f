"""Prompts for each skill, with a layout that fits."""

from collections.abc import Iterator
from random import Random
from typing import Any

from reasonray.core.records import derive_seed
from reasonray.envs.common.objects import Rect
from reasonray.envs.layout.grader import SCALE, SPATIAL, holds, worded

MAX_PROMPTS = 10_000  # the smallest split holds a few more
SPLITS = ("train",) * 7 + ("warm_start", "validation", "test")  # by their shares
# VPEval's skill prompts name COCO's 80 classes. None of those is here, so no prompt can be one of VPEval's.
NOUNS = """
    acorn anchor ant balloon barrel basket bell bucket button cabin camel camera candle castle coin crab crown drum
    duck eagle egg envelope feather flag frog goat guitar hammer hat helmet igloo kettle key ladder lamp lemon lion
    lizard mushroom onion otter owl panda pear pencil penguin piano pillow pumpkin rabbit robot rocket shovel snail
    swan tent tiger tractor turtle violin
""".split()  # noqa: SIM905
FRAMES = ("", "a photo of ", "a picture of ", "an image of ", "a drawing of ")


def generate(split: str, limit: int, seed: int) -> Iterator[dict[str, Any]]:
    rng, seen = Random(derive_seed(seed, split)), set[str]()
    while len(seen) < limit:
        phrase, objects, relation = _draw(rng)
        prompt = rng.choice(FRAMES) + phrase
        # By its objects, so that no split holds another's prompt in other words.
        if prompt not in seen and SPLITS[derive_seed(sorted(objects)) % len(SPLITS)] == split:
            seen.add(prompt)
            row = {"id": f"{split}-{len(seen)}", "question": prompt, "solution": _solve(objects, relation, rng)}
            yield row | {"objects": objects, "relations": [f" {relation} ".join(objects)] if relation else []}


def _draw(rng: Random) -> tuple[str, list[str], str]:
    skill, nouns = rng.choice(["object", "count", SPATIAL, SCALE]), rng.sample(NOUNS, 2)
    first, second = (f"{'an' if noun[0] in 'aeiou' else 'a'} {noun}" for noun in nouns)
    if skill == "object":
        return first, nouns[:1], ""
    if skill == "count":
        count, word = rng.choice([(2, "two"), (3, "three"), (4, "four")])
        return f"{rng.choice([count, word])} {nouns[0]}s", nouns[:1] * count, ""
    relation = rng.choice(skill)
    return f"{first} that is {worded(relation)} {second}", nouns, relation


def _solve(objects: list[str], relation: str, rng: Random) -> str:
    """Squares in different quarters of the canvas."""
    while True:
        corners = rng.sample([(10, 10), (55, 10), (10, 55), (55, 55)], len(objects))
        boxes = [Rect(x, y, x + (side := rng.choice([20, 35])), y + side) for x, y in corners]
        if not relation or holds(boxes[0], relation, boxes[1]):
            return "\n".join(f"{name}: {', '.join(map(str, box))}" for name, box in zip(objects, boxes, strict=True))
