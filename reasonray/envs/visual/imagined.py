"""Made-up pictures. A program that reads its image gives another answer on one of them, and a guess does not."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from random import Random

from reasonray.envs.common.objects import Rect, plain
from reasonray.envs.visual.running import Picture, Run

TRIALS = 64
_YES_CHANCES = (1, 0, 0.8, 0.4)  # the trials take these in turn
_PLACES = "left right top bottom middle center above below"  # answers that geometry alone can give
_SHORT_STRING = re.compile(r"""["'](\w[\w -]{0,30})["']""")  # a literal of a few words, such as "dark red"


@dataclass
class Imagined:
    """A `Picture` whose replies are random."""

    frame: Rect
    rng: Random
    yes_chance: float  # that what a program looks for is so
    words: list[str]  # its replies to a question, the likeliest first

    def find(self, box: Rect, name: str) -> list[Rect]:
        # Objects are found more readily than claims hold, or few programs would get as far as their claims.
        if self.rng.random() >= self.yes_chance**0.25:
            return []
        count = self.rng.choice([1, 1, 2, 3, 5])
        return [self._random_box(box) for _ in range(count)]

    def _random_box(self, within: Rect) -> Rect:
        left, right = sorted(self.rng.uniform(within.left, within.right) for _ in range(2))
        top, bottom = sorted(self.rng.uniform(within.top, within.bottom) for _ in range(2))
        return Rect(left, top, right, bottom)

    def verify(self, box: Rect, name: str, attribute: str) -> bool:
        return self.rng.random() < self.yes_chance

    def query(self, box: Rect, question: str) -> str:
        return self.words[0] if self.rng.random() < self.yes_chance else self.rng.choice(self.words)

    def choose(self, box: Rect, *labels: str) -> str:
        return self.rng.choice(labels)


def reads_image(run: Run, question: str, program: str, frame: Rect, run_on: Callable[[Picture], Run]) -> bool:
    """Whether some made-up picture gets another answer of the same kind than `run` got on the real one.

    If the program asked the picture about the very answer that it gave, another answer of any kind will do.
    """
    kind = _answer_kind(run, question)
    if not run.asked or kind is None:
        return False
    asked_about_answer = kind == "open" and run.answer in run.asked
    for picture in _imagine(program, frame):
        other = run_on(picture)
        differs = other.answer not in ("", run.answer)
        if differs and (asked_about_answer or _answer_kind(other, question) == kind):
            return True
    return False


def _imagine(program: str, frame: Rect) -> Iterator[Imagined]:
    """The pictures to try. Each word in turn is the likeliest reply, at each of the chances."""
    rng = Random(0)
    # Replies include the program's own strings, which are what it compares replies with.
    words = list(dict.fromkeys(["something", "yes", "no", *_SHORT_STRING.findall(program)]))
    for trial in range(TRIALS):
        cycle, position = divmod(trial, len(_YES_CHANCES))
        likeliest = cycle % len(words)
        yield Imagined(frame, rng, _YES_CHANCES[position], words[likeliest:] + words[:likeliest])


def _answer_kind(run: Run, question: str) -> str | None:
    """One of "yes or no" and "open", or None for an answer out of nowhere, such as a guard clause's "unknown"."""
    if run.answer in ("yes", "no"):
        return "yes or no"
    is_number = re.fullmatch(r"-?[\d.]+", run.answer)
    sources = (_PLACES, question, *run.asked, *run.told)
    if is_number or any(f" {run.answer} " in f" {plain(text)} " for text in sources):
        return "open"
    return None
