"""The commands that take a job from its check to its run. Each imports what it needs when it runs."""

import json
import os
import shlex
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from reasonray import api
from reasonray.core.errors import RunError

JobFile = Annotated[Path, typer.Argument(metavar="JOB", help="A job file.")]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", help="Job keys to override.")]
Address = Annotated[str | None, typer.Option(help="A Ray cluster to join. Default: start one on this machine.")]
Local = Annotated[
    bool, typer.Option("--local", help="Use this process and no Ray: for a debugger, a notebook or one GPU.")
]


def check(job: JobFile, overrides: Overrides = None) -> None:
    """Validate a job, its tasks and its grader, and print the plan. Loads no weights."""
    from reasonray.config.load import load_job

    loaded = load_job(job, overrides or [])
    from reasonray.cli.check import describe
    from reasonray.driver.display import inert

    print(inert(describe(loaded)))


def pilot(
    job: JobFile,
    overrides: Overrides = None,
    address: Address = None,
    local: Local = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Try a job's real parts on a few tasks, and forecast its cost. Exits 1 if a check fails."""
    from reasonray.config.load import load_job

    loaded = load_job(job, overrides or [])
    from reasonray.driver.display import inert
    from reasonray.pilot.run import pilot

    try:
        report = pilot(loaded, address, local)
    except KeyboardInterrupt as interrupt:
        print("\nInterrupted.", file=sys.stderr)
        raise _exit_after(interrupt) from None
    print(json.dumps(report.as_json()) if as_json else inert(str(report)))
    if not report.ok:
        raise typer.Exit(1)


def run(job: JobFile, overrides: Overrides = None, address: Address = None, local: Local = False) -> None:
    """Run a job, or resume it if its output folder holds it already."""
    with _resumable():
        api.run(job, *overrides or [], address=address, local=local)


def generate(job: JobFile, overrides: Overrides = None, address: Address = None, local: Local = False) -> None:
    """Make verified data with a model or an endpoint, and train nothing. generate.token_cap=N limits the tokens."""
    with _resumable():
        api.generate(job, *overrides or [], address=address, local=local)


@contextmanager
def _resumable() -> Iterator[None]:
    """Says how to go on with work that has stopped."""
    how_to_resume = shlex.join(["reasonray", *sys.argv[1:]])
    if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ:
        how_to_resume = "submit the job again"
    try:
        yield
    except KeyboardInterrupt as interrupt:
        print(f"\nInterrupted. Finished work is saved. To resume: {how_to_resume}", file=sys.stderr)
        raise _exit_after(interrupt) from None
    except RunError as error:
        advice = f"Finished work is saved, and run.log has the details. To resume: {how_to_resume}"
        raise RunError(f"{error}\n{advice}") from None


def submit(
    job: JobFile,
    address: Annotated[str, typer.Option(metavar="URL", help="The cluster's dashboard.")],
    overrides: Overrides = None,
    detach: Annotated[bool, typer.Option("--detach", help="Return at once, without following the log.")] = False,
    as_pilot: Annotated[bool, typer.Option("--pilot", help="Send a pilot of the job instead of the job.")] = False,
    env: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Send this environment variable too.")] = None,
) -> None:
    """Check a job, send it to a Ray cluster, and follow it."""
    from reasonray.config.load import load_job

    loaded = load_job(job, overrides or [])
    from reasonray.backends.ray import submit as ray_jobs
    from reasonray.driver import preflight, resources
    from reasonray.driver.prepare import prepare

    resources.requirements(loaded)
    prepared = prepare(loaded)
    preflight.try_adapters(prepared)
    if loaded.gpus is not None:
        for online in prepared.job.phases:
            plan = resources.plan_resources(prepared.job, prepared.models, loaded.gpus, online=online)
            preflight.checked_plan(prepared, plan, host_bytes=None)
    client = ray_jobs.connect(address)
    command = "generate" if loaded.generate else "run"
    name = ray_jobs.submit(client, loaded, env or [], "pilot" if as_pilot else command)
    next_steps = f"`ray job stop {name} --address {address}` ends it."
    if not as_pilot:
        next_steps = f"`reasonray status {shlex.quote(loaded.output)}` shows where it is, and {next_steps}"
    print(f"Submitted {name}. {next_steps}", file=sys.stderr)
    if detach:
        print(name)
        return
    try:
        raise typer.Exit(ray_jobs.follow(client, name))
    except KeyboardInterrupt:
        print(f"\nThe job goes on. {next_steps}", file=sys.stderr)
        raise typer.Exit(130) from None


def status(run: Annotated[str, typer.Argument(metavar="RUN", help="A run folder, or its URI.")]) -> None:
    """Show a run's stage, progress and time left."""
    from reasonray.cli.status import describe

    print(describe(run))


def _exit_after(interrupt: KeyboardInterrupt) -> typer.Exit:
    """With the status that a shell gives to a command that the signal ended."""
    from reasonray.backends import threads
    from reasonray.driver.session import Terminated

    status = 128 + (signal.SIGTERM if isinstance(interrupt, Terminated) else signal.SIGINT)
    if threads.any_running():  # a local run's model is still loading, and Python would wait for it or crash in it
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    return typer.Exit(status)


COMMANDS = check, pilot, run, generate, submit, status
