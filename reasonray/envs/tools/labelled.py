"""Tasks whose rows say which calls are right. Nothing is called, and an episode is one reply."""

import json
import re
from collections.abc import Iterable
from dataclasses import replace
from random import Random
from typing import Any

from reasonray.config.schema import Source
from reasonray.core.errors import Unusable
from reasonray.core.records import Guidance, Message, Outcome, Task, Verdict
from reasonray.envs.base import Extended, OneAnswer, Session
from reasonray.envs.tools.bfcl import bfcl_rows
from reasonray.envs.tools.labels import mismatches, read_labels
from reasonray.envs.tools.rows import TOOL_TURNS, with_labelled_calls
from reasonray.envs.tools.schema import MAX_NAME, fault_of
from reasonray.models.tool_calls import (
    MALFORMED,
    Call,
    Tool,
    UnreadableCall,
    offer_tools,
    parameters_of,
    read_calls,
    write_calls,
)
from reasonray.tasks.cells import decoded
from reasonray.tasks.tool_rows import OFFERED

NO_CALL = "None of these tools can do that."  # what a warm start imitates, where no call is right and the row is silent
_NAMED = re.compile(r'"name"\s*:\s*"([^"]+)"')


class LabelledCalls(OneAnswer, Extended):
    gives_answers = True
    whole_row = True  # an answer is a list
    breakdown = "category"

    def rows(self, source: Source, split: str) -> Iterable[dict[str, Any]] | None:
        return bfcl_rows(source.path)

    def read_row(self, row: dict[str, Any]) -> dict[str, Any]:
        return with_labelled_calls(row)

    def prepare(self, task: Task) -> Task:
        """Leaves the answer as JSON text, and a right reply as the solution that a warm start imitates."""
        if task.unlabelled:
            return task
        if task.answer is None:
            raise ValueError("no answer; list the right calls in `answer`, with [] for none, or end the chat with them")
        answer = decoded(task.answer)
        task = replace(task, answer=json.dumps(answer, ensure_ascii=False))
        tools = _tools(task)
        ways = [[label.as_call(tools) for label in way] for way in read_labels(answer)]
        for calls in ways:
            # An answer may hold a value that its schema does not allow, as some of BFCL's do. It then stands.
            unknown = [fault_of(call, tools) for call in calls if parameters_of(call.name, tools) is None]
            if fault := next(iter(unknown), self.grade(task, write_calls(calls)).feedback):
                raise Unusable(f"the answer does not fit the tools. {fault.removesuffix('.')}")
        row = task.row | {TOOL_TURNS: self._before_the_answer(task)}
        return replace(task, solution=task.solution or write_calls(ways[0]) or NO_CALL, row=row)

    def _before_the_answer(self, task: Task) -> list[Message]:
        """A row may have both its answer, and a logged chat that goes on past that answer."""
        turns = task.row[TOOL_TURNS]
        for place, message in enumerate(turns):
            if message["role"] == "assistant" and self.grade(task, message["content"]).outcome == Outcome.CORRECT:
                return turns[:place]
        return turns

    def identity(self, task: Task) -> tuple[str, str]:
        names = sorted(tool["function"]["name"] for tool in _tools(task))
        return task.question, json.dumps([names, task.row[TOOL_TURNS]])

    def open(self, task: Task) -> Session:
        session = super().open(task)
        session.messages = [offer_tools(_tools(task)), *session.messages, *task.row[TOOL_TURNS]]
        return session

    def grade(self, task: Task, response: str) -> Verdict:
        tools = _tools(task)
        try:
            calls = _read_calls(response, tools)
        except UnreadableCall as error:
            metrics = {"right_form": 0.0, "right_tools": 0.0}
            return Verdict(0.0, Outcome.UNPARSED, f"The call cannot be read: {error}.", metrics=metrics)
        given = json.dumps(sorted(json.dumps(vars(call), sort_keys=True) for call in calls))
        if task.answer is None:
            return Verdict(0.0, Outcome.UNKNOWN, answer=given)

        ways = read_labels(json.loads(task.answer))
        compared = [mismatches(calls, labels, tools) for labels in ways]
        closest = min((wrong for wrong in compared if wrong is not None), key=len, default=None)
        # The form is right if the reply's calls can be read, and it has some unless none is a right answer.
        metrics = {"right_form": float(bool(calls) or not all(ways)), "right_tools": float(closest is not None)}
        if closest == []:
            return Verdict(1.0, Outcome.CORRECT, answer=given, metrics=metrics)
        return Verdict(0.0, Outcome.WRONG, _feedback(calls, closest, tools), given, metrics)

    def guide(self, task: Task, replies: list[str], depth: int, rng: Random) -> Guidance | None:
        """Names the tools to call, and then their arguments too, but never a value."""
        if task.answer is None or depth > 2:
            return None
        calls = [label.as_call(_tools(task)) for label in read_labels(json.loads(task.answer))[0]]
        if not calls:
            return Guidance(hint="No tool fits this request. Say so.") if depth == 1 else None
        shown = [call.name if depth == 1 else f"{call.name}({', '.join(call.arguments)})" for call in calls]
        return Guidance(hint=f"Make these calls: {', '.join(shown)}.")


def _tools(task: Task) -> list[Tool]:
    return json.loads(task.row[OFFERED])


def _read_calls(response: str, tools: list[Tool]) -> list[Call]:
    """A call without its tags reaches the user as text, so it must not pass for rightly making none."""
    calls = read_calls(response)
    if not calls and any(parameters_of(name, tools) is not None for name in _NAMED.findall(response)):
        raise UnreadableCall(MALFORMED)
    return calls


def _feedback(calls: list[Call], wrong: list[tuple[str, str]] | None, tools: list[Tool]) -> str:
    """What a real tool would say first, and otherwise where the calls are wrong."""
    for call in calls:
        if fault := fault_of(call, tools):
            return fault
    if wrong is None:
        return "These are not the calls that the request needs." if calls else "No tool was called."
    named = dict.fromkeys(f"`{key:.{MAX_NAME}}` of `{name}`" for name, key in wrong)
    return f"Wrong, missing or unwanted arguments: {', '.join(named)}."
