"""A conversation or a preference pair that a warm start trains on as it is written. No environment sees one."""

from dataclasses import asdict, dataclass, field
from typing import Any

from reasonray.core.records import Message, Task, digest
from reasonray.models.template import assistant


@dataclass(frozen=True)
class Exchange:
    """One reply, with all that was said since the last."""

    said: list[Message]
    reply: str  # with its reasoning and its calls, in the standard form
    trained: bool = True


@dataclass(frozen=True, kw_only=True)
class Chat(Task):
    """Its `question` is the user's last message before the first reply that is trained on."""

    exchanges: list[Exchange]  # of a pair, the chosen side
    rejected: list[Exchange] = field(default_factory=list)  # it has the same opening
    template_args: dict[str, Any] = field(default_factory=dict)
    runs_on: bool = False  # its prompt is what two texts begin with, so that may go on into their replies
    unlabelled: bool = True

    @property
    def content(self) -> dict[str, Any]:
        sides = [[asdict(exchange) for exchange in side] for side in self.sides]
        return {"id": self.id, "sides": sides, "template_args": self.template_args}

    @property
    def sides(self) -> list[list[Exchange]]:
        return [self.exchanges, self.rejected] if self.rejected else [self.exchanges]

    @property
    def opening(self) -> list[Message]:
        return self.exchanges[0].said

    @property
    def messages(self) -> list[Message]:
        """Those of each side, one side after the other."""
        return [message for side in self.sides for message in messages_of(side)]

    @property
    def is_long_pair(self) -> bool:
        """Whether it is a pair with several replies on a side."""
        return bool(self.rejected) and any(len(side) > 1 for side in self.sides)

    @property
    def rendering(self) -> str:
        """Equal for the chats that one renderer serves."""
        return digest(self.template_args, self.is_long_pair)


def messages_of(exchanges: list[Exchange]) -> list[Message]:
    return [message for exchange in exchanges for message in (*exchange.said, assistant(exchange.reply))]
