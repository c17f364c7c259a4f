"""Accuracy for each kind of task in an evaluation."""

from collections import Counter

from reasonray.core.records import Outcome, Task
from reasonray.evaluation.summary import Accuracy
from reasonray.store.files import Store
from reasonray.store.manifests import Stage
from reasonray.store.tables import read_table


def break_down(store: Store, stage: Stage, tasks: list[Task], column: str) -> dict[str, Accuracy]:
    """A stage's accuracy by the values of a column of the tasks' rows. Tasks that have no value are left out."""
    kinds = {task.id: str(task.row[column]) for task in tasks if task.row.get(column) not in (None, "")}
    if not kinds:
        return {}
    played: Counter[str] = Counter()
    correct: Counter[str] = Counter()
    for file in stage.files:
        for row in read_table(store, file).select(["task_id", "outcome"]).to_pylist():
            kind = kinds.get(row["task_id"])
            if kind and row["outcome"] != Outcome.UNGRADED:
                played[kind] += 1
                correct[kind] += row["outcome"] == Outcome.CORRECT
    sizes = Counter(kinds.values())
    return {kind: Accuracy.of(correct[kind] / played[kind], sizes[kind]) for kind in sorted(sizes)}
