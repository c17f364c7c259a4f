"""Writes the two-step word problems of `jobs/desk/lm2.yaml`: `python -m benchmarks.two_steps FOLDER`.

Their solutions are in GSM8K's Socratic form. The problems of `solver` are written as its lessons, whole and
step by step. `test` is for `benchmarks.methods`, and gets no file. No problem stands in two sets.
"""

import json
import random
import sys
from pathlib import Path

from reasonray.methods.lm2.decomposer import FINAL, Plan, socratic

SIZES = {"train": 240, "eval": 32, "solver": 64, "test": 48}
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


def problems():
    rng, by_sum = random.Random(0), {}
    while len(by_sum) < sum(SIZES.values()):
        by_sum.setdefault(*problem(rng))
    rows = iter(by_sum.values())
    return {name: [next(rows) for _ in range(size)] for name, size in SIZES.items()}


def chat(question, reply):
    turns = {"system": "Be brief.", "user": question, "assistant": reply}
    return {"messages": [{"role": role, "content": content} for role, content in turns.items()]}


def solver_lessons(row):
    """The whole solution, and then each reply that LM²'s loop would ask for on the way to it."""
    pairs = [*socratic(row["answer"]).pairs, (FINAL, f"The answer is {row['answer'].split()[-1]}.")]
    yield chat(row["question"], "\n".join(answer for _, answer in pairs))
    for done, (question, answer) in enumerate(pairs):
        yield chat(Plan(pairs=pairs[:done]).asking(row["question"], question), answer)


if __name__ == "__main__":
    files = problems()
    del files["test"]
    files["solver"] = [lesson for row in files["solver"] for lesson in solver_lessons(row)]
    for name, rows in files.items():
        Path(sys.argv[1], f"two_steps_{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
