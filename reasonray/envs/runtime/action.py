"""Environments see a reply without its reasoning. Reward functions written for other trainers read all of it."""


class _Action(str):
    reply: str


def action_of(reply: str, answer: str) -> str:
    """The `answer` that a reply ends with, as a text from which `whole_reply` gets the reply, also in a worker."""
    if reply == answer:
        return answer
    action = _Action(answer)
    action.reply = reply
    return action


def whole_reply(action: str) -> str:
    return action.reply if isinstance(action, _Action) else action
