"""What every kind of gold answer can do."""

from abc import ABC, abstractmethod

from reasonray.envs.answers.commitment import Answer, Reader
from reasonray.envs.math.notation import formulas, respell, whole_box

FORMULAS = Reader(formulas, respell, whole_box)


class Gold(ABC):
    """Knows what to look for in a reply, and when that is the same answer."""

    reader = FORMULAS

    def find(self, reply: str) -> Answer | None:
        return self.reader.read(reply)

    def accepts(self, answer: Answer) -> bool:
        return all(map(self.matches, answer.parts))

    @abstractmethod
    def matches(self, given: str) -> bool:
        """Whether one mention is this answer."""
