"""What trained weights say of themselves, so that they mean the same wherever they are copied."""

import json
import posixpath
import re

from reasonray.core.records import Policy
from reasonray.store.files import Store

ORIGIN_FILE = "origin.json"  # in each folder of trained weights
_WARM_START = "-warm-start"  # ends the name of an imported adapter that only a warm start has trained
_TRAINED_FOLDER = re.compile(r"(?:adapters|models)/[^/]+/round-(?P<round>\d+)[^/]*")  # adapters/generator/round-001


def is_outside(name: str) -> bool:
    """Whether a policy's folder is a path or a URI of its own, and not a name in the run folder."""
    return "://" in name or posixpath.isabs(name)


def trained_folders(policy: Policy) -> list[str]:
    """Those of a policy's folders that this run has trained."""
    return [name for name in (policy.base, policy.adapter) if name and _TRAINED_FOLDER.fullmatch(name)]


def imported_name(contents: str, by_method: bool) -> str:
    """Where a run keeps its copy of an adapter that it began from. `contents` is the adapter's digest."""
    return f"imported/{contents}" if by_method else f"imported/{contents}{_WARM_START}"


def write_origin(store: Store, folder: str, number: int) -> None:
    store.write(f"{folder}/{ORIGIN_FILE}", json.dumps({"round": number}).encode())


def trained_by_method(policy: Policy) -> bool:
    """Whether a method's round made these weights. Round 0 is the warm start."""
    if policy.name.endswith(_WARM_START):
        return False
    if not is_outside(policy.name):
        if match := _TRAINED_FOLDER.fullmatch(policy.name):
            return int(match["round"]) > 0
        return policy.trained
    folder = Store(policy.name)
    if folder.exists(ORIGIN_FILE):
        return json.loads(folder.read(ORIGIN_FILE))["round"] > 0
    return not _is_old_warm_start(folder)


def _is_old_warm_start(folder: Store) -> bool:
    """Weights of format 1 have no origin. Only while they lie in their run does their place tell it."""
    run, *place = folder.path("").rsplit("/", 3)
    match = _TRAINED_FOLDER.fullmatch("/".join(place))
    if match is None or int(match["round"]) != 0:
        return False
    return folder.fs.get_file_info(f"{run}/run.json").is_file
