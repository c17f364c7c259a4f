"""One task's prompts, as messages and as tokens. Each is rendered once, however many samples use it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from reasonray.core.records import Message, Task, Turn
from reasonray.models.renderer import Renderer
from reasonray.models.template import assistant
from reasonray.models.tool_calls import RESULT, Tool, offered
from reasonray.rollout.requests import Services
from reasonray.tasks.prompt import with_worked_examples


@dataclass(frozen=True)
class TurnPrompt:
    """What a role is told before one of its replies."""

    messages: list[Message]
    ids: list[int]
    worked_examples: list[Message] = field(default_factory=list)  # in `ids`, and not in `messages`
    rewound: int = 0  # how many of the tokens so far `ids` takes the place of
    tools: Sequence[Tool] = ()  # that the conversation offers

    def after(self, context: list[int]) -> list[int]:
        """All that the role reads, given the conversation's tokens so far."""
        return context[: len(context) - self.rewound] + self.ids

    @classmethod
    def of(cls, turn: Turn) -> "TurnPrompt":
        return cls(turn.messages, turn.prompt_ids, turn.worked_examples or [], turn.rewound)


def context_after(turns: Sequence[Turn]) -> list[int]:
    """The tokens that the model had read or written when the last of these turns ended."""
    context: list[int] = []
    for turn in turns:
        del context[len(context) - turn.rewound :]
        context += turn.prompt_ids + turn.completion_ids
    return context


def chat_of(turns: Sequence[Turn], renderer: Renderer) -> list[Message]:
    """The messages that these turns' tokens hold, with worked examples."""
    chat: list[Message] = []
    tools = offered(turns[0].messages)
    for turn in turns:
        chat += with_worked_examples(turn.messages, turn.worked_examples or [])
        chat.append(assistant(renderer.reply_text(turn.completion_ids, tools)))
    return chat


def question_of(opening: Sequence[Message]) -> str:
    """What an opening asks. Calls of tools and their results may follow that."""
    asked = [message for message in opening if message["role"] == "user"]
    return (asked if opening[-1]["role"] == RESULT and asked else opening)[-1]["content"]


def going_on(messages: Sequence[Message], text: str) -> list[Message]:
    """The messages with one more paragraph at their end. After a tool's result, it is the user who says it."""
    *before, last = messages
    if last["role"] == RESULT:
        return [*messages, Message(role="user", content=text)]
    return [*before, Message(role=last["role"], content=f"{last['content']}\n\n{text}")]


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
        return TurnPrompt(messages, self._rendered[key], shown, tools=offered(messages))

    def follow_up(self, role: str, turns: Sequence[Turn], messages: list[Message]) -> TurnPrompt:
        """The prompt of the turn after these."""
        renderer = self._services.setup.models[role].renderer
        tools = offered(turns[0].messages)
        if not renderer.rewrites:  # so the earlier turns need not be read again
            return TurnPrompt(messages, renderer.follow_up(messages), tools=tools)
        rewound, ids = renderer.next_prompt(context_after(turns), chat_of(turns, renderer), messages)
        return TurnPrompt(messages, ids, rewound=rewound, tools=tools)
