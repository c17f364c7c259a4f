"""One invocation of a run: claims its folder, opens its log and trackers, and stops it cleanly on a signal."""

import asyncio
import signal
import threading
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from reasonray.config.locations import in_ray_working_folder
from reasonray.core.errors import RunError, StorageError, UserError
from reasonray.core.records import GENERATOR
from reasonray.driver import preflight
from reasonray.driver.backend import BackendFactory
from reasonray.driver.display import Display
from reasonray.driver.logs import noise_to_log
from reasonray.driver.notebook import NotebookDisplay, in_notebook
from reasonray.driver.prepare import NEW_MODEL, Prepared
from reasonray.driver.resources import check_requirements
from reasonray.driver.run import Run
from reasonray.driver.trackers import check_trackers, open_trackers
from reasonray.envs.runtime.program import open_sandbox
from reasonray.store.claim import Claim, Position
from reasonray.store.files import Store
from reasonray.store.identity import LOG_FILE, check_folder, open_folder

T = TypeVar("T")

STORAGE_POLL_SECONDS = 10
STOP_POLL_SECONDS = 0.5


class Terminated(KeyboardInterrupt):
    """SIGTERM, which Kubernetes and Slurm send. It ends a run as Ctrl-C does."""


@dataclass(frozen=True)
class Session:
    """A run whose folder is claimed, and whose back end starts with its first request."""

    run: Run
    claim: Claim

    def complete(self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` to its end with the back end attached, unless a signal or another driver stops it."""

        async def main() -> T:
            async with self.run.backend.attach(self.run.display, self.claim.marker):
                return await _until_told_to_stop(work, self.claim, terminated)

        with _catch_sigterm() as terminated:
            try:
                return _run_coroutine(main())
            except Exception as error:
                if terminated.is_set():  # a scheduler signals the workers too, and their end is no fault
                    raise Terminated from error
                raise


@contextmanager
def open_run(
    prepared: Prepared, make_backend: BackendFactory, *, tables: bool = True, announce: bool = True
) -> Iterator[Session]:
    """Check the job, claim its folder, and send libraries' output to its log.

    `tables` says whether the display prints results, and `announce` whether it names the folder.
    """
    job = prepared.job
    fingerprints = prepared.fingerprints()
    _check_installation(prepared)
    store = Store(job.output, job.limits.wait_seconds)
    impatient_store = Store(job.output)  # fails at once in an outage, where `store` waits
    backend = make_backend(prepared, store)
    resumes = check_folder(impatient_store, job, fingerprints)
    if not (resumes and impatient_store.exists("adapters")):  # a run that has trained one has passed this slow check
        preflight.try_adapters(prepared)

    display: Display | None = None

    def position() -> Position:
        return display.position if display else Position()

    with ExitStack() as stack:
        claim = stack.enter_context(Claim(impatient_store, position))
        resumed = open_folder(store, job, fingerprints)
        store.write(claim.marker, b"")
        if prepared.start.base == NEW_MODEL:
            store.put_folder(Path(prepared.models[GENERATOR].weights.name), NEW_MODEL)
        for adapter in prepared.first_adapters.values():
            if adapter.copy:
                store.put_folder(adapter.copy, adapter.name)
        out, err = stack.enter_context(noise_to_log(impatient_store))
        display_class = NotebookDisplay if in_notebook() else Display
        display = display_class(out if tables else None, err)
        for note in prepared.tasks.notes:
            display.note(note)
        if announce:
            display.note(f"{'Resuming' if resumed else 'Writing to'} {store.uri}; libraries log to {LOG_FILE} there.")
        run = Run(prepared, store, backend, display)
        run.trackers = [*backend.trackers, *stack.enter_context(open_trackers(job, store))]
        if not store.local:
            stack.enter_context(_report_outages(impatient_store, display))
        yield Session(run, claim)


def _check_installation(prepared: Prepared) -> None:
    job = prepared.job
    check_requirements(job)
    check_trackers(job)
    if prepared.method.runs_programs:
        open_sandbox().close()
    if in_ray_working_folder(job.output):
        raise UserError("output: lies in the Ray job's working folder, which Ray deletes; use a URI or a shared path")


@contextmanager
def _report_outages(store: Store, display: Display) -> Iterator[None]:
    """Say when storage is out of reach. A thread watches it, since whatever waits for storage is blocked."""
    ended = threading.Event()

    def watch() -> None:
        while not ended.wait(STORAGE_POLL_SECONDS):
            try:
                store.exists(LOG_FILE)
            except StorageError as error:
                if not ended.is_set():
                    display.waiting(f"Waiting for storage: {error}")

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        ended.set()


@contextmanager
def _catch_sigterm() -> Iterator[threading.Event]:
    """Yield an event that SIGTERM sets."""
    received = threading.Event()
    if threading.current_thread() is not threading.main_thread():  # signals are then the caller's
        yield received
        return
    previous = signal.signal(signal.SIGTERM, lambda *_: received.set())
    try:
        yield received
    finally:
        signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)


async def _until_told_to_stop(work: Coroutine[Any, Any, T], claim: Claim, terminated: threading.Event) -> T:
    task = asyncio.create_task(work)
    try:
        while True:
            await asyncio.wait([task], timeout=STOP_POLL_SECONDS)
            if task.done():
                return task.result()
            if claim.lost.is_set():
                raise RunError("another driver has taken over this run")
            if terminated.is_set():
                raise RunError("terminated")
    finally:
        task.cancel()
        await asyncio.wait([task])


def _run_coroutine(work: Coroutine[Any, Any, T]) -> T:
    """`asyncio.run`, also where the caller's own loop is running, as in a notebook."""
    if asyncio._get_running_loop() is None:
        return asyncio.run(work)
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)

    async def finish() -> T:
        return await task

    def run_in_thread() -> T:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:  # which also ends whatever tasks are left
            return runner.run(finish())

    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(run_in_thread).result()
        except KeyboardInterrupt:  # only this thread gets it; leaving the executor waits for the work to stop
            with suppress(RuntimeError):  # the loop has just closed
                loop.call_soon_threadsafe(task.cancel)
            raise
