"""A stage's table of examples, as one worker reads it: a step at a time, and only its own share."""

import pyarrow as pa
import pyarrow.compute as pc

from reasonray.core.records import Example
from reasonray.store.tables import example_from_row
from reasonray.training import plan
from reasonray.training.worker import Worker


class Dataset:
    """The examples stay in Arrow, and become Python objects only when a step needs them."""

    def __init__(self, table: pa.Table, worker: Worker) -> None:
        self._table = table
        self._worker = worker
        self.groups = plan.group_rows(table["task_id"].to_pylist(), table["example_id"].to_pylist())
        self.num_examples = sum(len(group) for group in self.groups)  # an example that is repeated counts once
        # The tokens of each row, with those of a pair's rejected side.
        rejected = pc.list_value_length(table["rejected_ids"]).fill_null(0)
        self._lengths = pc.add(pc.list_value_length(table["input_ids"]), rejected).to_pylist()

    @property
    def max_length(self) -> int:
        return max(self._lengths)

    def local_batch(self, step: plan.Step) -> list[Example]:
        """This worker's examples of a step. There may be none."""
        groups = plan.worker_share(step, self._lengths, self._worker.rank, self._worker.world_size)
        return [self._example(row) for group in groups for row in group]

    def first_example(self) -> Example:
        """The same one on every worker, whatever the order of the rows."""
        return self._example(self.groups[0][0])

    def _example(self, row: int) -> Example:
        return example_from_row(self._table.slice(row, 1).to_pylist()[0])
