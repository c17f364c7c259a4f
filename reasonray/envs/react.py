"""ReAct turns: a thought, then one action, which the environment answers with an observation."""

import re
from abc import ABC, abstractmethod
from typing import Any

import yaml

from reasonray.chat import END_THINK
from reasonray.records import Message, Outcome, Verdict

STOP = ("\nObservation",)  # or the model would write the observation itself
_ACTION = re.compile(r"\bAction(?: \d+)?\**:[*\s]*(.*)", re.IGNORECASE)
_THOUGHT = re.compile(r"[>*\s]*(?:Thought|Think)(?: \d+)?\**:", re.IGNORECASE)
_OBSERVATION = re.compile(r"^Observation.*?(?=^(?:Thought|Action)(?: \d+)?:|\Z)", re.MULTILINE | re.DOTALL)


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
    if row.get("actions") and given.lstrip().startswith("["):
        try:
            return row | {"actions": yaml.safe_load(given)}  # reads JSON, and Python's quotes too
        except yaml.YAMLError:
            raise ValueError(f"`actions` opens a list, and is not one: {given[:40]}") from None
    # Recorded observations are dropped: only the environment's own count.
    lines = [line for line in _OBSERVATION.sub("", given).splitlines() if line.strip()]
    labelled, turns = _ACTION.search(given), [""]
    for line in lines:
        turns[-1] += f"{line}\n"
        if _action(line) and (not labelled or _ACTION.search(line)):
            turns.append("")
    return row | {"actions": [turn.strip() for turn in turns if turn]}


def _action(reply: str) -> str:
    """The first labelled action; without a label, the lines that are not thoughts."""
    if labelled := _ACTION.search(reply):
        return labelled[1].strip("`* \r")
    return "\n".join(line for line in reply.splitlines() if not _THOUGHT.match(line)).strip(">`* \n")
