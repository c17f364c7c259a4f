"""Accuracy for each kind of task in an evaluation."""

from collections import Counter

from reasonray.core.records import Outcome, Task
from reasonray.evaluation.summary import Accuracy
from reasonray.store.files import Store
from reasonray.store.manifests import Stage
from reasonray.store.tables import read_table


def break_down(store: Store, stage: Stage, tasks: list[Task], column: str) -> dict[str, Accuracy]:
    """By the values of a row column. Tasks that have none are left out."""
    kinds = {task.id: str(value) for task in tasks if (value := task.row.get(column)) not in (None, "")}
    played: Counter[str] = Counter()
    correct: Counter[str] = Counter()
    for chunk in range(stage.chunks if kinds else 0):
        for row in read_table(store, stage.file(chunk)).select(["task_id", "outcome"]).to_pylist():
            if (kind := kinds.get(row["task_id"])) and row["outcome"] != Outcome.UNGRADED:
                played[kind] += 1
                correct[kind] += row["outcome"] == Outcome.CORRECT
    return {kind: Accuracy.of(correct[kind] / played[kind], n) for kind, n in sorted(Counter(kinds.values()).items())}
