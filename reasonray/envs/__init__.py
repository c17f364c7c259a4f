"""Environments: an episode opens with messages, answers each action, and ends with a verdict."""

from pathlib import Path

from reasonray.envs.base import Environment, Extended, OneAnswer, Session
from reasonray.envs.scoring import Attempt, Pending, Question

__all__ = ["Attempt", "Environment", "Extended", "OneAnswer", "Pending", "Question", "Session", "local_folder"]


def local_folder(location: str) -> Path:
    """A data folder on this node. One that a URI names is downloaded once for each node, and cached."""
    from reasonray.store.files import Store

    return Store(location).fetch("")
