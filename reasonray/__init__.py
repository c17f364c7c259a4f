"""Improve a language model on your tasks with its own verified work."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

from reasonray.core.errors import RunError, UserError
from reasonray.core.records import Episode, Guidance, Message, Outcome, Task, Verdict

__all__ = ["Episode", "Guidance", "Message", "Outcome", "RunError", "Task", "UserError", "Verdict", "run"]


def run(
    job: str | PathLike[str] | Mapping[str, Any], *overrides: str, address: str | None = None, local: bool = False
) -> dict[str, Any]:
    """Run or resume a job, as `reasonray run` does, and return what `summary.json` holds.

    `job` is a job file or its contents, and each override is `key=value`. `address` names a Ray
    cluster; without one, and outside a Ray job, a cluster runs on this machine for the call.
    With `local`, the run takes place in this process instead, without Ray and on one GPU at most.
    """
    # Imported here so that importing the package stays instant.
    from reasonray.config.load import load_job
    from reasonray.driver.prepare import prepare
    from reasonray.launch import launch

    prepared = prepare(load_job(job, overrides), remote=True)
    return launch(prepared, address, local=local).model_dump(mode="json")
