"""Which tasks each step of a series takes: all in turn, but less often those that teach nothing any more."""

from collections import Counter
from collections.abc import Iterator, Sequence

from reasonray.core.records import Task
from reasonray.core.tally import StepCounts

MAX_REST = 3  # turns in a row. A task keeps coming back, so that forgetting shows and is mended


class Curriculum:
    """A task whose answers were all right sits out its next turn, and more turns if that happens again."""

    def __init__(self, turns: Iterator[Task], size: int) -> None:
        """`turns` never ends, and has at least `size` different tasks."""
        self._turns = turns
        self._size = size
        self._streaks: Counter[str] = Counter()  # by task id: its groups in a row that were all right
        self._rests: Counter[str] = Counter()  # the turns that it has yet to sit out
        self._rewards: dict[str, float] = {}  # the mean of its last group that was all right
        self._solved_in: dict[str, str] = {}  # the file of its latest success

    def draw(self) -> tuple[list[Task], list[float]]:
        """The next step's tasks, and the last mean reward of each that was passed over."""
        drawn: dict[str, Task] = {}
        passed_over = []
        while len(drawn) < self._size:
            task = next(self._turns)
            if self._rests[task.id]:
                self._rests[task.id] -= 1
                passed_over.append(self._rewards[task.id])
            else:
                drawn[task.id] = task
        return list(drawn.values()), passed_over

    def record(self, tasks: Sequence[Task], attempts: StepCounts, helped: StepCounts) -> None:
        """Learn how a step's tasks went, on their own and with help."""
        self._solved_in.update([*helped.solved_in, *attempts.solved_in])
        mastered = dict(attempts.mastered)
        self._rewards |= mastered
        for task in tasks:
            self._streaks[task.id] = self._streaks[task.id] + 1 if task.id in mastered else 0
            self._rests[task.id] = min(MAX_REST, 2 ** min(self._streaks[task.id], MAX_REST) - 1)

    def solved_in(self, tasks: Sequence[Task]) -> dict[str, str]:
        """By task id, an episode file that has a success of the task."""
        return {task.id: self._solved_in[task.id] for task in tasks if task.id in self._solved_in}
