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
SILENCE = 5  # missed beats, after which a driver counts as dead


class Position(BaseModel):
    stage: str = ""
    progress: str = ""
    seconds: float = 0  # spent in the stage
    seconds_left: float | None = None
    waiting: str = ""


class Status(BaseModel):
    driver: str
    host: str
    running: bool
    time: float
    position: Position


def read_status(store: Store) -> Status | None:
    return Status.model_validate_json(store.read(STATUS_FILE)) if store.exists(STATUS_FILE) else None


def live_driver(store: Store) -> Status | None:
    """Watches for a beat instead of reading the time, since two machines' clocks may differ."""
    first = read_status(store)
    for _ in range(2 * SILENCE if first and first.running else 0):
        time.sleep(BEAT_SECONDS / 2)
        if (now := read_status(store)) != first:
            return now if now and now.running else None
    return None


class Claim:
    def __init__(self, store: Store, position: Callable[[], Position]) -> None:
        self._store, self._position, self._id = store, position, uuid.uuid4().hex
        self.marker = f"{SCRATCH}/{self._id}"  # a worker that cannot see this file does not share the store
        self.lost = threading.Event()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._keep, daemon=True)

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

    def _keep(self) -> None:
        while not self._ended.wait(BEAT_SECONDS):
            self._beat(running=True)

    def _beat(self, running: bool) -> None:
        with contextlib.suppress(StorageError, FileNotFoundError):  # the run itself waits for storage, or stops
            if (status := read_status(self._store)) and status.driver != self._id:
                self.lost.set()
            elif not self.lost.is_set():
                self._write(running)

    def _write(self, running: bool) -> None:
        status = Status(
            driver=self._id, host=socket.gethostname(), running=running, time=time.time(), position=self._position()
        )
        self._store.write(STATUS_FILE, status.model_dump_json(indent=2).encode())
