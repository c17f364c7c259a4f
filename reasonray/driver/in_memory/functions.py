"""A function or a class in memory, as a Python file that any process can import."""

import base64
import inspect
import keyword
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from reasonray.core.errors import UserError, first_line
from reasonray.driver.fingerprints import STATED_DIGEST
from reasonray.driver.in_memory.pickling import content_digest, pickled
from reasonray.driver.in_memory.rows import memory_folder
from reasonray.store.files import Store

Code = Callable[..., Any] | list[Callable[..., Any]]

_FILE_NAME = "python.py"
_FILE = """\
{stated_digest}
# Written by reasonray, for a function or a class that was passed from Python.
import base64 as _base64, pickle as _pickle

{name}, _setups = _pickle.loads(_base64.b64decode({encoded!r}))
for _function, _setup in _setups:
    _function.__globals__["setup"] = _setup
"""


def save_code(codes: Mapping[str, Code], key: str) -> list[str]:
    """Returns each as a job names it: `path.py:name`. They are saved together, so they still share their state."""
    names = [name if name.isidentifier() and not keyword.iskeyword(name) else "function" for name in codes]  # a lambda
    name = ", ".join(names)
    functions = [each for code in codes.values() for each in (code if isinstance(code, list) else [code])]
    payload = (*codes.values(), list(_setups(functions)))
    try:
        encoded = base64.b64encode(pickled(payload))
        contents = content_digest(payload)
    except Exception as error:  # each object fails in its own way
        raise UserError(
            f"{key}: {name} uses something that cannot be sent to a worker ({first_line(error)}). "
            "Make that in the function itself, or in a `setup` function, as docs/rewards.md shows"
        ) from error
    store = Store(str(memory_folder() / contents[:16]))
    store.write(_FILE_NAME, _FILE.format(stated_digest=STATED_DIGEST + contents, name=name, encoded=encoded).encode())
    return [f"{store.path(_FILE_NAME)}:{each}" for each in names]


def _setups(functions: list[Callable[..., Any]]) -> Iterator[tuple[Any, Any]]:
    """Each reward function that takes `state`, with the `setup` beside it, which its own pickle would lack."""
    for function in map(inspect.unwrap, functions):
        if inspect.isfunction(function) and "state" in inspect.signature(function).parameters:
            yield function, function.__globals__.get("setup")
