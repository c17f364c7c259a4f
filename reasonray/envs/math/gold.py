"""The base class of the kinds of gold answer."""

from abc import ABC, abstractmethod

from reasonray.envs.answers.commitment import Answer, Reader
from reasonray.envs.math.notation import extend_box, formula_spans
from reasonray.envs.math.spelling import respell

FORMULA_READER = Reader(formula_spans, respell, extend_box)


class Gold(ABC):
    """A task's right answer. It knows what to look for in a reply, and when that is the same answer."""

    reader = FORMULA_READER

    def find(self, reply: str) -> Answer | None:
        """The reply's final answer, if it has one of this kind."""
        return self.reader.read(reply)

    def accepts(self, answer: Answer) -> bool:
        """Whether all that a reply offers, taken together, is this answer."""
        return all(map(self.matches, answer.parts))

    @abstractmethod
    def matches(self, given: str) -> bool:
        """Whether one mention is this answer."""
