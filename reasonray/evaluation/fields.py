"""Accuracy for each field of the answers, in an environment whose answers have fields."""

from collections import Counter

from reasonray.core.records import Outcome, Task
from reasonray.envs.runtime.environments import Environments
from reasonray.evaluation.summary import Accuracy
from reasonray.store.files import Store
from reasonray.store.manifests import Stage
from reasonray.store.tables import read_table

MAX_FIELDS = 50  # that are reported: those that the most tasks have


def accuracy_by_field(store: Store, stage: Stage, tasks: list[Task], envs: Environments) -> dict[str, Accuracy]:
    """Each field's accuracy among the tasks that have it. A reply without an answer has every field wrong."""

    def mark_fields(task: Task, answer: str | None) -> dict[str, bool]:
        return envs.of(task.source).mark_fields(task.as_read, answer)

    sizes = Counter(name for task in tasks for name in mark_fields(task, None))
    if not sizes:
        return {}
    by_id = {task.id: task for task in tasks}
    played: Counter[str] = Counter()
    right: Counter[str] = Counter()
    for file in stage.files:
        for row in read_table(store, file).select(["task_id", "outcome", "answer"]).to_pylist():
            if row["outcome"] == Outcome.UNGRADED:
                continue
            for name, is_right in mark_fields(by_id[row["task_id"]], row["answer"]).items():
                played[name] += 1
                right[name] += is_right
    return {name: Accuracy.of(right[name] / played[name], size) for name, size in sizes.most_common(MAX_FIELDS)}
