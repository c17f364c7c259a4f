"""Runs a prepared job: opens its folder, connects to Ray, and plays the rounds."""

import asyncio
import logging
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from reasonray.display import Display
from reasonray.envs.program import open_sandbox
from reasonray.errors import RunError, UserError, first_line
from reasonray.evaluation.summary import Summary
from reasonray.logs import noise_to_log
from reasonray.prepare import NEW_MODEL, Prepared
from reasonray.records import GENERATOR, Policy
from reasonray.resources import check_requirements
from reasonray.rounds import run_rounds
from reasonray.stages import Backend, Run
from reasonray.store.claim import Claim, Position
from reasonray.store.files import Store
from reasonray.store.identity import LOG_FILE, check_folder, open_folder
from reasonray.trackers import check_trackers, open_trackers

log = logging.getLogger(__name__)


def launch(prepared: Prepared, address: str | None = None, *, tables: bool = True, scores: bool = True) -> Summary:
    from reasonray.cluster.backend import RayBackend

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
        display.note(f"{'Resuming' if resumed else 'Writing to'} {store.uri}; libraries log to {LOG_FILE} there.")
        run = new_run(prepared, store, backend, display)
        run.trackers = [backend.metrics, *stack.enter_context(open_trackers(job, store))]

        async def main() -> Summary:
            async with backend.attach(display, claim.marker):
                return await _while_claimed(claim, run_rounds(run))

        summary = _complete(main())
        display.conclusion(summary, store)
        if job.tasks.train or job.warm_start:  # `eval`, `solve` and `diagnose` have neither
            leave_report(store, display)
    return summary


def leave_report(store: Store, display: Display) -> None:
    try:
        from reasonray.results.report import write_report

        display.note(f"The report: {write_report(store.uri, trusted=True)}")
    except Exception as error:  # the run's own work is done and saved
        log.exception("writing the report failed")
        display.note(f"The report was not written: {first_line(error)}. To try again: reasonray report {store.uri}")


async def _while_claimed(claim: Claim, work: Coroutine[Any, Any, Summary]) -> Summary:
    task = asyncio.create_task(work)
    try:
        while not (await asyncio.wait([task], timeout=1))[0]:
            if claim.lost.is_set():
                raise RunError("another driver has taken over this run")
        return task.result()
    finally:
        task.cancel()
        await asyncio.wait([task])


def new_run(prepared: Prepared, store: Store, backend: Backend, display: Display) -> Run:
    policies = {role: prepared.others.get(role, Policy()) for role in prepared.models}
    policies[GENERATOR] = prepared.start
    return Run(prepared, store, backend, display, policies, origins=dict(policies))


def _complete(work: Coroutine[Any, Any, Summary]) -> Summary:
    """`asyncio.run`, also where the caller's own loop is running, as in a notebook."""
    if asyncio._get_running_loop() is None:
        return asyncio.run(work)
    with closing(asyncio.new_event_loop()) as loop, ThreadPoolExecutor(1) as thread:
        task = loop.create_task(work)
        try:
            return thread.submit(loop.run_until_complete, task).result()
        finally:
            loop.call_soon_threadsafe(task.cancel)
