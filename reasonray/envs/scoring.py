"""An environment's side of the scoring step, which gives the rewards that need a whole group or a model.

1. A session ends with `Pending` in place of a finished verdict.
2. The rollout worker puts its `questions`, if it has any, to frozen roles, all at the same time.
3. When none of the task's episodes is still being played, the pending ones go to the environment's `score_group`
   together, as `Attempt`s. That runs in the environment's worker, as a step does, and returns their verdicts.

`rollout/scoring.py` is the other side.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from reasonray.core.records import Message, Outcome, Task, Verdict

RULING_HEADING = "Verdict:"
# A column of `task.row`: whether the reply that the row holds is good. A run measures its judges on such rows.
REPLY_LABEL = "reply_label"
# Another, which is true while a run tries its judges on worthless replies. No rule should then keep one from them.
IS_CONTROL = "is_judge_control"


@dataclass(frozen=True)
class Question:
    """Asks a role for one of some choices. Its messages must tell it to end with the line `Verdict: CHOICE`."""

    role: str  # one of the environment's `judges`
    messages: list[Message]
    choices: tuple[str, ...]  # none may begin another
    max_tokens: int


@dataclass(frozen=True)
class Pending(Verdict):
    """Ends an episode, and leaves its verdict to `score_group`. Its `answer` is passed on to that."""

    reward: float = 0.0
    outcome: Outcome = Outcome.UNKNOWN
    questions: tuple[Question, ...] = ()
    truth: bool | None = None  # whether the reply is right, if known; the round reports how often the verdict agrees


@dataclass(frozen=True)
class Attempt:
    """A pending episode, as `score_group` sees it."""

    task: Task
    actions: tuple[str, ...]  # what its session's `step` was given
    answer: str | None = None  # of its `Pending`
    rulings: tuple[str, ...] = ()  # the choice that was made for each of its questions
    cut_off: bool = False  # at the token limit; it ends as `truncated`, with a reward of at most 0
    completion_ids: list[int] = field(default_factory=list)  # of all its replies; empty under `grade`
    tool_turns: Sequence[Message] | None = None  # under live tools, the calls and results before the graded reply
    environment: Any = None  # and the instance of a TRL environment that they went to
    # How far training has come. A score is always taken as at its end, so that all rounds have the same measure.
    step: int = 1
    max_steps: int = 1


@dataclass(frozen=True)
class Scores:
    """What an environment's worker answers for a group: one verdict for each attempt, in order."""

    verdicts: tuple[Verdict, ...]
