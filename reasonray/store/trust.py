"""Which code a run folder may make this machine run.

A folder can say anything, so nothing in it marks it as the user's own. The marks lie in the user's cache: one for
each thing that a job of theirs has asked for.
"""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from reasonray.config.locations import split_plugin
from reasonray.config.schema import Job, Plugin, Source
from reasonray.config.secrets import masked, without_secrets
from reasonray.config.shipping import plugin_files
from reasonray.config.task_sources import named_envs, named_plugins
from reasonray.core.records import digest
from reasonray.store.files import cache_folder


@dataclass(frozen=True)
class Risk:
    what: str  # for the user; it follows "would"
    marks: tuple[str, ...]  # any one of them allows it


def risks(job: Job) -> list[Risk]:
    """Every way in which a job could run code of its own choice, or get at a secret."""
    job = without_secrets(job)
    found = []
    for plugin in named_plugins(job).values():
        file, _ = split_plugin(plugin.name)
        if file:
            found.append(_plugin_risk(plugin, job.output))
    if any(env.options.get("run_without_isolation") for env in named_envs(job).values()):
        eval_sets = job.tasks.model_dump(mode="json", include={"eval": {"__all__": set(Source.model_fields)}})
        mark = digest("no isolation", job.model, eval_sets)
        found.append(Risk("run programs without isolation", (mark,)))
    for name, value in job.engine.vllm_args.items():
        if name == "trust_remote_code" or not isinstance(value, int | float):  # many name a class to load
            mark = digest("vllm", name, value, job.model)
            found.append(Risk(f"start vLLM with {name}={value}", (mark,)))
    for role in job.roles.values():
        if endpoint := role.endpoint:
            sent = f"its tasks and ${endpoint.key_variable}" if endpoint.key_variable else "its tasks"
            mark = digest("endpoint", endpoint.key_variable, endpoint.url)
            found.append(Risk(f"send {sent} to {endpoint.url}", (mark,)))
    return found


def _plugin_risk(plugin: Plugin, output: str) -> Risk:
    """Its marks cover the name and the options as well as the file, since `file.py:run` may be `subprocess.run`."""
    file, name = split_plugin(plugin.name)
    options = masked(plugin).options
    marks = []
    if Path(file).is_file():
        code = {relative: path.read_bytes().hex() for relative, path in plugin_files(plugin).items()}
        marks.append(digest("code", code, name, options))
    if not Path(file).is_relative_to(output):  # the user may edit their file, but a folder may not bring a new one
        marks.append(digest("path", file, name, options))
    return Risk(f"run {plugin.name}", tuple(marks))


def mark_as_own(job: Job) -> None:
    """Record that the user has asked for all that this job does."""
    with contextlib.suppress(OSError):  # without a cache, the user is asked
        for risk in risks(job):
            for mark in risk.marks:
                _folder("trusted").joinpath(mark).touch()


def is_own(risk: Risk) -> bool:
    """Whether one of the user's own jobs has asked for the same."""
    with contextlib.suppress(OSError):
        return any(_folder("trusted").joinpath(mark).exists() for mark in risk.marks)
    return False


def note_sent(path: str) -> str:
    """Name the folder in which a local file goes to a cluster, and record its path here for `original`."""
    name = f"file-{digest(path)}"
    with contextlib.suppress(OSError):
        _folder("sent").joinpath(name).write_text(path, encoding="utf-8")
    return name


def original(location: str) -> str:
    """The file that this user sent, for its path on a cluster. Any other location stays as it is."""
    name = Path(location).parent.name
    if name.startswith("file-"):
        with contextlib.suppress(OSError, ValueError):
            return _folder("sent").joinpath(name).read_text(encoding="utf-8")
    return location


def _folder(name: str) -> Path:
    folder = cache_folder() / name
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder
