"""The `diagnosis` environment: the model marks a given solution, from a row in MR-GSM8K's format.

The `diagnose` command scores a model on such rows, and any method can train a verifier on them.
"""

import json
import re
from dataclasses import replace
from typing import Any

from reasonray.core.records import Outcome, Task, Verdict
from reasonray.envs.base import Extended, Once, Session
from reasonray.envs.diagnosis import verifier
from reasonray.envs.diagnosis.verifier import Diagnosis

# MR-GSM8K's columns.
STEPS = "model_output_steps"
LABEL = "model_output_solution_correctness"
STEP = "model_output_solution_first_error_step"
REASON = "model_output_solution_first_error_reason"

_STEP_CELL = re.compile(r"(?:step )?(?P<number>[1-9]\d{0,3})(?:\.0)?|n/a|", re.IGNORECASE)  # or an empty cell
_CORRECT_LABELS = ("correct", "true", "yes", "1", "1.0")
_WRONG_LABELS = ("wrong", "incorrect", "false", "no", "0", "0.0")


class Diagnosing(Extended):
    breakdown = "question_type"

    def read_row(self, row: dict[str, Any]) -> dict[str, Any]:
        if "uuid" in row:
            return {"id": row["uuid"]} | row
        return row

    def prepare(self, task: Task) -> Task:
        for column in (STEPS, LABEL, STEP):
            if column not in task.row:
                raise ValueError(f"no column '{column}', which a row in MR-GSM8K's format has")
        task = replace(task, row=task.row | {STEPS: _read_steps(task.row[STEPS])})
        gold = truth(task)
        return replace(task, solution=task.solution or str(gold), answer=str(gold.correct))

    def open(self, task: Task) -> Session:
        return Once(verifier.asking(task.question, task.row[STEPS]), lambda reply: _grade(truth(task), reply))


def truth(task: Task) -> Diagnosis:
    """The right diagnosis, by the row's labels."""
    correct = as_label(task.row, LABEL)
    if correct is None:
        raise ValueError(f"'{LABEL}' is empty")
    if correct:
        return Diagnosis(True, classes=frozenset({verifier.SOUND}))
    cell = _STEP_CELL.fullmatch(str(task.row[STEP] or "").strip())
    if not cell:
        raise ValueError(f"'{STEP}' should be a step's number or N/A, not {task.row[STEP]!r}")
    step = int(cell["number"]) if cell["number"] else None
    return Diagnosis(False, step, reason=str(task.row.get(REASON) or ""))


def as_label(row: dict[str, Any], column: str) -> bool | None:
    """Whether a cell says correct or wrong. None if it is empty."""
    cell = row.get(column)
    word = "" if cell is None else str(cell).strip().lower()
    if word in ("", "n/a"):
        return None
    if word in _CORRECT_LABELS:
        return True
    if word in _WRONG_LABELS:
        return False
    raise ValueError(f"'{column}' should be correct or wrong, not {cell!r}")


def _read_steps(cell: Any) -> list[str]:
    steps = cell
    if isinstance(cell, str):  # a table holds them as JSON, or one to a line
        steps = json.loads(cell) if cell.startswith('["') else cell.splitlines()
    if not isinstance(steps, list) or not steps or not re.match(r"\s*Step\s\d+", str(steps[0])):
        raise ValueError(f"'{STEPS}' should be a list, or lines, that begin with 'Step 1:', 'Step 2:' and so on")
    return [str(step) for step in steps]


def _grade(gold: Diagnosis, reply: str) -> Verdict:
    given = verifier.read(reply)
    if given.correct is None:
        return Verdict(0.0, Outcome.UNPARSED, 'There is no "Final Judgement:" of correct or wrong.')
    if given.correct == gold.correct and gold.step in (None, given.step):
        return Verdict(1.0, Outcome.CORRECT, "The marking is right.")
    return Verdict(0.0, Outcome.WRONG, "The marking is off.")  # to say how would give the verdict away
