"""What a name in a job stands for: a path, a URI, a Hub name, or something in a user's Python file."""

import re
from pathlib import Path

HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")  # such as `openai/gsm8k`
DATA_FILE = re.compile(r".*\.(jsonl|ndjson|json|csv|tsv|txt|parquet|xlsx?|xml|gz)", re.IGNORECASE)
GENERATED = "generated"  # in place of a task file: the environment makes the tasks
EVERY_NAME = "*"  # after a Python file, for all that it offers


def is_hub_name(location: str) -> bool:
    """Whether it has the form `owner/name`, and is no data file in a folder, as `data/train.csv` is."""
    return bool(HUB_NAME.fullmatch(location)) and not DATA_FILE.fullmatch(location)


def locate(location: str, folder: Path, *, hub: bool = False) -> str:
    """An absolute path. URIs stay, and with `hub` so does `owner/name` where no such path exists."""
    if not location or "://" in location:
        return location
    path = folder / Path(location).expanduser()
    if hub and is_hub_name(location) and not path.exists():
        return location
    return str(path.resolve())


def locate_tasks(location: str, folder: Path) -> str:
    """Like `locate`, but `generated` stays too, unless a file or folder has that name."""
    if location == GENERATED and not (folder / location).exists():
        return location
    return locate(location, folder, hub=True)


def in_ray_working_folder(location: str) -> bool:
    """Whether it is among the files that were sent with a Ray job, which Ray deletes when the job ends."""
    return "/runtime_resources/working_dir_files/" in location


def split_plugin(name: str) -> tuple[str, str]:
    """The file and the name in `path.py:name`. A built-in or an entry point has no file."""
    file, _, attribute = name.rpartition(":")
    return file, attribute


def locate_plugin(name: str, folder: Path) -> str:
    file, attribute = split_plugin(name)
    return f"{locate(file, folder)}:{attribute}" if file else name
