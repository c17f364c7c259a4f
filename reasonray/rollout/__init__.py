"""Playing episodes and turning them into examples, one chunk of tasks at a time."""

from reasonray.rollout.brief import Brief, Note, Way
from reasonray.rollout.group import Group
from reasonray.rollout.player import Player

__all__ = ["Brief", "Group", "Note", "Player", "Way"]
