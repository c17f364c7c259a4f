"""The contract of an environment: what one must offer, and what it may.

An environment turns a task into an episode. It opens with messages, answers each reply of the model with an
observation, and ends with a `Verdict`. Subclass `OneAnswer` if one reply is all, and `Environment` for several turns.
Add `Extended` to either for the optional hooks.

The job's `env` options are passed to the constructor, which runs in several processes. The one that reads the tasks
calls `rows`, `read_row`, `prepare` and `identity`. Each worker calls `start` once, and then `open` and `step`. So state
that `prepare` keeps on `self` does not reach `step`: put it in `task.row`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple, Protocol

from reasonray.config.schema import Source
from reasonray.core.records import Guidance, Message, Task, Verdict
from reasonray.envs.scoring import Attempt
from reasonray.tasks.passages import passages


class Box(NamedTuple):
    """A labelled rectangle on a canvas from 0 to 1, whose origin is at the top left."""

    label: str
    left: float
    top: float
    right: float
    bottom: float


Observation = str | list[Message]
"""What the user says next, or the messages that follow, such as a `tool_result` for each call of a reply."""


class Session(Protocol):
    """One episode's state. The same actions must give the same replies, because a lost session is replayed.

    Where they do not, or where they have effects, the environment says that it is not `replayable`.
    """

    messages: list[Message]
    """The opening that the model reads first. The last message is the question, and `offer_tools` goes before it."""

    def step(self, action: str) -> Observation | Verdict:
        """Takes one reply of the model, without its reasoning. Returns an observation, or the verdict that ends it all.

        A verdict's reward lies between 0 and 1. An exception, or a step past its time limit, makes the episode an
        `error`, which does not count as the model's mistake.
        """


class EagerSession(ABC):
    """A session whose steps mostly wait, so that those of many episodes are worth starting together."""

    @abstractmethod
    def begin(self, action: str) -> None:
        """Starts on the action that `step` is about to be given. It may be called more than once, or not at all."""


class Environment(ABC):
    """What every environment offers. Only `open` has to be written."""

    gives_answers: bool = False
    """Whether each `Verdict` holds the reply's `answer` in a normal form, so that replies can be voted on."""

    def prepare(self, task: Task) -> Task:
        """Returns the task, checked and completed. Called once for each task as it is read.

        A task is frozen, so change it with `dataclasses.replace`. Raise ValueError to say what is wrong with it; the
        message gains the file and the row. The task that `solve` asks is `unlabelled`, and has no answer.
        """
        return task

    def start(self) -> None:  # noqa: B027
        """Does slow set-up for `step`, such as loading a model. Called once in each worker, without a time limit."""

    @abstractmethod
    def open(self, task: Task) -> Session:
        """Begins an episode. It is also called without `start`, only for the opening messages, as by `check`."""

    def guide(self, task: Task, replies: list[str], depth: int, rng: Random) -> Guidance | None:
        """Returns help for an episode that failed with these replies, or None if there is no more to give.

        Methods such as `guided` ask for it. `depth` is 1 the first time, and rises while the model goes on failing.
        Draw any random choice from `rng`, so that a resumed run gives the same help.
        """
        return None


class Extended(Environment):
    """An environment with optional hooks, each of which has a default.

    They are looked for only in subclasses of this class, so any other environment may use these names as it likes.
    A subclass may have members of any other name, so a misspelt hook is taken for one of those, and is never called.
    """

    stop: tuple[str, ...] = ()
    """Strings that end a turn, unless the job sets `sampling.stop`."""

    several_turns: bool = False
    """Whether an episode may have more than one reply, so that `check` can say what a chat template means for it."""

    replayable: bool = True
    """Whether an action may be given again. If not, an episode whose session is lost starts anew, with new replies."""

    step_seconds: float = 10.0
    """The time limit of one step, unless the job sets `limits.step_seconds`."""

    breakdown: str | None = None
    """A column of `task.row`. Evaluation also reports the accuracy for each of its values."""

    whole_row: bool = False
    """Whether `task.row` also keeps the columns that the question and the answer were read from, with their types."""

    file_column: str | None = None
    """A column of `task.row` that names a file of the task, which a resumed run must find unchanged.

    Only a built-in environment is asked for it.
    """

    judges: tuple[str, ...] = ()
    """The roles that the questions of its `Pending` verdicts go to. They are frozen, and present in every stage."""

    origin: str = ""
    """Set for the environment while tasks are read: the path or URI of their file. It is empty in workers."""

    def rows(self, source: Source, split: str) -> Iterable[dict[str, Any]] | None:
        """Returns the rows of a source that only this environment can read, or None to have it read as usual.

        `source.path` may be a folder, or `generated`. `split` is the source's, or else `train`, `validation` or `test`.
        The caller applies `source.limit`. Raise ValueError to refuse the source.
        """
        return None

    def read_row(self, row: dict[str, Any]) -> dict[str, Any]:
        """Returns a row, changed as needed, before its question and answer are looked for.

        Its columns are named in lower case, with `_` for spaces and hyphens. Raise ValueError to refuse it.
        """
        return row

    def identity(self, task: Task) -> tuple[str, str]:
        """Returns what makes two tasks the same, so that no task is both trained on and held out.

        The first text is compared loosely, without case, spacing or punctuation, and the second to the letter.
        """
        return task.question, ""

    def infer_options(self, tasks: Sequence[Task]) -> dict[str, Any]:
        """Returns values for options that the job leaves out, from the training tasks and no held-out one.

        They become a part of the job, so unlike what is kept on `self`, they reach workers and a later `eval`.
        """
        return {}

    def mark_fields(self, task: Task, answer: str | None) -> dict[str, bool]:
        """Returns whether each field of a task is right in a verdict's `answer`, which is None if there was none.

        Evaluation then reports the accuracy of each field, and calls the mean reward field accuracy.
        """
        return {}

    def for_training(self, task: Task) -> Task:
        """Returns a prepared task as training may see it, such as `unlabelled` and without its answer.

        Called once the held-out tasks have been set aside. Those that are `unlabelled` are never held out.
        """
        return task

    def score_group(self, attempts: Sequence[Attempt], earlier: Sequence[Verdict]) -> Sequence[Verdict]:
        """Returns a verdict for each of one task's episodes that were played together and ended as `Pending`.

        `earlier` has the verdicts of the task's episodes that these build on or follow, such as the failures that they
        repair. The call has `step_seconds` for each attempt. An exception makes every one of them an `error`.
        """
        raise TypeError("a step returned `Pending`, so the environment needs a `score_group`, and to be `Extended`")

    @staticmethod
    def sketch(reply: str) -> list[Box]:
        """Returns the boxes that the report draws beside a reply."""
        return []


class OneAnswer(Environment):
    """An environment whose episodes are one question and one reply. Only `grade` has to be written."""

    system: str | None = None
    """The system prompt, unless the job sets `roles.NAME.system`."""

    @abstractmethod
    def grade(self, task: Task, response: str) -> Verdict:
        """Judges the reply, which comes without its reasoning. It is the episode's one `Session.step`.

        The model may be shown the verdict's feedback before it tries again, so that must not give the answer away.
        """

    def open(self, task: Task) -> Session:
        messages = [Message(role="user", content=task.question)]
        if self.system:
            messages.insert(0, Message(role="system", content=self.system))
        return Once(messages, lambda response: self.grade(task, response))


class WithPassage(OneAnswer, Extended):
    """Shows a row's `passage` and `context` above its question. To other environments they may be a secret."""

    def open(self, task: Task) -> Session:
        session = super().open(task)
        session.messages[-1]["content"] = passages(task.row, task.question) + task.question
        return session

    def identity(self, task: Task) -> tuple[str, str]:
        return passages(task.row, task.question) + task.question, ""


@dataclass
class Once:
    """A session whose first step ends it."""

    messages: list[Message]
    grade: Callable[[str], Verdict]

    def step(self, action: str) -> Verdict:
        verdict = self.grade(action)
        if not isinstance(verdict, Verdict):  # text would pass for an observation, and the episode would never end
            example = "Verdict(1.0, Outcome.CORRECT)"
            raise TypeError(f"`grade` returns a Verdict, such as {example}, not {verdict!r:.100}")
        return verdict


class Wrapper(Extended):
    """An environment that leaves reading tasks and scoring groups to another, and opens its own sessions."""

    def __init__(self, inner: Extended) -> None:
        self.inner = inner
        self.gives_answers = inner.gives_answers
        self.breakdown = inner.breakdown
        self.whole_row = inner.whole_row
        self.judges = inner.judges

    def rows(self, source: Source, split: str) -> Iterable[dict[str, Any]] | None:
        self.inner.origin = self.origin
        return self.inner.rows(source, split)

    def read_row(self, row: dict[str, Any]) -> dict[str, Any]:
        return self.inner.read_row(row)

    def prepare(self, task: Task) -> Task:
        return self.inner.prepare(task)

    def for_training(self, task: Task) -> Task:
        return self.inner.for_training(task)

    def identity(self, task: Task) -> tuple[str, str]:
        return self.inner.identity(task)

    def start(self) -> None:
        self.inner.start()

    def score_group(self, attempts: Sequence[Attempt], earlier: Sequence[Verdict]) -> Sequence[Verdict]:
        return self.inner.score_group(attempts, earlier)


def innermost(env: Environment) -> Environment:
    """The environment that reads the rows and gives the rewards."""
    return innermost(env.inner) if isinstance(env, Wrapper) else env


def opens_alike(env: Extended) -> bool:
    """Whether a task's episodes are known to have one opening and no state, so that it need be asked for only once."""
    own = env.wrapped if isinstance(env, _WithDefaultHooks) else env
    return env.replayable and isinstance(own, OneAnswer) and own.open.__module__.startswith("reasonray.envs.")


def extended(env: Environment) -> Extended:
    """The environment with every hook, so that callers need not ask which it has."""
    return env if isinstance(env, Extended) else _WithDefaultHooks(env)


class _WithDefaultHooks(Extended):
    """Wraps any object that has `prepare`, `start` and `open`. It need not even subclass `Environment`."""

    def __init__(self, env: Environment) -> None:
        self.wrapped = env
        self.gives_answers = getattr(env, "gives_answers", False)

    def prepare(self, task: Task) -> Task:
        return self.wrapped.prepare(task)

    def start(self) -> None:
        self.wrapped.start()

    def open(self, task: Task) -> Session:
        return self.wrapped.open(task)

    def guide(self, task: Task, replies: list[str], depth: int, rng: Random) -> Guidance | None:
        if not hasattr(self.wrapped, "guide"):
            return None
        return self.wrapped.guide(task, replies, depth, rng)
