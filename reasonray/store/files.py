"""Files under one folder or `pyarrow.fs` URI. A file appears whole or not at all."""

import errno
import fcntl
import functools
import hashlib
import json
import logging
import os
import posixpath
import shutil
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import pyarrow as pa
from pyarrow import fs

from reasonray.core.errors import DamagedFile, MissingFile, StorageError, UserError, first_line
from reasonray.core.records import digest

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

# Half-written files, away from any reader that globs. It is emptied at each start, so no user's folder has its name.
SCRATCH = ".reasonray-scratch"
REMEDY = "restore it from a copy, or begin anew with another output"
TRANSFERS = 8  # files that are read at once
BLOCK_BYTES = 2**23


def _with_retries(method: Callable[Concatenate["Store", P], T]) -> Callable[Concatenate["Store", P], T]:
    """Repeat a call to a remote store until it is back, and turn any other failure into a clear stop."""

    @functools.wraps(method)
    def call(store: "Store", /, *args: P.args, **kwargs: P.kwargs) -> T:
        deadline = time.monotonic() + store.patience
        pause = 1
        while True:
            try:
                return method(store, *args, **kwargs)
            except FileNotFoundError:
                raise
            except OSError as error:
                if store.local or error.errno == errno.ENOSPC or time.monotonic() > deadline:
                    raise StorageError(f"cannot use {store.uri}: {error.strerror or first_line(error)}") from error
                log.warning("waiting for %s: %s", store.uri, error)
            time.sleep(pause)
            pause = min(2 * pause, 5)

    return call


def filesystem_of(location: str) -> tuple[Any, str]:
    """The filesystem of a path or a URI, and the path within it."""
    return fs.FileSystem.from_uri(location) if "://" in location else (fs.LocalFileSystem(), location)


def _cache_path() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "reasonray")


def cache_folder() -> Path:
    cache = _cache_path()
    cache.mkdir(parents=True, exist_ok=True)
    return cache


def forget_fetched(folder: Path) -> None:
    """Remove this node's copy of a folder that `Store.fetch` gave. One that needed no copy is left alone."""
    if folder.parent == _cache_path():
        shutil.rmtree(folder, ignore_errors=True)  # the node's other workers remove it too
        folder.with_suffix(".lock").unlink(missing_ok=True)


class Store:
    """A folder, local or remote. A `name` is a path inside it, with forward slashes."""

    def __init__(self, uri: str, patience: float = 0) -> None:
        """`patience` is how many seconds an outage may last."""
        self.uri = uri
        self.patience = patience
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
        if self.local:
            return posixpath.join(self.uri, name)
        folder, question_mark, query = self.uri.partition("?")
        return posixpath.join(folder, name) + question_mark + query

    @_with_retries
    def exists(self, name: str) -> bool:
        return self.fs.get_file_info(self.path(name)).type != fs.FileType.NotFound

    @_with_retries
    def names(self, folder: str = "") -> list[str]:
        """The files and folders directly inside a folder."""
        # GCS leaves a subfolder out of a shallow listing, unless it has a marker object.
        below = self._list(folder, recursive=not self.local)
        return sorted({name.partition("/")[0] for name in below})

    @_with_retries
    def read(self, name: str, parse: Callable[[Any], Any] | None = None) -> Any:
        """A file's bytes, or what `parse` makes of the open file."""
        try:
            while True:
                with self.fs.open_input_file(self.path(name)) as file:
                    content = parse(file) if parse else file.read()
                    # An object store gives the size and then the bytes, and a file may be rewritten in between.
                    if self.local or self.fs.get_file_info(self.path(name)).size == file.size():
                        return content
        except FileNotFoundError:
            raise self.missing(name) from None
        except (pa.ArrowInvalid, json.JSONDecodeError) as error:
            raise self.damaged(name, error) from None

    def missing(self, name: str) -> MissingFile:
        return MissingFile(f"{self.location(name)} is missing; {REMEDY}")

    def damaged(self, name: str, error: Exception) -> DamagedFile:
        return DamagedFile(f"{self.location(name)} is damaged; {REMEDY} ({first_line(error)})")

    @_with_retries
    def hashes(self, name: str = "") -> dict[str, str]:
        """The SHA-256 of each file below a folder, by its path there. A single file has the path ""."""
        if self.fs.get_file_info(self.path(name)).is_file:
            return {"": self._hash(self.path(name))}
        files = {relative: info.path for relative, info in self._files(name).items() if not _is_litter(relative)}
        with ThreadPoolExecutor(TRANSFERS) as pool:
            return dict(zip(files, pool.map(self._hash, files.values()), strict=True))

    @_with_retries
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

    @_with_retries
    def delete(self, name: str) -> None:
        kind = self.fs.get_file_info(self.path(name)).type
        if kind == fs.FileType.File:
            self.fs.delete_file(self.path(name))
        elif kind == fs.FileType.Directory:
            try:
                self.fs.delete_dir(self.path(name))
            except OSError:  # GCS empties the folder, and then fails to delete a marker object that it never had
                if self.fs.get_file_info(self.path(name)).type != fs.FileType.NotFound:
                    raise

    @_with_retries
    def allow_folders(self) -> None:
        """Let a library make folders in this store with rights to objects alone.

        To make one on GCS, pyarrow looks upwards for a folder with a marker object. If it finds none, it asks for
        the bucket, which takes `storage.buckets.get`. So the topmost folder gets a marker.
        """
        if self.fs.type_name.endswith("gcs"):
            bucket, top, *_ = self.path(SCRATCH).split("/")
            self.fs.create_dir(f"{bucket}/{top}", recursive=False)

    @_with_retries
    def put_folder(self, folder: Path, name: str) -> None:
        """Store weights. They count only once a manifest names them, so a leftover is replaced."""
        self.delete(name)
        if not self.local:
            for file in folder.rglob("*"):  # one by one, so that no folder has to be made
                if file.is_file():
                    self._upload(file, self.path(f"{name}/{file.relative_to(folder).as_posix()}"))
            return
        scratch = self._scratch()
        scratch.mkdir()
        for source_path in sorted(folder.rglob("*")):
            copy = scratch / source_path.relative_to(folder)
            if source_path.is_dir():
                copy.mkdir()
            else:
                shutil.copyfile(source_path, copy)
        for path in (*scratch.rglob("*"), scratch):
            _sync(path)
        self._commit(scratch, name)

    @_with_retries
    def fetch(self, name: str) -> Path:
        """A stored folder as a local one, cached on this node. `name` may also lie outside this store."""
        if "://" in name:
            return Store(name, self.patience).fetch("")
        if self.local or Path(name).is_absolute():
            return Path(self.path(name))
        files = self._files(name)
        if not files:
            raise self.missing(name)
        versions = sorted((info.path, info.size, info.mtime_ns) for info in files.values())
        cached = cache_folder() / digest(self.uri, versions)
        with cached.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # one download for all of the node's workers
            if not cached.exists():
                partial = cached.with_suffix(".partial")
                shutil.rmtree(partial, ignore_errors=True)
                with ThreadPoolExecutor(TRANSFERS) as pool:
                    list(pool.map(lambda relative: self._download(files[relative].path, partial / relative), files))
                partial.rename(cached)
        return cached

    def _list(self, folder: str, recursive: bool) -> dict[str, fs.FileInfo]:
        """What lies in a folder, by its path there."""
        root = self.path(folder)
        found = self.fs.get_file_info(fs.FileSelector(root, allow_not_found=True, recursive=recursive))
        return {info.path.removeprefix(root).lstrip("/"): info for info in found}

    def _files(self, folder: str) -> dict[str, fs.FileInfo]:
        # An object's name may hold "..", and would be downloaded to somewhere else.
        found = sorted(self._list(folder, recursive=True).items())
        return {relative: info for relative, info in found if info.is_file and ".." not in relative.split("/")}

    def _hash(self, path: str) -> str:
        sha256 = hashlib.sha256()
        with self.fs.open_input_stream(path, compression=None) as stream:
            while block := stream.read(BLOCK_BYTES):
                sha256.update(block)
        return sha256.hexdigest()

    def _upload(self, source: Path, path: str) -> None:
        with source.open("rb") as file, self.fs.open_output_stream(path, compression=None) as stream:
            shutil.copyfileobj(file, stream, BLOCK_BYTES)

    def _download(self, path: str, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        with self.fs.open_input_stream(path, compression=None) as stream, target.open("wb") as file:
            shutil.copyfileobj(stream, file, BLOCK_BYTES)

    def _scratch(self) -> Path:
        Path(self.path(SCRATCH)).mkdir(parents=True, exist_ok=True)
        return Path(self.path(SCRATCH), uuid.uuid4().hex)

    def _commit(self, scratch: Path, name: str) -> None:
        target = Path(self.path(name))
        new_folders = [folder for folder in target.parents if not folder.exists()]
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch.replace(target)
        for entry in (target, *new_folders):  # or a power cut could keep a manifest and lose the names that it seals
            _sync(entry.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some network filesystems cannot sync a folder
            raise
    finally:
        os.close(descriptor)


def _is_litter(name: str) -> bool:
    """What editors, file managers and Python leave in a folder."""
    return any(part.startswith(".") or part == "__pycache__" for part in name.split("/"))
