"""A renderer proves itself on a sample conversation: it builds what the template builds, and reads it back."""

from reasonray.core.records import Message
from reasonray.models.reasoning import split_reply
from reasonray.models.renderer import Renderer
from reasonray.models.template import (
    ANSWER,
    NEXT_QUESTION,
    QUESTION,
    REASONED_ANSWER,
    REASONING,
    SYSTEM,
    assistant,
    user,
)

_OPENING = [Message(role="system", content=SYSTEM), user(QUESTION)]


def prove(renderer: Renderer) -> None:
    """Raises ValueError, with what went wrong."""
    prompt = renderer.render(_OPENING)
    if SYSTEM not in prompt or QUESTION not in prompt:
        raise ValueError("it leaves out a message of the prompt")
    for reply, reasoning in ((ANSWER, ""), (REASONED_ANSWER, REASONING)):
        ids = renderer.recite(reply)
        _check_reading(renderer, ids, "" if renderer.format.closed else reasoning)
        if renderer.template.has_history:  # without, the renderer refuses any prompt of several turns
            _check_ending(renderer, ids)
            _check_next_prompt(renderer, ids)


def _check_reading(renderer: Renderer, ids: list[int], reasoning: str) -> None:
    written = renderer.decode(ids)
    early_ends = [token for token in ids[:-1] if token in renderer.stop_ids]
    if early_ends:
        raise ValueError(f"the end token {renderer.decode(early_ends[:1])} would cut short {_shown(written)}")
    read_reasoning, answer = split_reply(renderer.reply_text(ids))
    if read_reasoning != reasoning or (answer or "").strip() != ANSWER:
        raise ValueError(f"the answer cannot be told from the rest of the reply {_shown(written)}")


def _check_ending(renderer: Renderer, ids: list[int]) -> None:
    """The tokens that are taught after an answer are the template's, if it has any that could stop a reply."""
    taught = renderer.decode(ids).partition(ANSWER)[2]
    chat = [*_OPENING, assistant(ANSWER)]
    endings = [renderer.render(chat, reply=False), renderer.render([*chat, user(NEXT_QUESTION)])]
    endings = [text.partition(ANSWER)[2].partition(NEXT_QUESTION)[0] for text in endings]
    if any(_unspaced(ending).startswith(_unspaced(taught)) for ending in endings):
        return
    if any(token in renderer.stop_ids for token in renderer.encode(endings[0])):
        raise ValueError(f"it ends a reply with {_shown(endings[0])}, and training would teach {_shown(taught)}")


def _check_next_prompt(renderer: Renderer, ids: list[int]) -> None:
    earlier = [*_OPENING, assistant(renderer.reply_text(ids))]
    following = [user(NEXT_QUESTION)]
    expected = renderer.render([*earlier, *following])
    if ANSWER not in expected:
        raise ValueError(f"it leaves out an earlier reply: {_shown(expected)}")
    context = renderer.opening(_OPENING) + ids
    rewound, added = renderer.next_prompt(context, earlier, following)
    built = context[: len(context) - rewound] + added
    if built != renderer.encode(expected) and not renderer.keeps_sampled:
        raise ValueError(f"a second turn would read {_shown(renderer.decode(built))}, and not {_shown(expected)}")


def _unspaced(text: str) -> str:
    """Some tokenizers take the white space beside a special token into it."""
    return "".join(text.split())


def _shown(text: str) -> str:
    for stand_in in (SYSTEM, QUESTION, REASONING, ANSWER, NEXT_QUESTION):
        text = text.replace(stand_in, stand_in.split("0")[1].upper())
    return repr(text[-300:])
