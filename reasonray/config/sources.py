"""The places where a job names its data: its tasks, and the files among its environment's options."""

from typing import Any

from reasonray.config.built_ins import file_options, parts_of

PARTS = ("train", "validation", "eval")  # what `tasks: FILE` is split into
SPLIT_KEYS = ("path", "config", "split", "columns", "limit", "seed")  # the keys that this one source takes


def sources_of(raw: dict[str, Any]) -> list[dict[str, Any]]:
    """Each source of tasks or documents in a dumped job. Changing one changes the job."""
    return [*_task_sources(raw), *(source for env in envs_of(raw) for source in env_sources(env))]


def envs_of(raw: dict[str, Any]) -> list[dict[str, Any]]:
    """Each environment in a dumped job: the job's, the sources' own, and their parts. Changing one changes the job."""
    envs = [raw["env"], *(source["env"] for source in _task_sources(raw) if source.get("env"))]
    return envs + [env[option] for env in envs for option in parts_of(env)]


def env_sources(env: dict[str, Any]) -> list[dict[str, Any]]:
    """The files among an environment's options. Each such option is rewritten in place as a list of sources."""
    if env.keys() <= {"name"}:  # without options, the environment need not be imported to be asked
        return []
    sources = []
    for option in file_options("env", str(env.get("name"))):
        if value := env.get(option):
            listed = value if isinstance(value, list) else [value]
            env[option] = [{"path": item} if isinstance(item, str) else item for item in listed]
            sources += [item for item in env[option] if isinstance(item, dict)]
    return sources


def _task_sources(raw: dict[str, Any]) -> list[dict[str, Any]]:
    return [*_sources_below(raw["tasks"]), *_sources_below(raw.get("warm_start"))]


def _sources_below(value: Any) -> list[dict[str, Any]]:
    if isinstance(value, list):
        return [source for item in value for source in _sources_below(item)]
    if not isinstance(value, dict):
        return []
    if isinstance(value.get("path"), str):
        return [value]
    return [source for item in value.values() for source in _sources_below(item)]
