"""One-step word problems, which a model of 135M parameters can learn from its own answers."""

import itertools
import json
import random
from collections.abc import Mapping

NAMES = ("Ana", "Ben", "Chloe", "Dev", "Emma", "Farid", "Grace", "Hugo", "Iris", "Jon", "Kim", "Leo")
THINGS = ("apples", "books", "coins", "eggs", "marbles", "pencils", "shells", "stamps", "stickers", "toys")
SPLITS = {"train": 128, "eval": 96, "validation": 32}


def _problem(rng: random.Random) -> tuple[str, int]:
    name = rng.choice(NAMES)
    things = rng.choice(THINGS)
    small, large = sorted(rng.sample(range(2, 41), 2))
    boxes = rng.randint(2, 9)
    each = rng.randint(2, 9)
    answers = {
        f"{name} has {large} {things} and buys {small} more. How many {things} does {name} have now?": large + small,
        f"{name} has {large} {things} and gives away {small}. How many {things} are left?": large - small,
        f"There are {small} red {things} and {large} blue {things}. How many {things} are there?": large + small,
        f"{name} has {boxes} boxes with {each} {things} in each box. How many {things} is that in total?": boxes * each,
    }
    return rng.choice(list(answers.items()))


def word_problems(splits: Mapping[str, int] = SPLITS) -> dict[str, str]:
    """Each split as JSON lines. No question stands twice."""
    rng = random.Random(0)
    problems: dict[str, int] = {}
    while len(problems) < sum(splits.values()):
        question, answer = _problem(rng)
        problems[question] = answer
    lines = (json.dumps({"question": question, "answer": answer}) + "\n" for question, answer in problems.items())
    return {split: "".join(itertools.islice(lines, count)) for split, count in splits.items()}
