"""Made-up pictures. A program that reads its image gives another answer on one of them, and a guess does not."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from random import Random

from reasonray.envs.common.objects import Rect, plain
from reasonray.envs.visual.running import Picture, Run

TRIALS = 64
_PLACES = "left right top bottom middle center above below"  # answers that geometry alone can give


@dataclass
class Imagined:
    frame: Rect
    rng: Random
    assent: float  # the chance that what a program looks for is so
    words: list[str]  # its replies to a question, the likeliest first

    def find(self, box: Rect, name: str) -> list[Rect]:
        count = self.rng.choice([1, 1, 2, 3, 5]) if self.rng.random() < self.assent**0.25 else 0
        spans = [[sorted(self.rng.uniform(*box[axis::2]) for _ in "ab") for axis in (0, 1)] for _ in range(count)]
        return [Rect(left, top, right, bottom) for (left, right), (top, bottom) in spans]

    def verify(self, box: Rect, name: str, attribute: str) -> bool:
        return self.rng.random() < self.assent

    def query(self, box: Rect, question: str) -> str:
        return self.words[0] if self.rng.random() < self.assent else self.rng.choice(self.words)

    def choose(self, box: Rect, *labels: str) -> str:
        return self.rng.choice(labels)


def reads_image(run: Run, question: str, program: str, frame: Rect, again: Callable[[Picture], Run]) -> bool:
    """Whether some made-up picture gets another answer of the same kind, or any other for one that was checked."""
    # Replies include the program's own strings, which are what it compares replies with.
    rng, strings = Random(0), re.findall(r"""["'](\w[\w -]{0,30})["']""", program)
    words = list(dict.fromkeys(["something", "yes", "no", *strings]))
    for trial in range(TRIALS if run.asked and (kind := _kind(run, question)) else 0):
        turn = trial // 4 % len(words)
        other = again(Imagined(frame, rng, (1, 0, 0.8, 0.4)[trial % 4], words[turn:] + words[:turn]))
        checked = kind == "open" and run.answer in run.asked
        if other.answer not in ("", run.answer) and (checked or _kind(other, question) == kind):
            return True
    return False


def _kind(run: Run, question: str) -> str | None:
    """None for an answer out of nowhere, such as a guessed noun or the "unknown" of a guard clause."""
    if run.answer in ("yes", "no"):
        return "yes or no"
    heard = (f" {plain(text)} " for text in (_PLACES, question, *run.asked, *run.told))
    return "open" if re.fullmatch(r"-?[\d.]+", run.answer) or any(f" {run.answer} " in text for text in heard) else None
