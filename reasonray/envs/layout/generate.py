"""Generated tasks: prompts for each of VPEval's skills, each with a layout that fits it."""

from collections.abc import Iterator
from functools import cache
from random import Random
from typing import Any

from reasonray.core.records import derive_seed
from reasonray.envs.common.objects import Rect
from reasonray.envs.layout.relations import SCALE, SPATIAL, holds, worded

MAX_PROMPTS = 10_000  # the smallest split holds a few more
SPLITS = ("train",) * 7 + ("warm_start", "validation", "test")  # each as often as its share, in tenths
# VPEval's skill prompts name COCO's 80 classes. None of those is here, so no prompt can be one of VPEval's.
NOUNS = """
    acorn anchor ant balloon barrel basket bell bucket button cabin camel camera candle castle coin crab crown drum
    duck eagle egg envelope feather flag frog goat guitar hammer hat helmet igloo kettle key ladder lamp lemon lion
    lizard mushroom onion otter owl panda pear pencil penguin piano pillow pumpkin rabbit robot rocket shovel snail
    swan tent tiger tractor turtle violin
""".split()  # noqa: SIM905
FRAMES = ("", "a photo of ", "a picture of ", "an image of ", "a drawing of ")


def generate(split: str, limit: int, seed: int) -> Iterator[dict[str, Any]]:
    """`limit` rows with different prompts."""
    rng = Random(derive_seed(seed, split))
    seen: set[str] = set()
    while len(seen) < limit:
        phrase, objects, relation = _draw(rng)
        prompt = rng.choice(FRAMES) + phrase
        if prompt in seen or _split_of(*objects) != split:
            continue
        seen.add(prompt)
        yield {
            "id": f"{split}-{len(seen)}",
            "question": prompt,
            "solution": _solve(objects, relation, rng),
            "objects": objects,
            "relations": [f"{objects[0]} {relation} {objects[1]}"] if relation else [],
        }


@cache  # there are few sets of objects, and each is drawn many times
def _split_of(*objects: str) -> str:
    """The objects alone decide a prompt's split, so that no split holds another's prompt in other words."""
    return SPLITS[derive_seed(sorted(objects)) % len(SPLITS)]


def _draw(rng: Random) -> tuple[str, list[str], str]:
    """A random phrase, its objects, and the relation between them, which is empty if it has none."""
    skill = rng.choice(["object", "count", "spatial", "scale"])
    first, second = rng.sample(NOUNS, 2)
    if skill == "object":
        return _with_article(first), [first], ""
    if skill == "count":
        count, word = rng.choice([(2, "two"), (3, "three"), (4, "four")])
        return f"{rng.choice([count, word])} {first}s", [first] * count, ""
    relation = rng.choice(SPATIAL if skill == "spatial" else SCALE)
    return f"{_with_article(first)} that is {worded(relation)} {_with_article(second)}", [first, second], relation


def _with_article(noun: str) -> str:
    return f"an {noun}" if noun[0] in "aeiou" else f"a {noun}"


def _solve(objects: list[str], relation: str, rng: Random) -> str:
    """A right reply: squares in different quarters of the canvas, drawn again until the relation holds."""
    while True:
        boxes = []
        for left, top in rng.sample([(10, 10), (55, 10), (10, 55), (55, 55)], len(objects)):
            side = rng.choice([20, 35])
            boxes.append(Rect(left, top, left + side, top + side))
        if not relation or holds(boxes[0], relation, boxes[1]):
            return "\n".join(f"{name}: {', '.join(map(str, box))}" for name, box in zip(objects, boxes, strict=True))
