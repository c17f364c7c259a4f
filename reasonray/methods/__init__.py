"""Methods: short async programs over roles and an environment. They know nothing of Ray or files."""

from reasonray.core.records import SegmentedExample
from reasonray.methods.base import Method, Procedure, Round
from reasonray.rollout import Brief, Group, Note, Player, Way

__all__ = ["Brief", "Group", "Method", "Note", "Player", "Procedure", "Round", "SegmentedExample", "Way"]
