"""Sends a user's plug-in file, with the files that it needs, from the driver to workers on other nodes."""

import base64
import json
import tempfile
from collections.abc import Mapping
from pathlib import Path

from reasonray.config.dependencies import beside, data_of, modules_of
from reasonray.config.locations import split_plugin
from reasonray.config.schema import Plugin
from reasonray.config.task_sources import env_parts

MAX_DATA_BYTES = 2**24  # a larger data file is not sent to workers


def plugin_files(plugin: Plugin) -> dict[str, Path]:
    """A user's file and what it needs from beside it, by their paths below its folder. Empty for any other plug-in."""
    file, _ = split_plugin(plugin.name)
    if not file:
        return {}
    modules = modules_of(Path(file), beside(Path(file)))
    data = {name: path for name, path in data_of(modules).items() if path.stat().st_size <= MAX_DATA_BYTES}
    return modules | data


def pack_plugin(plugin: Plugin) -> bytes:
    """Its files as one message. Empty for a built-in or an entry point, which every node has."""
    contents = {name: base64.b64encode(path.read_bytes()).decode() for name, path in plugin_files(plugin).items()}
    return json.dumps(contents).encode() if contents else b""


def unpack_plugin(plugin: Plugin, packed: bytes) -> Plugin:
    """The plug-in for a worker. If its node lacks the driver's files, or has edited ones, this names fresh copies."""
    if not packed:
        return plugin
    file, attribute = split_plugin(plugin.name)
    contents = {name: base64.b64decode(text) for name, text in json.loads(packed).items()}
    if all(_holds(Path(file).parent / name, content) for name, content in contents.items()):
        return plugin
    folder = Path(tempfile.mkdtemp(prefix="reasonray-"))
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return plugin.model_copy(update={"name": f"{folder / Path(file).name}:{attribute}"})


def unpack_env(env: Plugin, key: str, packed: Mapping[str, bytes]) -> Plugin:
    """As `unpack_plugin`, with the plug-ins among its options. `packed` has all their files, by their keys."""
    parts = {}
    copies: dict[bytes, str] = {}  # so that two parts in one file share its state, as they do on the driver
    for option, part in env_parts(env).items():
        files = packed[f"{key}.{option}"]
        if files:
            if files not in copies:
                copies[files], _ = split_plugin(unpack_plugin(part, files).name)
            parts[option] = part.model_dump() | {"name": f"{copies[files]}:{split_plugin(part.name)[1]}"}
    return unpack_plugin(env, packed[key]).model_copy(update=parts)


def _holds(path: Path, content: bytes) -> bool:
    if not path.is_file():
        return False
    if path.suffix == ".py":
        return path.read_bytes() == content
    return path.read_bytes().startswith(content)  # a file that has only grown is one that the plug-in keeps notes in
