"""The turns of a whole conversation: reading them with their reasoning, and finding where its prompt ends."""

import re
from itertools import takewhile
from typing import Any, NamedTuple

from reasonray.core.errors import Unusable
from reasonray.core.records import Message
from reasonray.models.reasoning import STANDARD
from reasonray.models.template import assistant
from reasonray.models.tool_calls import RESULT, Call, split_calls, tool_result
from reasonray.tasks.cells import as_text
from reasonray.tasks.chats import Exchange
from reasonray.tasks.messages import chat_items, read_message

_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
_SPEAKER = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant): ?")  # in a chat that is one text, as in HH-RLHF
_WORD = re.compile(r"\S+\s*")


class Said(NamedTuple):
    message: Message
    trained: bool = True  # if it is a reply

    @property
    def role(self) -> str:
        return self.message["role"]


Turns = list[Said]


def turns_in(column: str, value: Any) -> Turns:
    """A cell's messages. Replies that follow each other, such as a remark and then a call, become one."""
    if is_transcript(value):
        return _from_transcript(column, value)
    if value in ([], "[]"):
        return []
    turns: Turns = []
    unanswered: list[Call] = []
    for item in chat_items(column, value):
        turn = _turn(column, item)
        if turn.role == "assistant" and turns and turns[-1].role == "assistant":
            texts = (turns.pop().message["content"], turn.message["content"])
            turn = Said(assistant("\n".join(text for text in texts if text)), turn.trained)
        if turn.role == "assistant":
            _, unanswered = split_calls(turn.message["content"])
        elif turn.role == RESULT and unanswered:
            turn = Said(tool_result(unanswered.pop(0), turn.message["content"]))
        turns.append(turn)
    return turns


def is_transcript(value: Any) -> bool:
    return isinstance(value, str) and value.lstrip().startswith("Human:") and "\n\nAssistant:" in value


def in_text(role: str, column: str, value: Any) -> Turns:
    """A cell of text as one turn."""
    return [] if value is None else [Said(Message(role=role, content=as_text(column, value) or ""))]


def divide(turns: Turns) -> tuple[Turns, Turns]:
    """A chat's prompt, and the rest. The prompt has the replies that are not trained on, and any greeting."""
    is_asked = False
    for place, turn in enumerate(turns):
        if is_asked and turn.role == "assistant" and turn.trained:
            return turns[:place], turns[place:]
        is_asked = is_asked or turn.role == "user"
    raise Unusable("it holds no reply to a user's message")


def part_sides(chosen: Turns, rejected: Turns) -> tuple[Turns, list[Turns]]:
    """The prompt that two whole chats share, and what follows it in each."""
    if chosen == rejected:
        raise Unusable("both sides of the pair are the same")
    end = None
    for place, (one, other) in enumerate(zip(chosen, rejected, strict=False)):
        if one.role == other.role == "assistant":
            end = place
        if one != other:
            break
    if end is None:
        raise Unusable("the two sides of the pair do not reply to the same prompt")
    return chosen[:end], [chosen[end:], rejected[end:]]


def part_texts(chosen: str, rejected: str) -> tuple[Turns, list[Turns]]:
    """The whole words that two texts begin with, as the prompt, and the rest of each."""
    words = zip(_WORD.findall(chosen), _WORD.findall(rejected), strict=False)
    shared = "".join(word for word, _ in takewhile(lambda pair: pair[0] == pair[1], words))
    if not shared.strip():
        raise ValueError("there is no `prompt`, and `chosen` and `rejected` do not begin with the same text")
    sides = [in_text("assistant", "chosen", text.removeprefix(shared)) for text in (chosen, rejected)]
    return in_text("user", "chosen", shared), sides


def exchanges(opening: list[Message], turns: Turns) -> list[Exchange]:
    """The turns after an opening, up to the last reply that is trained on."""
    if not turns:
        raise Unusable("it holds no reply")
    if turns[0].role != "assistant":
        raise ValueError(f"the prompt is followed by a {turns[0].role} message, and not by a reply")
    made = []
    said = list(opening)
    for turn in turns:
        if turn.role == "assistant":
            made.append(Exchange(said, turn.message["content"], turn.trained))
            said = []
        else:
            said.append(turn.message)
    while made and not made[-1].trained:
        made.pop()
    if not made:
        raise Unusable("every reply has the weight 0")
    return made


def _turn(column: str, item: dict[str, Any]) -> Said:
    thoughts = [item[key] for key in _REASONING_KEYS if item.get(key)][:1]
    if isinstance(item.get("content"), list) and item.get("role") != RESULT:
        thinking = [part for part in item["content"] if isinstance(part, dict) and part.get("type") == "thinking"]
        thoughts += [part.get("thinking") or part.get("text") for part in thinking]
        item = item | {"content": [part for part in item["content"] if part not in thinking]}
    message = read_message(column, item)
    if message["role"] != "assistant":
        return Said(message)

    texts = [read_message(column, {"role": "assistant", "content": thought})["content"] for thought in thoughts]
    if reasoning := "\n".join(texts).strip():
        message = assistant(STANDARD.opening + reasoning + STANDARD.closing + message["content"])
    weight = item.get("weight")
    if weight not in (None, 0, 1):
        raise ValueError(f"a message of '{column}' has the `weight` {weight!r:.20}; it may be 0 or 1")
    return Said(message, trained=weight != 0)


def _from_transcript(column: str, text: str) -> Turns:
    _, *parts = _SPEAKER.split(text)
    items = [{"from": speaker, "value": said.strip()} for speaker, said in zip(parts[::2], parts[1::2], strict=True)]
    if not items[-1]["value"]:  # a prompt ends with the heading of its reply
        items.pop()
    return turns_in(column, items)
