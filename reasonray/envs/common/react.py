"""ReAct turns: a thought, then one action, which the environment answers with an observation."""

import re
from abc import ABC, abstractmethod
from itertools import pairwise
from typing import Any

import yaml

from reasonray.core.records import Message, Outcome, Verdict
from reasonray.models.reasoning import END_THINK, standardize
from reasonray.tasks.read import LONG_RESPONSE, MAX_RESPONSE

STOP = ("\nObservation",)  # or the model would write the observation itself

_MARGIN = r"^[-#>*`\d. \t]*+"  # Markdown before a label, such as "- **" or "2. "
_LABELLED = r"Action(?: \d+)?\**+:[*`\s]*+(.*)"  # "Action: look" or "Action 2**: `look`"; the group is the action
_ACTION = re.compile(_MARGIN + _LABELLED, re.IGNORECASE | re.MULTILINE)
_INLINE_ACTION = re.compile(rf"\b{_LABELLED}")
_THOUGHT_LABEL = rf"{_MARGIN}(?i:Thought|Think)(?: \d+)?\**+:"
_ACTION_LABEL = rf"{_MARGIN}(?i:Action)[ \d*]*+:"
_BARE_ACTION = re.compile(rf"^(?!{_THOUGHT_LABEL})[^\w\n]*+\w.*", re.MULTILINE)  # any line of words but a thought
_OBSERVATION = re.compile(rf"{_MARGIN}Observation.*", re.MULTILINE)
_UNLABELLED_LINES = rf"(?:\n(?!{_THOUGHT_LABEL}|{_ACTION_LABEL}).*)*+"
_LONG_OBSERVATION = re.compile(_OBSERVATION.pattern + _UNLABELLED_LINES, re.MULTILINE)


class ReactSession(ABC):
    """A session that finds each turn's action, and ends after `max_steps` turns. A subclass says what actions do."""

    def __init__(self, system: str, question: str, max_steps: int) -> None:
        self.messages = [Message(role="system", content=system), Message(role="user", content=question)]
        self.steps = 0
        self._max_steps = max_steps

    @abstractmethod
    def act(self, action: str) -> str | Verdict:
        """Answer a turn's action, which is empty if the turn held only a thought."""

    def out_of_steps(self) -> str:
        """The feedback for an episode that used all of its steps."""
        return f"The task was not finished in {self.steps} steps."

    def step(self, action: str) -> str | Verdict:
        self.steps += 1
        reply = self.act(_find_action(action))
        if isinstance(reply, Verdict):
            return reply
        if self.steps >= self._max_steps:
            return Verdict(0.0, Outcome.TRUNCATED, self.out_of_steps())
        return f"Observation: {reply}"


def with_turns(row: dict[str, Any]) -> dict[str, Any]:
    """A row whose `actions` are a list of turns, where it had them in a spreadsheet's cell or as one transcript."""
    recorded = row.get("actions") or row.get("response")
    if not isinstance(recorded, str) or not recorded.strip():
        return row
    if END_THINK in standardize(recorded):  # one turn of a model that reasons, and no transcript
        return row
    if len(recorded) > MAX_RESPONSE:
        raise ValueError(LONG_RESPONSE)
    if row.get("actions") and recorded.lstrip().startswith("["):
        try:
            return row | {"actions": yaml.safe_load(recorded)}  # reads JSON, and Python's quotes too
        except yaml.YAMLError:
            raise ValueError(f"`actions` opens a list, and is not one: {recorded[:40]}") from None
    return row | {"actions": _split_transcript(recorded)}


def _split_transcript(transcript: str) -> list[str]:
    """The turns, each ending with an action. Recorded observations are dropped: only the environment's count."""
    # An observation may have several lines only where actions are labelled, since only a label can end it.
    has_labels = _labelled_actions(_OBSERVATION.sub("", transcript))
    observation = _LONG_OBSERVATION if has_labels else _OBSERVATION
    turns = []
    for part in observation.split(transcript):
        actions = _labelled_actions(part) or _BARE_ACTION.finditer(part)
        cuts = [0, *(action.end() for action in actions), len(part)]
        turns += [part[start:end].strip() for start, end in pairwise(cuts)]
    return [turn for turn in turns if turn.strip("`")]


def _labelled_actions(text: str) -> list[re.Match[str]]:
    """A label within a line may be a thought's own words, and counts only where none starts a line."""
    return list(_ACTION.finditer(text)) or list(_INLINE_ACTION.finditer(text))


def _find_action(reply: str) -> str:
    """The first labelled action; without a label, the lines that are not thoughts."""
    if labelled := _labelled_actions(reply):
        return labelled[0][1].strip("`* \r")
    return "\n".join(_BARE_ACTION.findall(reply)).strip(">`* \r")
