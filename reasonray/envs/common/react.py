"""ReAct turns: a thought, then one action, which the environment answers with an observation."""

import re
from abc import ABC, abstractmethod
from itertools import pairwise
from typing import Any

import yaml

from reasonray.core.records import Message, Outcome, Verdict
from reasonray.models.renderer import END_THINK
from reasonray.tasks.read import LONG_RESPONSE, MAX_RESPONSE

STOP = ("\nObservation",)  # or the model would write the observation itself
_MARGIN = r"^[-#>*`\d. \t]*+"
_LABELLED = r"Action(?: \d+)?\**+:[*`\s]*+(.*)"
_ACTION = re.compile(_MARGIN + _LABELLED, re.IGNORECASE | re.MULTILINE)
_INLINE_ACTION = re.compile(rf"\b{_LABELLED}")
_THOUGHT = rf"{_MARGIN}(?i:Thought|Think)(?: \d+)?\**+:"
_BARE_ACTION = re.compile(rf"^(?!{_THOUGHT})[^\w\n]*+\w.*", re.MULTILINE)
_OBSERVATION = re.compile(rf"{_MARGIN}Observation.*", re.MULTILINE)
_LONG_OBSERVATION = re.compile(rf"{_OBSERVATION.pattern}(?:\n(?!{_THOUGHT}|{_MARGIN}(?i:Action)[ \d*]*+:).*)*+", re.M)


class ReactSession(ABC):
    def __init__(self, system: str, question: str, max_steps: int) -> None:
        self.messages = [Message(role="system", content=system), Message(role="user", content=question)]
        self.steps, self._max_steps = 0, max_steps

    @abstractmethod
    def act(self, action: str) -> str | Verdict:
        """Answer a turn's action, which is empty if the turn held only a thought."""

    def out_of_steps(self) -> str:
        return f"The task was not finished in {self.steps} steps."

    def step(self, action: str) -> str | Verdict:
        self.steps += 1
        if isinstance(reply := self.act(_action(action)), Verdict):
            return reply
        if self.steps >= self._max_steps:
            return Verdict(0.0, Outcome.TRUNCATED, self.out_of_steps())
        return f"Observation: {reply}"


def with_turns(row: dict[str, Any]) -> dict[str, Any]:
    """A row whose `actions` are a list of turns, where it had them in a spreadsheet's cell or as one transcript."""
    given = row.get("actions") or row.get("response")
    if not isinstance(given, str) or not given.strip() or END_THINK in given:  # the last is one turn of a model's
        return row
    if len(given) > MAX_RESPONSE:
        raise ValueError(LONG_RESPONSE)
    if row.get("actions") and given.lstrip().startswith("["):
        try:
            return row | {"actions": yaml.safe_load(given)}  # reads JSON, and Python's quotes too
        except yaml.YAMLError:
            raise ValueError(f"`actions` opens a list, and is not one: {given[:40]}") from None
    # Recorded observations are dropped: only the environment's own count. Only a label can end one of several lines.
    turns = []
    for part in (_LONG_OBSERVATION if _labelled(_OBSERVATION.sub("", given)) else _OBSERVATION).split(given):
        ends = [action.end() for action in _labelled(part) or _BARE_ACTION.finditer(part)]
        turns += [part[start:end].strip() for start, end in pairwise([0, *ends, len(part)])]
    return row | {"actions": [turn for turn in turns if turn.strip("`")]}


def _labelled(text: str) -> list[re.Match[str]]:
    """A label within a line may be a thought's own words, and counts only where none starts a line."""
    return list(_ACTION.finditer(text)) or list(_INLINE_ACTION.finditer(text))


def _action(reply: str) -> str:
    """The first labelled action; without a label, the lines that are not thoughts."""
    if labelled := _labelled(reply):
        return labelled[0][1].strip("`* \r")
    return "\n".join(_BARE_ACTION.findall(reply)).strip(">`* \r")
