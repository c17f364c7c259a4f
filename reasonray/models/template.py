"""A chat template, and the shape in which it takes messages: content as text or parts, system turns, reasoning."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from jinja2 import TemplateError

from reasonray.core.records import Message
from reasonray.models.reasoning import STANDARD
from reasonray.models.tool_calls import OFFER, call_of, offered

# Stand-ins for the parts of a conversation, to find where a template puts each.
SYSTEM = "reasonray0system0mark"
QUESTION = "reasonray0question0mark"
REASONING = "reasonray0reasoning0mark"
ANSWER = "reasonray0answer0mark"
NEXT_QUESTION = "reasonray0next0mark"
REASONED_ANSWER = STANDARD.opening + REASONING + STANDARD.closing + ANSWER

REASONING_FIELD = "reasoning_content"  # of a `Message`
THINKING_PART = "part"  # in place of a field's name: the reasoning is a part of the content, of type `thinking`
_REASONING_FIELDS = (REASONING_FIELD, "thinking", "reasoning", THINKING_PART)
_PRINTED_PART = re.compile(r"""["']: ["']reasonray0""")  # a template that knows no parts may print them as they are
# A template runs Python's operators too.
TEMPLATE_ERRORS = (TemplateError, ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)

# For a base model. It is plain text, since such a model has never seen the special tokens of a chat.
_PLAIN = (
    "{% for message in messages %}"
    "{% if message.role == 'system' %}{{ message.content + '\\n\\n' }}"
    "{% elif message.role == 'assistant' %}{{ 'Assistant: ' + message.content + eos_token + '\\n\\n' }}"
    "{% else %}{{ 'User: ' + message.content + '\\n\\n' }}{% endif %}"
    "{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)
PLAIN_STOPS = ("\n\nUser:", "\nUser:")  # until it has learnt to end its turn, a base model writes the user's too

ShapedMessage = dict[str, Any]  # a message as one template takes it


def plain_template(tokenizer: Any) -> str:
    """The template of a model that has none. It begins with the BOS token if the tokenizer begins all text with it."""
    adds_bos = tokenizer.bos_token_id is not None and tokenizer.encode("a")[0] == tokenizer.bos_token_id
    return "{{ bos_token }}" + _PLAIN if adds_bos else _PLAIN


def uses_argument(source: str, name: str) -> bool:
    """Whether a template's source names one of `apply_chat_template`'s further arguments."""
    return bool(re.search(rf"\b{re.escape(name)}\b", source))


def user(content: str) -> Message:
    return Message(role="user", content=content)


def assistant(content: str, reasoning: str = "") -> Message:
    message = Message(role="assistant", content=content)
    if reasoning:
        message["reasoning_content"] = reasoning
    return message


def with_mapped_arguments(message: Message) -> ShapedMessage:
    """OpenAI has a call's arguments as JSON text. Templates and TRL have them as a mapping."""
    shaped: ShapedMessage = dict(message)
    if calls := message.get("tool_calls"):
        shaped["tool_calls"] = [{**call, "function": vars(call_of(call))} for call in calls]
    return shaped


class ChatTemplate:
    """A tokenizer's template. It is tried on stand-ins, since one that dislikes a message may drop it in silence."""

    def __init__(self, tokenizer: Any, arguments: Mapping[str, Any], source: str | None = None) -> None:
        """`source` takes the place of the tokenizer's own."""
        self._tokenizer = tokenizer
        self._arguments = dict(arguments)
        if source:
            self._arguments["chat_template"] = source
        self.source = source or str(tokenizer.chat_template)
        self.wants_parts = False  # content must be a list of parts
        self.has_system = True
        self.reasoning_field: str | None = None  # under which it takes a reply's reasoning, if it takes it apart

        exchange = [user(QUESTION), assistant(ANSWER)]
        if not self._shows(exchange, QUESTION, ANSWER):
            self.wants_parts = True
            self.wants_parts = self._shows(exchange, QUESTION, ANSWER)
        # A template that is written for one question may show no reply, or none that another question follows.
        self.has_replies = self._shows(exchange, QUESTION, ANSWER)
        self.has_history = self.has_replies and self._shows([*exchange, user(NEXT_QUESTION)], ANSWER, NEXT_QUESTION)
        self.has_system = self._shows([Message(role="system", content=SYSTEM), user(QUESTION)], SYSTEM, QUESTION)
        for field in (*_REASONING_FIELDS, None):
            self.reasoning_field = field
            if self._shows([user(QUESTION), assistant(ANSWER, REASONING)], REASONING, ANSWER):
                break

    def with_source(self, source: str) -> "ChatTemplate":
        return ChatTemplate(self._tokenizer, self._arguments, source)

    def render(self, messages: Sequence[Message], *, reply: bool = True) -> str:
        """With `reply`, the text goes on to open the assistant's turn."""
        arguments = self._arguments
        if tools := offered(messages):
            arguments = arguments | {"tools": tools}
        return self._tokenizer.apply_chat_template(
            self.shape(messages), tokenize=False, add_generation_prompt=reply, **arguments
        )

    def shape(self, messages: Sequence[Message]) -> list[ShapedMessage]:
        """Messages as `apply_chat_template` must be given them. It takes the tools on offer apart from those."""
        messages = [message for message in messages if message["role"] != OFFER]
        if not self.has_system:
            messages = _without_system(messages)
        return [self._shape(message) for message in messages]

    def _shape(self, message: Message) -> ShapedMessage:
        shaped = with_mapped_arguments(message)
        reasoning = shaped.pop(REASONING_FIELD, None)
        text_part = {"type": "text", "text": message["content"]}
        if self.wants_parts:
            shaped["content"] = [text_part]
        if reasoning and self.reasoning_field == THINKING_PART:
            shaped["content"] = [{"type": "thinking", "thinking": reasoning}, text_part]
        elif reasoning:
            shaped[self.reasoning_field or REASONING_FIELD] = reasoning
        return shaped

    def _shows(self, messages: Sequence[Message], first: str, second: str) -> bool:
        """Whether the template writes these two texts, in order."""
        try:
            text = self.render(messages, reply=messages[-1]["role"] == "user")
        except TEMPLATE_ERRORS:
            return False
        return second in text.partition(first)[2] and not _PRINTED_PART.search(text)


def _without_system(messages: Sequence[Message]) -> list[Message]:
    """The system prompt as the first paragraph of the first user turn."""
    if not messages or messages[0]["role"] != "system":
        return list(messages)
    system, *rest = messages
    if not rest or rest[0]["role"] != "user":
        return [user(system["content"]), *rest]
    return [user(f"{system['content']}\n\n{rest[0]['content']}"), *rest[1:]]
