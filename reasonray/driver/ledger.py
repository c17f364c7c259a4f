"""What a run has committed. Committed work is not done again, so resuming is running the same program again.

A stage commits in three steps: its allocation of tasks to chunks, then each chunk's file, and last its manifest,
which seals it.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from reasonray.core.errors import DamagedFile, UserError
from reasonray.core.records import Policy
from reasonray.core.tally import Tally
from reasonray.store import tables
from reasonray.store.files import Store
from reasonray.store.manifests import Allocation, Stage
from reasonray.store.progress import read_record
from reasonray.store.weights import trained_folders


class Committed(NamedTuple):
    tallies: dict[int, Tally]  # by chunk
    damaged: list[str]  # files that no longer count


class Ledger:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._opened: set[tuple[int, str]] = set()

    def open(self, stage: Stage) -> Stage | None:
        """Take a stage's name. Returns the stage with its results, if it is sealed already."""
        if not re.fullmatch(r"\w[\w.-]*", stage.name):
            raise UserError(f"method: a stage's name is one word, such as 'attempt', and '{stage.name}' is not")
        if (stage.round, stage.name) in self._opened:
            raise UserError(
                f"method: round {stage.round} has two stages named '{stage.name}'. A name is used once in a round, "
                "a role is trained once in a round, and `validation` and `eval` are the run's own stages"
            )
        self._opened.add((stage.round, stage.name))
        if not self._store.exists(stage.manifest):
            return None
        # A method of format 1 may have named a stage like one of the run's own, so today's description stands.
        stored = read_record(self._store, stage.manifest, Stage)
        results = ("chunks", "tally", "training", "learning_rates", "waited")
        return stage.model_copy(update={name: getattr(stored, name) for name in results})

    def seal(self, stage: Stage) -> Stage:
        self._store.write(stage.manifest, stage.model_dump_json(indent=2).encode())
        return stage

    def allocate(self, stage: Stage, proposed: list[list[str]], like: Sequence[Stage]) -> list[list[str]]:
        """Commit the task ids of a stage's chunks: those that it had, or that a stage in `like` has, or `proposed`."""
        chunks = proposed
        for known in (stage, *like):
            if self._store.exists(known.allocation):
                chunks = read_record(self._store, known.allocation, Allocation).chunks
                break
        self._store.write(stage.allocation, Allocation(chunks=chunks, stage=stage).model_dump_json().encode())
        return chunks

    def earlier_files(self, stage: Stage) -> dict[str, list[str]]:
        """By task id, the chunks that were given the task in the stages of this name in earlier rounds."""
        files: dict[str, list[str]] = {}
        for number in range(stage.round):
            earlier = stage.model_copy(update={"round": number})
            if not self._store.exists(earlier.allocation):
                continue
            for chunk, task_ids in enumerate(read_record(self._store, earlier.allocation, Allocation).chunks):
                for task_id in task_ids:
                    files.setdefault(task_id, []).append(earlier.file(chunk))
        return files

    def committed(self, stage: Stage, chunks: int) -> Committed:
        """The chunks of an unsealed stage that are in the store."""
        files = {f"{stage.folder}/{name}" for name in self._store.names(stage.folder)}
        found = Committed({}, [])
        for chunk in range(chunks):
            if stage.file(chunk) in files:
                try:
                    found.tallies[chunk] = tables.read_tally(self._store, stage.file(chunk))
                except DamagedFile:
                    found.damaged.append(stage.file(chunk))
        return found

    def missing_weights(self, policies: Iterable[Policy]) -> list[str]:
        """The folders of these policies that the run has trained, and that are gone."""
        folders = {folder for policy in policies for folder in trained_folders(policy)}
        return sorted(folder for folder in folders if not self._store.exists(folder))

    def require_weights(self, policies: Iterable[Policy]) -> None:
        if missing := self.missing_weights(policies):
            raise self._store.missing(missing[0])
