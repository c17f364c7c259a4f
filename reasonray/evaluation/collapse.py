"""Whether a model gives one answer to every task, which is the surest way to win a vote."""

from collections import Counter
from collections.abc import Iterable

from pydantic import BaseModel

from reasonray.core.records import Episode

COLLAPSED_SHARE = 0.9
FEWEST_ANSWERS = 5  # fewer may be the same by chance


class CommonestAnswer(BaseModel):
    """The answer that most replies gave, with one reply for each of some different tasks."""

    answer: str
    count: int
    answers: int  # the replies that gave any

    @classmethod
    def among(cls, episodes: Iterable[Episode]) -> "CommonestAnswer | None":
        counts = Counter(episode.answer for episode in episodes if episode.answer)
        if not counts:
            return None
        [(answer, count)] = counts.most_common(1)
        return cls(answer=answer, count=count, answers=counts.total())

    @property
    def is_collapse(self) -> bool:
        return self.answers >= FEWEST_ANSWERS and self.count >= COLLAPSED_SHARE * self.answers

    def __str__(self) -> str:
        return f"{self.count} of its {self.answers} answers to different tasks are {self.answer[:40]!r}"
