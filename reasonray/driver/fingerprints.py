"""Digests of what a job's names refer to. A result is reused only while they stay the same."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import Any

from reasonray.config import built_ins, dependencies, plugins
from reasonray.config.locations import split_plugin
from reasonray.config.schema import Job, Plugin
from reasonray.config.secrets import is_secret, require_secrets
from reasonray.config.task_sources import for_source, named_plugins
from reasonray.core.errors import StorageError, UserError
from reasonray.core.records import Policy, Task, digest
from reasonray.models.find import Model
from reasonray.store.files import Store
from reasonray.store.identity import FIRST_WEIGHTS, NAMED_FILE
from reasonray.store.weights import is_outside

TOKENIZER_FILES = ("merges.txt", "vocab.txt", "*.tiktoken", "*.py", "additional_chat_templates/*")
# Begins the file of a function from Python. That holds a pickle, whose bytes differ where the function does not.
STATED_DIGEST = "# The digest of the pickled code: "

# Text that may name a file or a folder: a URI of a store, or one line with a slash or a suffix.
_LOCATION = re.compile(r"(?:s3|gs|gcs|abfss?|hdfs|file)://\S+|[^\n\0:]{0,250}(?:/[^\n\0:]{0,250}|\.\w{1,8})")
# The name of a file that a plug-in writes: `judge_cache` and `output_dir`, but not `expected_output` or `log_samples`.
_WRITTEN = re.compile(
    r"(?i)(?:(?:^|_)(?:cache|logs?|tmp|temp|scratch)|^(?:out|output|work|workdir))"
    r"(?:_(?:dir|folder|file|path|db|sqlite3?|jsonl?|csv|txt|pkl))*$"
)


def fingerprints(
    job: Job, models: Mapping[str, Model], task_sets: Mapping[str, list[Task]], first_weights: Sequence[Policy]
) -> dict[str, str]:
    """Digests, each under the words that a message about a change uses. Runs store both, so neither may change.

    `models` are by role, and `task_sets` by their key in the job.
    """
    prints: dict[str, str] = {}
    for key, plugin in named_plugins(job).items():
        prints |= _plugin("method" if key == "method" else "env", key, plugin, job.output)
    prints[FIRST_WEIGHTS] = digest(*((_weights(policy.base), _weights(policy.adapter)) for policy in first_weights))
    for role, model in models.items():
        key = job.model_key(role)
        if key not in prints:
            prints[key] = model.weights.fingerprint()
            prints |= _tokenizer(key, model)
    for key, tasks in task_sets.items():
        prints[key] = digest([digest(task.content) for task in tasks])
        if files := _task_files(job, tasks):
            prints[f"the files of {key}"] = digest(files)
    return prints


def _task_files(job: Job, tasks: list[Task]) -> list[str]:
    """Of each file that a task names, where its environment has such a column."""
    sources = {task.source for task in tasks}
    columns = {source: _file_column(for_source(job, source).env) for source in sources}
    return [_contents(task.row[column]) for task in tasks if (column := columns[task.source]) and column in task.row]


def _file_column(env: Plugin) -> str | None:
    env_class = built_ins.built_in("env", env.name)
    return getattr(env_class, "file_column", None)


def _plugin(kind: built_ins.Kind, key: str, plugin: Plugin, output: str) -> dict[str, str]:
    """Of a plug-in's code and the files that it reads, by their contents, so that they may move. `key` names it."""
    require_secrets(key, plugin)
    return _code(kind, key, plugin) | _options(kind, key, plugin, output)


def _code(kind: built_ins.Kind, key: str, plugin: Plugin) -> dict[str, str]:
    """Of a plug-in's own file, the modules that it imports, and the data files that those name."""
    file, name = split_plugin(plugin.name)
    prints: dict[str, str] = {key: name}
    modules = {}
    if file:
        prints[key] = f"{name}:{_file_digest(Path(file))}"
        modules = dependencies.modules_of(Path(file), dependencies.anywhere(Path(file)))
    elif installed := plugins.entry_point(kind, name):
        modules = _package(installed)
    helpers = {name: _contents(str(path)) for name, path in modules.items() if str(path) != file}
    if helpers:
        prints[f"the modules of {key}"] = digest(helpers)

    python_files = {name: path for name, path in modules.items() if path.suffix == ".py"}
    for name, path in dependencies.data_of(python_files).items():
        is_written = _WRITTEN.search(name.replace(".", "_"))
        if name not in modules and not is_written and path.stat().st_size > 0:
            prints[f"{NAMED_FILE}{name} of {key}"] = _contents(str(path))
    return prints


def _file_digest(file: Path) -> str:
    contents = file.read_bytes()
    if contents.startswith(STATED_DIGEST.encode()):
        return contents.partition(b"\n")[0].decode().removeprefix(STATED_DIGEST)
    return digest(contents.hex())


def _options(kind: built_ins.Kind, key: str, plugin: Plugin, output: str) -> dict[str, str]:
    """Of each option that names a file or a folder."""
    prints = {}
    for option, value in plugin.options.items():
        by_contents = _with_contents(option, value, output)
        if by_contents == value:
            continue
        if option in built_ins.file_options(kind, plugin.name):
            # Under the option's own key, the digest is compared in place of the paths, so the files may also move.
            prints[f"{key}.{option}"] = digest(by_contents)
        else:
            prints[f"{NAMED_FILE}in {key}.{option}"] = digest(by_contents)
    return prints


def _package(installed: EntryPoint) -> dict[str, Path]:
    """What was installed with an entry point, and what its module imports: an editable install lists no files."""
    modules = {}
    listed = installed.dist.files if installed.dist else None
    for file in listed or ():
        about_the_install = file.parts[0].endswith(("-info", "..", ".pth")) or file.parts[0].startswith("__editable__")
        if not about_the_install and file.suffix != ".pyc" and Path(str(file.locate())).is_file():
            modules[file.as_posix()] = Path(str(file.locate()))
    top_level = installed.module.partition(".")[0]
    root = dependencies.folder_of(top_level)

    def locate(name: str) -> Path | None:
        return dependencies.folder_of(name) if name == top_level or not dependencies.is_library(name) else None

    for name in dependencies.module_files(installed.module.split(".")):
        if root and (root / name).is_file():
            modules |= dependencies.modules_of(root / name, locate, name)
    return modules


def _with_contents(name: str, value: Any, output: str) -> Any:
    """An option's value, with a digest in place of each file or folder that it names for reading."""
    credential = is_secret(re.sub(r"_(?:file|path)$", "", name), value)
    if credential or _WRITTEN.search(name):
        return value
    if isinstance(value, dict):
        return {key: _with_contents(str(key), item, output) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_contents("", item, output) for item in value]
    if isinstance(value, str) and _LOCATION.fullmatch(value) and _is_data(value, output):
        return _contents(value)
    return value


def _is_data(location: str, output: str) -> bool:
    """Whether a file or a folder is there that a plug-in may read as data."""
    try:
        if "://" in location:
            return not output.startswith(location) and Store(location).exists("")
        path = Path(location).resolve()
        if path.is_file():
            return path.stat().st_size > 0  # an empty one is a flag or a lock
        working_folders = (output, Path.cwd(), Path.home(), tempfile.gettempdir())  # no data set holds one of these
        return path.is_dir() and not any(Path(folder).is_relative_to(path) for folder in working_folders)
    except (OSError, UserError, StorageError):  # it is other text, or only the workers have the credentials
        return False


def _weights(name: str | None) -> str | None:
    """Weights outside the run folder are known by their contents, and those inside by their name."""
    return _contents(name) if name and is_outside(name) else name


def _tokenizer(key: str, model: Model) -> dict[str, str]:
    """The files of a model folder that its weights' fingerprint leaves out."""
    if model.weights.revision:  # a Hub model's revision covers all its files
        return {}
    folder = Path(model.weights.name)
    paths = [path for pattern in TOKENIZER_FILES for path in folder.glob(pattern)]
    hashes = {str(path.relative_to(folder)): _contents(str(path)) for path in paths}
    return {f"the tokenizer of {key}": digest(hashes)} if hashes else {}


def _contents(location: str) -> str:
    """A digest of a file or a folder, at a path or a URI."""
    store = Store(location if "://" in location else str(Path(location).resolve()))
    if not store.exists(""):
        raise UserError(f"{location}: no such file or folder")
    return digest(store.hashes())
