"""One driver at a time. Its claim on the folder is a heartbeat, which also says where the run is.

`pyarrow.fs` has no conditional write, so this is a lease and not a lock: of two drivers that start in the
same instant, one notices at its next beat.
"""

import contextlib
import socket
import threading
import time
import uuid
from collections.abc import Callable
from typing import Self

from pydantic import BaseModel

from reasonray.core.errors import StorageError, UserError
from reasonray.store.files import SCRATCH, Store
from reasonray.store.identity import STATUS_FILE

BEAT_SECONDS = 2.0
MISSED_BEATS = 5  # after so many, a driver counts as dead


class Position(BaseModel):
    """Where a run is, as the `status` command shows it."""

    stage: str = ""
    progress: str = ""
    seconds: float = 0  # spent in the stage
    seconds_left: float | None = None
    waiting: str = ""


class Status(BaseModel):
    """One heartbeat, as `status.json` holds it."""

    driver: str
    host: str
    running: bool
    time: float
    position: Position


def read_status(store: Store) -> Status | None:
    return Status.model_validate_json(store.read(STATUS_FILE)) if store.exists(STATUS_FILE) else None


def live_driver(store: Store) -> Status | None:
    """The status of a driver that is running in the folder, if there is one.

    This watches for a beat instead of reading the time, since two machines' clocks may differ.
    """
    first = read_status(store)
    if not (first and first.running):
        return None
    for _ in range(2 * MISSED_BEATS):
        time.sleep(BEAT_SECONDS / 2)
        latest = read_status(store)
        if latest != first:
            return latest if latest and latest.running else None
    return None


class Claim:
    """Holds a folder for this driver while it is entered. `lost` is set if another driver takes the folder."""

    def __init__(self, store: Store, position: Callable[[], Position]) -> None:
        self._store = store
        self._position = position
        self._id = uuid.uuid4().hex
        self.marker = f"{SCRATCH}/{self._id}"  # a worker that cannot see this file does not share the store
        self.lost = threading.Event()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._beat_until_ended, daemon=True)

    def __enter__(self) -> Self:
        try:
            if other := live_driver(self._store):
                raise UserError(f"output: {self._store.uri} is in use by a running driver on {other.host}")
            self._write(running=True)
        except StorageError as error:
            raise UserError(f"output: {error}") from None
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join()
        self._beat(running=False)

    def _beat_until_ended(self) -> None:
        while not self._ended.wait(BEAT_SECONDS):
            self._beat(running=True)

    def _beat(self, running: bool) -> None:
        with contextlib.suppress(StorageError, FileNotFoundError):  # the run itself waits for storage, or stops
            status = read_status(self._store)
            if status and status.driver != self._id:
                self.lost.set()
            elif not self.lost.is_set():
                self._write(running)

    def _write(self, running: bool) -> None:
        status = Status(
            driver=self._id, host=socket.gethostname(), running=running, time=time.time(), position=self._position()
        )
        self._store.write(STATUS_FILE, status.model_dump_json(indent=2).encode())
