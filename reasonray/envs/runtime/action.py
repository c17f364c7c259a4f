"""An action: the text of a reply that an environment sees, which is all but its reasoning.

Reward functions written for other trainers read the reasoning too, so an action keeps the whole reply within reach.
"""


class _Action(str):
    """An ordinary string to whoever does not know of its `reply`, which survives pickling."""

    reply: str


def action_of(reply: str, answer: str) -> str:
    """The `answer` that a reply ends with, as a string from which `whole_reply` gets the reply back."""
    if reply == answer:
        return answer
    action = _Action(answer)
    action.reply = reply
    return action


def whole_reply(action: str) -> str:
    return action.reply if isinstance(action, _Action) else action
