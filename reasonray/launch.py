"""Runs a prepared job: chooses its back end, plays the rounds, and leaves the report."""

import logging
from functools import partial

from reasonray.core.errors import first_line
from reasonray.driver.backend import BackendFactory
from reasonray.driver.display import Display
from reasonray.driver.prepare import Prepared
from reasonray.driver.rounds import run_rounds
from reasonray.driver.session import open_run
from reasonray.evaluation.summary import Summary
from reasonray.store.files import Store

log = logging.getLogger(__name__)


def choose_backend(address: str | None = None) -> BackendFactory:
    from reasonray.backends.ray.backend import RayBackend

    return partial(RayBackend, address=address)


def launch(prepared: Prepared, address: str | None = None, *, tables: bool = True, scores: bool = True) -> Summary:
    with open_run(prepared, choose_backend(address), tables=tables, scores=scores) as session:
        run = session.run
        summary = session.complete(run_rounds(run))
        if prepared.job.tasks.train or prepared.job.warm_start:  # `eval`, `solve` and `diagnose` have neither
            leave_report(run.store, run.display)
        run.display.conclusion(summary, run.store)
    return summary


def leave_report(store: Store, display: Display) -> None:
    try:
        from reasonray.results.report import write_report

        display.note(f"The report: {write_report(store.uri, trusted=True)}")
    except Exception as error:  # the run's own work is done and saved
        log.exception("writing the report failed")
        display.note(f"The report was not written: {first_line(error)}. To try again: reasonray report {store.uri}")
