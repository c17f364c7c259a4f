"""Flies a pilot in a hidden folder of the job's output, and draws its report from what was measured."""

import contextlib
import time
import uuid
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from reasonray.backends.choose import choose_backend
from reasonray.config.schema import Job
from reasonray.core.errors import RunError
from reasonray.driver import preflight
from reasonray.driver.observations import Observations
from reasonray.driver.prepare import Prepared, prepare
from reasonray.driver.resources import Resources
from reasonray.driver.session import open_run
from reasonray.pilot.checks import Check, check_flight, check_storage
from reasonray.pilot.flight import Flight, sample_of
from reasonray.pilot.forecast import Forecaster
from reasonray.pilot.measurements import Measurements
from reasonray.pilot.outlook import Outlook
from reasonray.pilot.report import Memory, Report
from reasonray.store.files import Store, cache_folder
from reasonray.store.identity import LOG_FILE


def pilot(job: Job, address: str | None = None, local: bool = False) -> Report:
    """Raises UserError for a mistake in the job. Any other fault is a failed check."""
    started = time.monotonic()
    make_backend = choose_backend(address, local)
    whole = prepare(job)
    measured = Measurements()
    with _scratch_folder(job.output) as store:
        storage = check_storage(store)
        if not storage.ok:
            return Report([storage])
        try:
            sample = sample_of(whole, store.uri)
            with open_run(sample, make_backend, tables=False, announce=False) as session:
                measured.start_seconds = time.monotonic() - started
                session.complete(Flight(whole, replace(session.run, times_stages=True), measured).fly())
        except RunError as error:
            measured.failure = error
        report = _report(whole, measured, storage)
        if not report.ok:
            report.log = _keep_log(store)
    return report


@contextlib.contextmanager
def _scratch_folder(output: str) -> Iterator[Store]:
    """A temporary folder inside the output, since only that shows that the run itself can write there."""
    store = Store(output)
    name = f".pilot-{uuid.uuid4().hex[:8]}"
    folder = Path(store.root)
    new_folders = [path for path in (folder, *folder.parents) if not path.exists()] if store.local else []
    try:
        yield Store(store.location(name))
    finally:
        with contextlib.suppress(RunError, OSError):  # the storage check has said so, or the folder is in use by now
            store.delete(name)
            for path in new_folders:
                path.rmdir()


def _keep_log(store: Store) -> Path | None:
    with contextlib.suppress(RunError, OSError):
        path = cache_folder() / f"{store.name.removeprefix('.')}.log"
        path.write_bytes(store.read(LOG_FILE))
        return path
    return None


def _report(whole: Prepared, measured: Measurements, storage: Check) -> Report:
    outlook = Outlook.of(measured.stages)
    checks = check_flight(whole, measured, outlook)
    if all(check.name != storage.name for check in checks):
        checks.insert(0, storage)
    report = Report(checks, outlook, max_hours=whole.job.max_hours)
    if outlook:
        report.advice = outlook.advice(whole)
    if measured.plan is None:
        return report

    report.gpus = measured.plan.gpus
    report.memory = _memory(whole, measured.plan, measured.observed)
    report.tokens_per_second = _tokens_per_second(measured)
    if measured.failure is None:
        report.forecast = Forecaster(whole, measured).forecast()
    return report


def _memory(whole: Prepared, plan: Resources, observed: Observations) -> dict[str, Memory]:
    estimate = preflight.estimate_memory(whole, plan)
    memory = {}
    engines = [engine for pool in observed.engines.values() for engine in pool if engine.device != "endpoint"]
    if engines:
        peak = max(engine.peak_bytes for engine in engines)
        memory["engine"] = Memory(peak, estimate.engine if estimate else None)
    if observed.trainers:
        peak = max(trainer.peak_bytes for trainer in observed.trainers)
        memory["trainer"] = Memory(peak, estimate.trainer if estimate else None)
    return memory


def _tokens_per_second(measured: Measurements) -> dict[str, float]:
    rates = {}
    sampled = [played.timed for played in measured.stages if played.timed.work.completion_tokens]
    if sampled:
        largest = max(sampled, key=lambda timed: timed.work.completion_tokens)
        rates["sampling"] = largest.work.completion_tokens / largest.seconds
    if measured.stress:
        rates["training"] = 1 / measured.stress.seconds_per_token
    return rates
