"""Environments: an episode opens with messages, answers each action, and ends with a verdict."""

from pathlib import Path

from reasonray.envs.base import Environment, Extended, OneAnswer, Session
from reasonray.envs.scoring import Attempt, Pending, Question
from reasonray.models.tool_calls import Call, UnreadableCall, offer_tools, read_calls, tool_result, write_calls

__all__ = [
    "Attempt",
    "Call",
    "Environment",
    "Extended",
    "OneAnswer",
    "Pending",
    "Question",
    "Session",
    "UnreadableCall",
    "local_folder",
    "offer_tools",
    "read_calls",
    "tool_result",
    "write_calls",
]


def local_folder(location: str) -> Path:
    """A data folder on this node. One that a URI names is downloaded once for each node, and cached."""
    from reasonray.store.files import Store

    return Store(location).fetch("")
