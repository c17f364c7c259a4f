"""An action: the text of a reply that an environment sees, which is all but its reasoning.

Reward functions written for other trainers read the reasoning too, so an action keeps the whole reply within reach.
"""

from dataclasses import replace

from reasonray.core.records import Outcome, Verdict

UNCLOSED = Verdict(0.0, Outcome.TRUNCATED, "The reasoning was never closed.")


class _Action(str):
    """An ordinary string to whoever does not know of its `reply`, which survives pickling."""

    reply: str
    is_unclosed = False


def action_of(reply: str, answer: str) -> str:
    """The `answer` that a reply ends with, as a string from which `whole_reply` gets the reply back."""
    if reply == answer:
        return answer
    action = _Action(answer)
    action.reply = reply
    return action


def unclosed_action(reply: str) -> str:
    """The empty action of a reply that never closes its reasoning. Only another trainer's reward function gets it."""
    action = _Action()
    action.reply = reply
    action.is_unclosed = True
    return action


def is_unclosed(action: str) -> bool:
    return isinstance(action, _Action) and action.is_unclosed


def as_truncated(verdict: Verdict, truncated: Verdict) -> Verdict:
    """An unfinished reply earns nothing of its verdict's reward, but keeps a penalty, and its metrics."""
    return replace(truncated, reward=min(0.0, verdict.reward), metrics=verdict.metrics)


def whole_reply(action: str) -> str:
    return action.reply if isinstance(action, _Action) else action
