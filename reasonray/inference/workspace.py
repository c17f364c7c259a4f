"""A folder and a back end for work that trains nothing."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from reasonray.backends.choose import choose_backend
from reasonray.core.errors import RunError
from reasonray.driver.prepare import Prepared
from reasonray.driver.session import Session, open_run
from reasonray.store.files import SCRATCH
from reasonray.store.identity import LOG_FILE


class Workspace:
    """Episodes pass through a run folder. This one is deleted afterwards, unless the job names another `output`."""

    def __init__(self) -> None:
        # In the current folder, which other nodes are likelier to share than this machine's temporary one.
        self._folder = Path.cwd() / f"eval-{uuid.uuid4().hex[:8]}"
        self.override = f"output={self._folder}"

    @contextmanager
    def open(self, prepared: Prepared, address: str | None, *, tables: bool = False) -> Iterator[Session]:
        """In this process, unless there is a cluster, or the job needs more than one process can give it."""
        leftover = self._folder
        is_kept = prepared.job.output != str(self._folder.resolve())
        try:
            with open_run(prepared, choose_backend(address, local=None), tables=tables, announce=is_kept) as session:
                yield session
        except RunError as error:
            leftover = self._folder / SCRATCH  # the rest is kept for its log
            raise RunError(f"{error}\n{prepared.job.output}/{LOG_FILE} has the details.") from None
        finally:
            shutil.rmtree(leftover, ignore_errors=True)
