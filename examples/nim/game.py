"""Nim with one heap, against an opponent that makes no mistakes."""

import re

from reasonray import Outcome, Verdict
from reasonray.envs import Extended

RULES = "We take turns to take 1, 2 or 3 stones. Whoever takes the last stone wins. Reply with one number."


class Nim(Extended):
    breakdown = "size"

    def read_row(self, row):
        if (stones := int(row["stones"])) < 1 or stones % 4 == 0:
            raise ValueError(f"the first player cannot win with {stones} stones")
        return row | {"stones": stones, "question": ask(stones), "size": "small" if stones < 8 else "large"}

    def open(self, task):
        return Game(task)


class Game:
    def __init__(self, task):
        self.stones = task.row["stones"]
        self.messages = [{"role": "system", "content": RULES}, {"role": "user", "content": task.question}]

    def step(self, action):
        if not (move := re.search(r"\b[123]\b", action)) or int(move[0]) > self.stones:
            return Verdict(0.0, Outcome.UNPARSED, "That is not a possible move.")
        self.stones -= int(move[0])
        if self.stones == 0:
            return Verdict(1.0, Outcome.CORRECT, "You took the last stone.")
        ours = self.stones % 4 or 1
        self.stones -= ours
        if self.stones == 0:
            return Verdict(0.0, Outcome.WRONG, "Your opponent took the last stone.")
        return f"I take {ours}. {ask(self.stones)}"


def ask(stones):
    return f"Stones left: {stones}. How many do you take?"
