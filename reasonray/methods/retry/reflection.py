"""What a role is told about a failed attempt, and how a reply gives away that it was told."""

import re

from reasonray.core.records import Episode, Message
from reasonray.models.renderer import final_answer

AGAIN = "Start again from the beginning. Write as if this were the first attempt, and do not mention any other."
REVIEW = "Do not solve it yet. In two sentences at most, say what should be done differently."
NOTE_PREFILL, NOTE_TOKENS = "Next time I should", 96
UNKNOWN = "It is not known whether this is right."

_NUMBER_DRESS = re.compile(r"(?<=\d)(?:,(?=\d{3})|\.0+\b)")
HINT_WORDS = re.compile(
    r"\b(?:hints?|hinted|the\s+reference|(?:reference|provided|given|suggested|sample)\s+(?:solution|program|code|implementation|answer)"
    r"|(?:solution|program|code)\s+(?:above|you\s+(?:gave|provided|shared|showed))|this\s+program\s+is\s+right)\b",
    re.IGNORECASE,
)
LOOKS_BACK = re.compile(
    r"\b(?:(?:previous|earlier|prior|last|first|failed|original|initial|incorrect|wrong)\s+"
    r"(?:attempt|try|trial|answer|solution|response|reply|approach|program|code|layout)s?"
    r"|(?:corrected|revised|fixed|updated)\s+(?:answer|solution|version|program|code|function|layout)"
    r"|(?:my|the|that)\s+(?:mistake|feedback)|I\s+(?:was\s+wrong|made\s+an?\s+(?:mistake|error)|should\s+have)"
    r"|(?:try|trying|start|starting)\s+(?:again|over)|(?:this|last|next)\s+time|apolog\w+|sorry|feedback(?=:))\b",
    re.IGNORECASE,
)


def recall(opening: list[Message], attempts: str, feedback: str, request: str) -> list[Message]:
    *before, last = opening
    text = f"{last['content']}\n\nAn earlier attempt:\n{attempts}\n\nFeedback: {feedback}\n\n{request}"
    return [*before, Message(role=last["role"], content=text)]


def transcript(episode: Episode) -> str:
    """Its replies without their reasoning, and the observations between them."""
    lines = []
    for number, turn in enumerate(episode.played):
        lines += [message["content"] for message in turn.messages if number]
        lines.append(final_answer(turn.text) or turn.text)
    return "\n".join(lines)


def safe_feedback(feedback: str, answer: str | None) -> str:
    """A grader of the user's own may name the gold answer. All of its words go then: a gap would point to it."""
    gold, said = (_NUMBER_DRESS.sub("", text) for text in (answer or "", feedback))
    named = gold and re.search(rf"(?<![\w.]){re.escape(gold)}(?!\w|\.\d)", said, re.I if len(gold) > 1 else 0)
    return "It failed." if named or not feedback else feedback


def mentions(phrases: re.Pattern[str], episode: Episode, opening: list[Message]) -> bool:
    """Whether it uses one of the phrases, where neither the task nor an observation does."""
    heard = [*opening, *(message for turn in episode.played[1:] for message in turn.messages)]
    known = " ".join(message["content"] for message in heard).casefold()
    return any(phrase.casefold() not in known for phrase in phrases.findall(episode.text))
