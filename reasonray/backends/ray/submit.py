"""Sends a checked job to a cluster through Ray's Jobs API."""

import logging
import os
import re
import shutil
import sys
import tempfile
import time
import uuid
from pathlib import Path, PurePosixPath
from typing import Any

import yaml
from ray.job_submission import JobStatus, JobSubmissionClient

from reasonray.config.locations import HUB_NAME, locate, split_plugin
from reasonray.config.schema import Job, Plugin
from reasonray.config.secrets import PIP_MASK
from reasonray.config.shipping import plugin_files
from reasonray.config.sources import envs_of, sources_of
from reasonray.config.task_sources import named_plugins
from reasonray.core.errors import RunError, UserError, first_line
from reasonray.core.records import ADAPTER_CONFIG, ADAPTER_WEIGHTS, GENERATOR, PICKLED_ADAPTER_WEIGHTS, PROBE_FILE
from reasonray.driver.display import inert
from reasonray.driver.first_adapters import adapter_location
from reasonray.store import trust
from reasonray.store.weights import ORIGIN_FILE

ADAPTER_FILES = (ADAPTER_CONFIG, ADAPTER_WEIGHTS, PICKLED_ADAPTER_WEIGHTS, PROBE_FILE, ORIGIN_FILE)
POLL_SECONDS = 1
PATIENCE_SECONDS = 120  # for a dashboard that stops answering


def connect(address: str) -> Any:
    if not re.match(r"https?://", address):
        raise UserError(f"--address: '{address}' should be the dashboard's URL, such as http://127.0.0.1:8265")
    for name in ("ray.dashboard.modules.dashboard_sdk", "ray._private.runtime_env.packaging"):
        logging.getLogger(name).addFilter(lambda record: record.levelno > logging.INFO)  # they report every upload
    try:
        return JobSubmissionClient(address)
    except Exception as error:  # Ray has its own errors for a refused token, a closed port and an old cluster
        raise UserError(f"--address: cannot use {address}: {first_line(error)}") from None


def submit(client: Any, job: Job, variables: list[str], command: str = "run") -> str:
    """Ships this package too, so that the cluster runs the code that checked the job."""
    if missing := [name for name in variables if name not in os.environ]:
        raise UserError(f"--env: {missing[0].partition('=')[0]} is not set here; give the name of a variable")
    if masked := [line for line in job.pip if PIP_MASK in line]:
        raise UserError(f"pip: a run folder does not store the password in {masked[0]}; give it again with pip=[...]")
    trust.mark_as_own(job)  # the run folder is written on the cluster, and may be evaluated here
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.yaml").write_text(yaml.safe_dump(_gather_files(job, Path(folder))), encoding="utf-8")
        environment: dict[str, Any] = {
            "working_dir": folder,
            "py_modules": [str(Path(__file__).parents[2])],
            "env_vars": {name: os.environ[name] for name in (*_used_variables(job), *variables) if name in os.environ},
        }
        # Ray installs these for the driver first, so a bad one fails before any worker is asked for.
        if job.pip:
            environment["pip"] = {"packages": job.pip, "pip_check": False}
        name = re.sub(r"\W+", "-", PurePosixPath(job.output.partition("?")[0]).name)
        try:
            return client.submit_job(
                entrypoint=f"python -m reasonray {command} job.yaml",
                submission_id=f"reasonray-{name}-{uuid.uuid4().hex[:6]}",
                runtime_env=environment,
            )
        except Exception as error:
            raise UserError(f"the cluster did not take the job: {first_line(error)}") from None


def follow(client: Any, name: str) -> int:
    """Print the job's log as it grows, and return its exit status."""
    shown = 0  # characters of the log
    last_answer = time.monotonic()
    while True:
        try:
            info = client.get_job_info(name)
            text = client.get_job_logs(name)
        except (OSError, RuntimeError) as error:
            if time.monotonic() - last_answer > PATIENCE_SECONDS:
                raise RunError(f"lost touch with {name}, which may still be running: {first_line(error)}") from None
        else:
            print(inert(text[shown:]), end="", flush=True)
            shown = max(shown, len(text))
            last_answer = time.monotonic()
            if info.status.is_terminal():
                return _exit_status(name, info)
        time.sleep(POLL_SECONDS)


def _exit_status(name: str, info: Any) -> int:
    if info.status == JobStatus.SUCCEEDED:
        return 0
    code = info.driver_exit_code
    if not code:  # it never ran, or was stopped
        print(f"error: {name} is {info.status}: {inert(str(info.message))}", file=sys.stderr)
        return 1
    if code < 0:  # killed by a signal, which a shell reports in this way
        return 128 - code
    return code


def _used_variables(job: Job) -> list[str]:
    """The secrets that the job needs. No other leaves this machine."""
    names = [role.endpoint.key_variable for role in job.roles.values() if role.endpoint and role.endpoint.key_variable]
    if "wandb" in job.trackers:
        names.append("WANDB_API_KEY")
    raw = job.model_dump(mode="json")
    locations = [job.model, *(role.model for role in job.roles.values())]
    locations += [job.adapter, *(role.adapter for role in job.roles.values())]
    locations += [source["path"] for source in sources_of(raw)]
    for plugin in named_plugins(job).values():
        locations += plugin.options.values()  # such as a reward model
    if any(map(_on_hub, locations)):
        names.append("HF_TOKEN")
    return names


def _on_hub(location: Any) -> bool:
    if not isinstance(location, str):
        return False
    return location.startswith("hf://") or bool(HUB_NAME.fullmatch(locate(location, Path.cwd(), hub=True)))


def _gather_files(job: Job, folder: Path) -> dict[str, Any]:
    """The job, with its local task files, plug-ins and adapters copied into the folder and named relative to it."""
    raw = job.model_dump(mode="json", exclude_unset=True)  # or its method could not give it defaults
    for source in sources_of(raw):
        path = Path(source["path"])
        if path.is_absolute():  # neither a URI nor a Hub name
            source["path"] = _ship(path, {path.name: path}, folder)
    for plugin in (*envs_of(raw), raw["method"]):
        file, name = split_plugin(plugin["name"])
        if file:
            files = plugin_files(Plugin(name=plugin["name"]))
            plugin["name"] = f"{_ship(Path(file), files, folder)}:{name}"
    if job.adapter:
        raw["adapter"] = _ship_adapter(job.adapter, GENERATOR, folder)
    for role, settings in job.roles.items():
        if settings.adapter:
            raw["roles"][role]["adapter"] = _ship_adapter(settings.adapter, role, folder)
    return raw


def _ship_adapter(location: str, role: str, folder: Path) -> str:
    """Of a run folder, only the adapter goes, and of an adapter's folder, nothing else that lies in it."""
    if not Path(location).is_absolute():  # a URI or a Hub name
        return location
    location = adapter_location("adapter", location, role)
    if "://" in location:  # the one that the run began from
        return location
    adapter = Path(location)
    files = {f"{adapter.name}/{name}": adapter / name for name in ADAPTER_FILES if (adapter / name).exists()}
    return _ship(adapter, files, folder)


def _ship(path: Path, files: dict[str, Path], folder: Path) -> str:
    """Copy a file with those that go with it, and return its new path."""
    place = trust.note_sent(str(path))
    for name, file in files.items():
        copy = folder / place / name
        copy.parent.mkdir(parents=True, exist_ok=True)
        if file.is_dir():
            shutil.copytree(file, copy, dirs_exist_ok=True)
        else:
            shutil.copyfile(file, copy)
    return f"{place}/{path.name}"
