"""One task's prompts, as messages and as tokens. Each is rendered once, however many samples use it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from reasonray.core.records import Message, Task
from reasonray.rollout.requests import Services
from reasonray.tasks.prompt import with_worked_examples


@dataclass(frozen=True)
class TurnPrompt:
    """What a role is told before one of its replies."""

    messages: list[Message]
    ids: list[int]
    worked_examples: list[Message] = field(default_factory=list)  # in `ids`, and not in `messages`


class TaskPrompts:
    def __init__(self, task: Task, services: Services) -> None:
        self._task = task
        self._services = services
        self._worded: dict[str, list[Message]] = {}
        self._rendered: dict[str, list[int]] = {}

    def word(self, role: str, opening: list[Message]) -> list[Message]:
        """An opening, with the role's system prompt and through its template."""
        key = f"{role}{opening}"
        if key not in self._worded:
            self._worded[key] = self._services.prompt(role).ask(self._task, opening)
        return self._worded[key]

    def opening(
        self, role: str, messages: list[Message], examples: Sequence[Message] = (), *, role_examples: bool = True
    ) -> TurnPrompt:
        """A first turn's prompt. It shows the role's worked examples, if it still gets them, and then `examples`."""
        prompt = self._services.prompt(role)
        policy = self._services.request.policies.get(role)
        if policy and policy.trained and not prompt.role.examples_once_trained:
            role_examples = False
        shown = [*(prompt.worked_examples if role_examples else ()), *examples]
        chat = with_worked_examples(messages, shown)
        key = f"{role}{chat}"
        if key not in self._rendered:
            self._rendered[key] = self._services.setup.models[role].renderer.opening(chat)
        return TurnPrompt(messages, self._rendered[key], shown)

    def follow_up(self, role: str, messages: list[Message]) -> TurnPrompt:
        """A later turn's prompt."""
        return TurnPrompt(messages, self._services.setup.models[role].renderer.follow_up(messages))
