"""The typed records that pass between stages."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Literal, TypedDict

GENERATOR, REFLECTOR, VERIFIER, DECOMPOSER = "generator", "reflector", "verifier", "decomposer"
TEACHER, JUDGE = "teacher", "judge"  # never trained
HINTED = "hinted"  # the label of an episode that was shown a hint
PROBE_FILE = "probe.json"  # in each adapter folder

# Why a turn ended: an end-of-turn token, a stop string, or the token limit.
Finish = Literal["end", "stop", "length"]

# Given a reply so far, the next part that it lacks: a heading, and the texts that may follow. None if it is whole.
Form = Callable[[str], tuple[str, Sequence[str]] | None]


class Outcome(StrEnum):
    CORRECT = "correct"
    WRONG = "wrong"
    UNPARSED = "unparsed"
    TRUNCATED = "truncated"
    TIMEOUT = "timeout"
    ERROR = "error"  # the system's fault, never the model's
    UNGRADED = "ungraded"  # an aside, such as a verdict: no environment saw it, and no score counts it


class Message(TypedDict):
    role: str
    content: str


@dataclass(frozen=True)
class Task:
    id: str
    question: str
    answer: str | None = None
    solution: str | None = None  # a worked reference solution
    row: dict[str, Any] = field(default_factory=dict)  # the other columns


@dataclass(frozen=True)
class Verdict:
    reward: float
    outcome: Outcome
    feedback: str = ""  # may be shown to a model, so it never holds the gold answer
    answer: str | None = field(default=None, compare=False)  # the one given, in a normal form to vote on


@dataclass(frozen=True)
class Guidance:
    """Help for a failed episode, which is played again from one of its turns."""

    keep: int = 0  # the turns before that one
    begin: str = ""  # the reply continues this, and it is trained on
    hint: str = ""  # shown for this reply alone, and stored nowhere


@dataclass(frozen=True)
class Policy:
    """Immutable weights: the job's model or a fine-tuned `base`, plus an optional adapter.

    Paths are relative to the run folder, so that the folder can be moved.
    """

    base: str | None = None
    adapter: str | None = None

    @property
    def name(self) -> str:
        return self.adapter or self.base or "base"

    @property
    def trained(self) -> bool:
        return self != Policy()


@dataclass(frozen=True)
class Turn:
    """One reply. An episode's tokens are its turns' `prompt_ids + completion_ids`, end to end."""

    policy: str
    messages: list[Message]  # what was said since the last turn, without worked examples
    prompt_ids: list[int]  # the tokens added since the last turn
    completion_ids: list[int]
    given: int  # how many leading completion tokens were supplied instead of sampled
    logprobs: list[float]  # of the sampled tokens, before temperature
    text: str
    finish: Finish


@dataclass(frozen=True)
class Episode:
    episode_id: str
    task_id: str
    round: int
    stage: str
    role: str
    sample: int
    parent_id: str | None
    reward: float
    outcome: Outcome
    feedback: str
    right_when_cut: bool  # truncated, but its text so far would have been graded correct
    prompt_tokens: int
    completion_tokens: int
    turns: list[Turn]
    answer: str | None = None
    label: str | None = None  # the way that it was played, such as a strategy
    notes: int = 0  # leading turns that the environment never saw
    rewards: list[float] | None = None  # of an aside, by turn

    @property
    def played(self) -> list[Turn]:
        return self.turns[self.notes :]

    @property
    def text(self) -> str:
        return "\n".join(turn.text for turn in self.played)


@dataclass(frozen=True)
class Example:
    example_id: str  # a digest of the content: equal examples have equal ids in every round
    episode_id: str
    task_id: str  # its group: the examples of one task train in one step
    round: int
    role: str
    reward: float
    input_ids: list[int]
    loss_mask: list[bool]
    prefix_length: int  # leading prompt tokens, which the group's other examples may share
    # Of a preference pair: a worse episode, and its tokens after the same prefix.
    rejected_episode_id: str | None = None
    rejected_ids: list[int] | None = None
    rejected_mask: list[bool] | None = None
    # For PPO: how many of the tokens under the loss each action has, and what it earned.
    segments: list[int] | None = None
    rewards: list[float] | None = None

    @property
    def sides(self) -> list["Example"]:
        """The sequences to score: this one, and then a pair's rejected one."""
        if not (self.rejected_ids and self.rejected_mask):
            return [self]
        ids, mask = self.input_ids[: self.prefix_length], self.loss_mask[: self.prefix_length]
        return [self, replace(self, input_ids=ids + self.rejected_ids, loss_mask=mask + self.rejected_mask)]


@dataclass(frozen=True)
class TrainResult:
    policy: Policy
    examples: int
    batch_size: int
    epochs: int
    tokens: int  # computed, with each shared prompt counted once
    losses: list[float]  # by step
    micro_batch_tokens: int = 0  # the pass size that training ended with; 0 if it was not recorded


def eval_key(name: str) -> str:
    """Where the job file has an eval set. A single one is named `eval`."""
    return "tasks.eval" if name == "eval" else f"tasks.eval.{name}"


def eval_stage(name: str) -> str:
    return name if name == "eval" else f"eval-{name}"


def digest(*parts: object) -> str:
    """A hash that is the same in every process and release."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:32]


def derive_seed(*parts: object) -> int:
    return int(digest(*parts)[:15], 16)
