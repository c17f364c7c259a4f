"""Asks before a run folder that is not the user's own makes this machine run its code."""

import sys
from pathlib import Path

import typer

from reasonray.config.locations import locate
from reasonray.config.schema import Job
from reasonray.core.errors import UserError
from reasonray.driver.display import inert
from reasonray.store import trust


def require_trust(target: str, recorded: Job, job: Job) -> None:
    """`recorded` is the folder's own job, and `job` what the command has made of it."""
    recorded = recorded.model_copy(update={"output": locate(target, Path.cwd())})  # whatever it says of itself
    kept = {risk.what for risk in trust.risks(job)}
    foreign = [risk.what for risk in trust.risks(recorded) if risk.what in kept and not trust.is_own(risk)]
    if not foreign:
        return
    problem = f"{target} would {' and '.join(foreign)}, which no job of yours on this machine has done"
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        raise UserError(f"{problem}. If you trust whoever made the folder, add --trust")
    if not typer.confirm(inert(f"{problem}. Do you trust whoever made the folder?"), err=True):
        raise UserError(f"{target} is not trusted, so nothing was run")
