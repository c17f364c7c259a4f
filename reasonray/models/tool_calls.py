"""Tools in a chat: those that are offered, the calls in a reply, and their results.

Each family of models writes a call in its own way. Outside the renderer a reply has one form, the standard one: each
call is a JSON object with `name` and `arguments`, in `<tool_call>` tags. So environments never meet a family's form.

The tools on offer stand in the chat as a message with the role `tools`, so they go wherever an opening goes.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from reasonray.core.records import FunctionCall, Message, ToolCall
from reasonray.models.reasoning import split_reply

OPEN_CALL = "<tool_call>"
CLOSE_CALL = "</tool_call>"
# Put before a call that breaks its model's own form, so that it cannot pass for one in the standard form.
UNREADABLE = f"{OPEN_CALL}(unreadable)"
MALFORMED = "a call is not written as the tools require"
OFFER = "tools"  # the role of the message that lists them
RESULT = "tool"

Tool = dict[str, Any]  # OpenAI's: {"type": "function", "function": {"name", "description", "parameters"}}


class UnreadableCall(ValueError):
    """A reply begins a call, and what follows is none."""


@dataclass(frozen=True)
class Call:
    name: str
    arguments: dict[str, Any]

    @classmethod
    def checked(cls, name: Any, arguments: Any) -> "Call":
        """Raises UnreadableCall unless a server could pass it on as JSON."""
        if not (isinstance(name, str) and name and isinstance(arguments, dict)):
            raise UnreadableCall("a call has a `name`, and an object as its `arguments`")
        try:
            text = json.dumps([name, arguments], ensure_ascii=False, allow_nan=False)
            return cls(*json.loads(text.encode()))
        except (ValueError, TypeError, RecursionError):
            raise UnreadableCall("a call's arguments hold a value that JSON does not have") from None


def offer_tools(tools: Sequence[Mapping[str, Any]]) -> Message:
    """The message that offers these tools, given in OpenAI's form. In an opening, it goes before the question."""
    return Message(role=OFFER, content=json.dumps(list(tools), ensure_ascii=False))


def tool_result(call: Call, content: str) -> Message:
    """What a call returned. A step gives one for each of the reply's calls, in their order."""
    return Message(role=RESULT, name=call.name, content=content)


def offered(messages: Iterable[Message]) -> list[Tool]:
    return [tool for message in messages if message["role"] == OFFER for tool in json.loads(message["content"])]


def parameters_of(name: str, tools: Sequence[Tool]) -> dict[str, Any] | None:
    """None if no tool has that name."""
    functions = (tool["function"] for tool in tools)
    return next((function.get("parameters", {}) for function in functions if function["name"] == name), None)


def involves_tools(messages: Iterable[Message]) -> bool:
    return any(message["role"] in (OFFER, RESULT) or message.get("tool_calls") for message in messages)


def write_calls(calls: Iterable[Call]) -> str:
    return "\n".join(write_call(call.name, json.dumps(call.arguments, ensure_ascii=False)) for call in calls)


def write_call(name: str, arguments: str) -> str:
    """`arguments` is JSON text. If it is broken, the call is unreadable."""
    return f'{OPEN_CALL}\n{{"name": {json.dumps(name, ensure_ascii=False)}, "arguments": {arguments}}}\n{CLOSE_CALL}'


def read_calls(answer: str) -> list[Call]:
    """The calls in a reply without its reasoning. Raises UnreadableCall, with words that a model can act on."""
    calls = []
    _, opened, rest = answer.partition(OPEN_CALL)
    while opened:
        value, end = json_at(rest, 0)
        rest = rest[end:].lstrip()
        if not isinstance(value, dict) or not rest.startswith(CLOSE_CALL):
            raise UnreadableCall("a call is one JSON object between its tags")
        calls.append(Call.checked(value.get("name"), value.get("arguments")))
        _, opened, rest = rest.partition(OPEN_CALL)
    return calls


def split_calls(reply: str) -> tuple[str, list[Call]]:
    """A whole reply up to its first call, and its calls. One with an unreadable call is all text, as to a server."""
    answer = split_reply(reply)[1] or ""
    try:
        calls = read_calls(answer)
    except UnreadableCall:
        calls = []
    if not calls:
        return reply.replace(UNREADABLE, ""), []
    said = reply.removesuffix(answer) + answer.partition(OPEN_CALL)[0]
    return said.rstrip(), calls


def json_at(text: str, position: int) -> tuple[Any, int]:
    """The JSON value that follows any white space at a position, and where it ends."""
    start = len(text) - len(text[position:].lstrip())
    try:
        return json.JSONDecoder().raw_decode(text, start)
    except (ValueError, RecursionError):
        raise UnreadableCall(MALFORMED) from None


def reply_of(message: Message) -> str:
    """The content of an assistant's message, with its `tool_calls` after it in the standard form."""
    calls = write_calls(map(call_of, message.get("tool_calls", [])))
    return "\n".join(text for text in (message["content"], calls) if text)


def call_of(call: ToolCall) -> Call:
    return Call(call["function"]["name"], json.loads(call["function"]["arguments"]))


def as_tool_call(call: Call, number: int) -> ToolCall:
    """Mistral's templates insist on an id of nine letters and digits."""
    function = FunctionCall(name=call.name, arguments=json.dumps(call.arguments, ensure_ascii=False))
    return ToolCall(id=f"call{number:05}", type="function", function=function)


def with_tool_calls(messages: Sequence[Message]) -> list[Message]:
    """A chat as a client sends it: each reply's calls under `tool_calls`, and each result linked to its call."""
    if not involves_tools(messages):
        return list(messages)
    linked = []
    count = 0
    unanswered: list[ToolCall] = []
    for message in messages:
        if message["role"] == "assistant":
            said, calls = split_calls(reply_of(message))
            unanswered = [as_tool_call(call, count + number) for number, call in enumerate(calls, 1)]
            count += len(calls)
            message = {**message, "content": said}
            if calls:
                message["tool_calls"] = list(unanswered)
        elif message["role"] == RESULT and unanswered:
            call = unanswered.pop(0)
            message = {**message, "name": call["function"]["name"], "tool_call_id": call["id"]}
        linked.append(message)
    return linked
