"""Runs a prepared job: chooses its back end, plays the rounds, and leaves the report."""

import logging
import os
import sys

from reasonray.core.errors import UserError, first_line
from reasonray.driver.backend import Backend, BackendFactory
from reasonray.driver.display import Display
from reasonray.driver.prepare import Prepared
from reasonray.driver.rounds import run_rounds
from reasonray.driver.session import open_run
from reasonray.evaluation.summary import Summary
from reasonray.store.files import Store

log = logging.getLogger(__name__)


def choose_backend(address: str | None = None, local: bool | None = False) -> BackendFactory:
    """The back end for a job: one process with `local`, and otherwise Ray, at `address` or on this machine.

    With `local=None` it is one process if that can serve the job, and no cluster is named or connected.
    """
    if local and address:
        raise UserError("--local runs in this process and joins no cluster; leave out either it or --address")

    def make_backend(prepared: Prepared, store: Store) -> Backend:
        from reasonray.backends.local.plan import fits_one_process

        in_one_process = local
        if local is None:
            in_one_process = not _has_cluster(address) and fits_one_process(prepared.job)
        if in_one_process:
            from reasonray.backends.local.backend import LocalBackend

            return LocalBackend(prepared, store)
        from reasonray.backends.ray.backend import RayBackend

        return RayBackend(prepared, store, address)

    return make_backend


def _has_cluster(address: str | None) -> bool:
    if address or os.environ.get("RAY_ADDRESS"):
        return True
    ray = sys.modules.get("ray")  # if it was never imported, it is not connected
    return ray is not None and ray.is_initialized()


def launch(
    prepared: Prepared,
    address: str | None = None,
    *,
    local: bool | None = False,
    tables: bool = True,
    scores: bool = True,
) -> Summary:
    with open_run(prepared, choose_backend(address, local), tables=tables, scores=scores) as session:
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
