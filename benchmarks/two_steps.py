"""Writes the two-step word problems of `jobs/desk/lm2.yaml`: `python -m benchmarks.two_steps FOLDER`.

Their solutions are in GSM8K's Socratic form. `dev` is for choosing settings, and no problem stands in two files.
"""

import json
import random
import sys
from pathlib import Path

SIZES = {"train": 240, "eval": 32, "dev": 32}
NAMES = ["Ana", "Ben", "Chen", "Dara", "Emil", "Farah", "Hugo", "Ines", "Kofi", "Lena", "Omar", "Yuki"]
THINGS = ["apples", "books", "cards", "coins", "cups", "eggs", "pens", "shells", "stamps", "toys"]
# A sentence, the sub-question that it raises, and its sign.
OPENINGS = [
    ("{who} has {a} {things} and buys {b} more.", "after buying", "+"),
    ("{who} has {a} {things} and sells {b}.", "after selling", "-"),
    ("{who} has {a} bags of {b} {things}.", "in the bags", "*"),
]
ENDINGS = [("Then {who} finds {c} more.", "+"), ("Then {who} loses {c}.", "-")]
APPLY = {"+": int.__add__, "-": int.__sub__, "*": int.__mul__}


def problem(rng):
    (opening, when, first), (ending, second) = rng.choice(OPENINGS), rng.choice(ENDINGS)
    who, things, b, c = rng.choice(NAMES), rng.choice(THINGS), rng.randint(2, 9), rng.randint(2, 9)
    a = rng.randint(2, 9 if first == "*" else 20)
    middle = APPLY[first](a, b)
    if min(middle, result := APPLY[second](middle, c)) < 2:
        return problem(rng)
    story, asked = f"{opening} {ending}".format(**locals()), f"How many {things} does {who} have"
    steps = [
        f"{asked} {when}? ** {who} has {a} {first} {b} = {middle} {things}.",
        f"{asked} now? ** {who} has {middle} {second} {c} = {result} {things}.",
    ]
    return (a, first, b, second, c), {
        "question": f"{story} {asked} now?",
        "answer": "\n".join([*steps, f"#### {result}"]),
    }


if __name__ == "__main__":
    rng, by_sum = random.Random(0), {}
    while len(by_sum) < sum(SIZES.values()):
        by_sum.setdefault(*problem(rng))
    rows = iter(by_sum.values())
    for name, size in SIZES.items():
        lines = (json.dumps(next(rows)) + "\n" for _ in range(size))
        Path(sys.argv[1], f"two_steps_{name}.jsonl").write_text("".join(lines))
