"""Files under one folder or `pyarrow.fs` URI. A file appears whole or not at all."""

import errno
import fcntl
import functools
import logging
import os
import posixpath
import shutil
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import pyarrow as pa
from pyarrow import fs

from reasonray.errors import StorageError, UserError, first_line
from reasonray.records import digest

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

SCRATCH = ".tmp"  # half-written files, away from any reader that globs


def _patient(method: Callable[Concatenate["Store", P], T]) -> Callable[Concatenate["Store", P], T]:
    """Repeat a call to a remote store until it is back, and turn any other failure into a clear stop."""

    @functools.wraps(method)
    def call(store: "Store", /, *args: P.args, **kwargs: P.kwargs) -> T:
        deadline, pause = time.monotonic() + store.patience, 0.5
        while True:
            try:
                return method(store, *args, **kwargs)
            except FileNotFoundError:
                raise
            except OSError as error:
                if store.local or error.errno == errno.ENOSPC or time.monotonic() > deadline:
                    raise StorageError(f"cannot use {store.uri}: {error.strerror or first_line(error)}") from error
                log.warning("waiting for %s: %s", store.uri, error)
            time.sleep(pause := min(2 * pause, 5))

    return call


def filesystem_of(location: str) -> tuple[Any, str]:
    """The filesystem of a path or a URI, and the path within it."""
    return fs.FileSystem.from_uri(location) if "://" in location else (fs.LocalFileSystem(), location)


def cache_folder() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "reasonray")
    cache.mkdir(parents=True, exist_ok=True)
    return cache


class Store:
    def __init__(self, uri: str, patience: float = 0) -> None:
        """`patience` is how many seconds an outage may last."""
        self.uri, self.patience = uri, patience
        try:
            self.fs, self.root = filesystem_of(uri)
        except (pa.ArrowException, OSError) as error:
            raise UserError(f"{uri}: {first_line(error)}") from None
        self.name = posixpath.basename(self.root.rstrip("/"))
        self.local = isinstance(self.fs, fs.LocalFileSystem)

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.uri, self.patience)  # each process finds its own credentials

    def path(self, name: str) -> str:
        return posixpath.join(self.root, name).rstrip("/")

    def location(self, name: str) -> str:
        """A path or URI for others to use."""
        if "://" in name or Path(name).is_absolute():  # it lies outside this store
            return name
        folder, mark, query = (self.uri, "", "") if self.local else self.uri.partition("?")
        return posixpath.join(folder, name) + mark + query

    @_patient
    def exists(self, name: str) -> bool:
        return self.fs.get_file_info(self.path(name)).type != fs.FileType.NotFound

    @_patient
    def names(self, folder: str = "") -> list[str]:
        selector = fs.FileSelector(self.path(folder), allow_not_found=True)
        return sorted(info.base_name for info in self.fs.get_file_info(selector))

    @_patient
    def read(self, name: str, parse: Callable[[Any], Any] | None = None) -> Any:
        """A file's bytes, or what `parse` makes of the open file."""
        while True:
            with self.fs.open_input_file(self.path(name)) as file:
                content = parse(file) if parse else file.read()
                # An object store gives the size and then the bytes, and a file may be rewritten in between.
                if self.local or self.fs.get_file_info(self.path(name)).size == file.size():
                    return content

    @_patient
    def write(self, name: str, data: bytes | pa.Buffer) -> None:
        if not self.local:  # an object store shows an object only when its upload is complete
            with self.fs.open_output_stream(self.path(name), compression=None) as stream:
                stream.write(data)
            return
        scratch = self._scratch()
        try:
            with scratch.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            self._commit(scratch, name)
        finally:
            scratch.unlink(missing_ok=True)

    @_patient
    def delete(self, name: str) -> None:
        kind = self.fs.get_file_info(self.path(name)).type
        if kind == fs.FileType.Directory:
            self.fs.delete_dir(self.path(name))
        elif kind == fs.FileType.File:
            self.fs.delete_file(self.path(name))

    @_patient
    def put_folder(self, folder: Path, name: str) -> None:
        """Store weights. They count only once a manifest names them, so a leftover is replaced."""
        self.delete(name)
        if self.local:
            (scratch := self._scratch()).mkdir()
            for file in folder.iterdir():
                shutil.copyfile(file, scratch / file.name)
            self._commit(scratch, name)
        else:
            fs.copy_files(str(folder), self.path(name), destination_filesystem=self.fs, use_threads=False)

    @_patient
    def fetch(self, name: str) -> Path:
        """A stored folder as a local one, cached on this node. `name` may also lie outside this store."""
        if "://" in name:
            return Store(name, self.patience).fetch("")
        if self.local or Path(name).is_absolute():
            return Path(self.path(name))
        files = [f for f in self.fs.get_file_info(fs.FileSelector(self.path(name), recursive=True)) if f.is_file]
        cached = cache_folder() / digest(self.uri, sorted((file.path, file.size, file.mtime_ns) for file in files))
        with cached.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # one download for all of the node's workers
            if not cached.exists():
                shutil.rmtree(partial := cached.with_suffix(".partial"), ignore_errors=True)
                partial.mkdir()
                fs.copy_files(self.path(name), str(partial), source_filesystem=self.fs)
                partial.rename(cached)
        return cached

    def _scratch(self) -> Path:
        Path(self.path(SCRATCH)).mkdir(parents=True, exist_ok=True)
        return Path(self.path(SCRATCH), uuid.uuid4().hex)

    def _commit(self, scratch: Path, name: str) -> None:
        Path(self.path(name)).parent.mkdir(parents=True, exist_ok=True)
        scratch.replace(self.path(name))
