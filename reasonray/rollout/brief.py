"""How a method makes an episode begin."""

from collections.abc import Sequence
from dataclasses import dataclass

from reasonray.core.records import Message


@dataclass(frozen=True)
class Way:
    """One way to answer, such as a strategy. The reply begins with `prefill`, which the environment does not see."""

    label: str  # stored with the episode
    prefill: str = ""
    executed: bool = False  # the reply holds a program, and what that prints is graded in its place


@dataclass(frozen=True)
class Note:
    """A first reply that only the role itself reads, such as a reflection on a failure."""

    prefill: str
    max_tokens: int
    then: str  # said to the role after it, to begin the episode


@dataclass(frozen=True)
class Brief:
    """Changes to an episode's beginning. For changes to its turns, subclass `Player`."""

    opening: list[Message] | None = None  # in place of the environment's, and taken as it is
    examples: Sequence[Message] = ()  # worked examples besides the role's own
    note: Note | None = None
    ways: Sequence[Way] = ()  # the model picks one
