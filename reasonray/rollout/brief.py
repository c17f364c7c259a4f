"""How a method makes an episode begin."""

from collections.abc import Sequence
from dataclasses import dataclass

from reasonray.core.records import Form, Guidance, Message


@dataclass(frozen=True)
class Way:
    """One way to answer. The reply begins with `prefill`, which the environment does not see."""

    label: str
    prefill: str = ""
    executed: bool = False  # the reply holds a program, and what that prints is graded in its place


@dataclass(frozen=True)
class Note:
    """A first reply that only the role itself reads."""

    prefill: str
    max_tokens: int
    then: str  # said after it, to begin the episode


@dataclass(frozen=True)
class Brief:
    opening: list[Message] | None = None  # in place of the environment's, and taken as it is
    examples: Sequence[Message] = ()  # worked examples besides the role's own
    note: Note | None = None
    ways: Sequence[Way] = ()  # the model picks one
    guidance: Guidance | None = None  # for the episode's parent, whose first turns it may keep
    may_pick: bool = False  # the model need not pick a way: a reply that begins as one of them does has taken it
    greedy: bool = False
    form: Form | None = None  # the parts that the first reply must have
