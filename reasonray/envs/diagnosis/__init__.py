"""Marking a given solution, in MR-GSM8K's format. `diagnose` scores it, and any method can train a verifier on it."""

import json
import re
from dataclasses import replace
from typing import Any

from reasonray.core.records import Outcome, Task, Verdict
from reasonray.envs.base import Extended, Once, Session
from reasonray.envs.diagnosis import verifier
from reasonray.envs.diagnosis.verifier import Diagnosis

STEPS, LABEL = "model_output_steps", "model_output_solution_correctness"
STEP, REASON = "model_output_solution_first_error_step", "model_output_solution_first_error_reason"


class Diagnosing(Extended):
    breakdown = "question_type"

    def read_row(self, row: dict[str, Any]) -> dict[str, Any]:
        return {"id": row["uuid"]} | row if "uuid" in row else row

    def prepare(self, task: Task) -> Task:
        for column in (STEPS, LABEL, STEP):
            if column not in task.row:
                raise ValueError(f"no column '{column}', which a row in MR-GSM8K's format has")
        if isinstance(steps := task.row[STEPS], str):  # a table's cell
            steps = json.loads(steps) if steps.startswith('["') else steps.splitlines()
        if not (steps and isinstance(steps, list) and all(re.match(r"\s*Step\s\d+", str(step)) for step in steps[:1])):
            raise ValueError(f"'{STEPS}' should be a list, or lines, that begin with 'Step 1:', 'Step 2:' and so on")
        task = replace(task, row=task.row | {STEPS: list(map(str, steps))})
        return replace(task, solution=task.solution or str(truth(task)), answer=str(truth(task).correct))

    def open(self, task: Task) -> Session:
        return Once(verifier.asking(task.question, task.row[STEPS]), lambda reply: _grade(truth(task), reply))


def truth(task: Task) -> Diagnosis:
    if (correct := as_label(task.row, LABEL)) is None:
        raise ValueError(f"'{LABEL}' is empty")
    if correct:
        return Diagnosis(True, classes=frozenset({verifier.SOUND}))
    step = re.fullmatch(r"(?i)(?:step )?([1-9]\d{0,3})(?:\.0)?|n/a|", str(task.row[STEP] or "").strip())
    if not step:
        raise ValueError(f"'{STEP}' should be a step's number or N/A, not {task.row[STEP]!r}")
    return Diagnosis(False, int(step[1]) if step[1] else None, reason=str(task.row.get(REASON) or ""))


def as_label(row: dict[str, Any], column: str) -> bool | None:
    word = "" if row.get(column) is None else str(row[column]).strip().lower()
    if word in ("", "n/a"):
        return None
    if (right := word in ("correct", "true", "yes", "1", "1.0")) or re.fullmatch(
        r"wrong|incorrect|false|no|0(\.0)?", word
    ):
        return right
    raise ValueError(f"'{column}' should be correct or wrong, not {row[column]!r}")


def _grade(truth: Diagnosis, reply: str) -> Verdict:
    if (found := verifier.read(reply)).correct is None:
        return Verdict(0.0, Outcome.UNPARSED, 'There is no "Final Judgement:" of correct or wrong.')
    if found.correct == truth.correct and truth.step in (None, found.step):
        return Verdict(1.0, Outcome.CORRECT, "The marking is right.")
    return Verdict(0.0, Outcome.WRONG, "The marking is off.")  # to say how would give the verdict away
