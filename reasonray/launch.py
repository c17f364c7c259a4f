"""Runs a prepared job: opens its folder, connects to Ray, and plays the rounds."""

import asyncio
import logging
import signal
import threading
from collections.abc import Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from reasonray.core.errors import RunError, StorageError, UserError, first_line
from reasonray.core.records import GENERATOR, Policy
from reasonray.driver import preflight
from reasonray.driver.display import Display
from reasonray.driver.logs import noise_to_log
from reasonray.driver.prepare import NEW_MODEL, Prepared
from reasonray.driver.resources import check_requirements
from reasonray.driver.rounds import run_rounds
from reasonray.driver.stages import Backend, Run
from reasonray.driver.trackers import check_trackers, open_trackers
from reasonray.envs.runtime.program import open_sandbox
from reasonray.evaluation.summary import Summary
from reasonray.store.claim import Claim, Position
from reasonray.store.files import Store
from reasonray.store.identity import LOG_FILE, check_folder, open_folder

if TYPE_CHECKING:
    from reasonray.backends.ray.backend import RayBackend

log = logging.getLogger(__name__)

T = TypeVar("T")

STORAGE_POLL_SECONDS = 10


class Terminated(KeyboardInterrupt):
    """SIGTERM, which Kubernetes and Slurm send. It ends a run as Ctrl-C does."""


@dataclass(frozen=True)
class Session:
    """A run whose folder is claimed, and whose cluster starts with its first order."""

    run: Run
    backend: "RayBackend"
    claim: Claim

    def complete(self, work: Coroutine[Any, Any, T]) -> T:
        async def main() -> T:
            async with self.backend.attach(self.run.display, self.claim.marker):
                return await _until_told_to_stop(work, self.claim, terminated)

        with _hearing_sigterm() as terminated:
            try:
                return _complete(main())
            except Exception as error:
                if terminated.is_set():  # a scheduler signals Ray's processes too, and their end is no fault
                    raise Terminated from error
                raise


def launch(prepared: Prepared, address: str | None = None, *, tables: bool = True, scores: bool = True) -> Summary:
    with open_run(prepared, address, tables=tables, scores=scores) as session:
        run = session.run
        summary = session.complete(run_rounds(run))
        if prepared.job.tasks.train or prepared.job.warm_start:  # `eval`, `solve` and `diagnose` have neither
            leave_report(run.store, run.display)
        run.display.conclusion(summary, run.store)
    return summary


@contextmanager
def open_run(
    prepared: Prepared, address: str | None, *, tables: bool = True, scores: bool = True, announce: bool = True
) -> Iterator[Session]:
    from reasonray.backends.ray.backend import RayBackend

    job, fingerprints = prepared.job, prepared.fingerprints()
    check_requirements(job)
    check_trackers(job)
    if getattr(prepared.method, "runs_programs", False):
        open_sandbox().close()
    if "/runtime_resources/working_dir_files/" in job.output:
        raise UserError("output: lies in the Ray job's working folder, which Ray deletes; use a URI or a shared path")
    store, hasty = Store(job.output, job.limits.wait_seconds), Store(job.output)
    backend = RayBackend(prepared, store, address)  # checks the resources, and starts nothing yet
    check_folder(hasty, job, fingerprints)
    preflight.try_adapters(prepared)

    displays: list[Display] = []
    with ExitStack() as stack:
        claim = stack.enter_context(Claim(hasty, lambda: displays[0].position if displays else Position()))
        resumed = open_folder(store, job, fingerprints)
        store.write(claim.marker, b"")
        if prepared.start.base == NEW_MODEL:
            store.put_folder(Path(prepared.models[GENERATOR].weights.name), NEW_MODEL)
        out, err = stack.enter_context(noise_to_log(hasty))
        displays.append(display := Display(out if tables else None, err, scores))
        for note in prepared.tasks.notes:
            display.note(note)
        if announce:
            display.note(f"{'Resuming' if resumed else 'Writing to'} {store.uri}; libraries log to {LOG_FILE} there.")
        run = new_run(prepared, store, backend, display)
        run.trackers = [backend.metrics, *stack.enter_context(open_trackers(job, store))]
        if not store.local:
            stack.enter_context(_telling_of_outages(hasty, display))
        yield Session(run, backend, claim)


def leave_report(store: Store, display: Display) -> None:
    try:
        from reasonray.results.report import write_report

        display.note(f"The report: {write_report(store.uri, trusted=True)}")
    except Exception as error:  # the run's own work is done and saved
        log.exception("writing the report failed")
        display.note(f"The report was not written: {first_line(error)}. To try again: reasonray report {store.uri}")


@contextmanager
def _telling_of_outages(store: Store, display: Display) -> Iterator[None]:
    """From a thread, since whatever waits for storage is blocked meanwhile."""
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
def _hearing_sigterm() -> Iterator[threading.Event]:
    heard = threading.Event()
    if threading.current_thread() is not threading.main_thread():  # signals are then the caller's
        yield heard
        return
    before = signal.signal(signal.SIGTERM, lambda *_: heard.set())
    try:
        yield heard
    finally:
        signal.signal(signal.SIGTERM, before or signal.SIG_DFL)


async def _until_told_to_stop(work: Coroutine[Any, Any, T], claim: Claim, terminated: threading.Event) -> T:
    task = asyncio.create_task(work)
    try:
        while not (await asyncio.wait([task], timeout=0.5))[0]:
            if claim.lost.is_set():
                raise RunError("another driver has taken over this run")
            if terminated.is_set():
                raise RunError("terminated")
        return task.result()
    finally:
        task.cancel()
        await asyncio.wait([task])


def new_run(prepared: Prepared, store: Store, backend: Backend, display: Display) -> Run:
    policies = {role: prepared.others.get(role, Policy()) for role in prepared.models}
    policies[GENERATOR] = prepared.start
    return Run(prepared, store, backend, display, policies, origins=dict(policies))


def _complete(work: Coroutine[Any, Any, T]) -> T:
    """`asyncio.run`, also where the caller's own loop is running, as in a notebook."""
    if asyncio._get_running_loop() is None:
        return asyncio.run(work)
    with closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as thread:
        task = loop.create_task(work)
        try:
            return thread.submit(loop.run_until_complete, task).result()
        finally:
            loop.call_soon_threadsafe(task.cancel)
