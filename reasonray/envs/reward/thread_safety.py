"""Looks for objects that a reward function could not use from a second thread.

Such a use raises, or mixes two calls up, and many functions would catch that and return 0.
"""

import asyncio
import functools
import gc
import inspect
import io
import socket
import sqlite3
import threading
from collections.abc import Callable
from http.client import HTTPConnection
from typing import Any

# Libraries keep these too, and guard them. So they count only where the function itself holds one.
_UNSHARED = (threading.local, socket.socket, HTTPConnection, io.IOBase)


def may_be_thread_bound(function: Callable[..., Any], own_loop: asyncio.AbstractEventLoop | None) -> bool:
    """`own_loop` is that of the async functions, which a plain one does not use."""
    return any(map(_is_unshared, _held_by(function))) or _process_has_bound_object(own_loop)


def _is_unshared(value: Any) -> bool:
    is_database_connection = hasattr(type(value), "cursor")
    return is_database_connection or issubclass(type(value), _UNSHARED)


def _held_by(function: Any) -> list[Any]:
    """The values of its file and its closure, and the attributes of its object."""
    if isinstance(function, functools.partial):
        return [*function.args, *function.keywords.values(), *_held_by(function.func)]
    if inspect.ismethod(function):
        return [*getattr(function.__self__, "__dict__", {}).values(), *_held_by(function.__func__)]
    if hasattr(function, "__wrapped__"):
        return _held_by(function.__wrapped__)
    if inspect.isfunction(function):
        enclosed = gc.get_referents(*function.__closure__ or ())
        return [*function.__globals__.values(), *enclosed, *(function.__defaults__ or ())]
    return _held_by(function.__call__) if inspect.ismethod(function.__call__) else []


def _process_has_bound_object(own_loop: asyncio.AbstractEventLoop | None) -> bool:
    """Anywhere, since a helper module or a cache may hold it. `isinstance` would wake up lazy proxies."""
    for value in gc.get_objects():
        bases = type(value).__mro__
        if sqlite3.Connection in bases:
            return True
        if asyncio.AbstractEventLoop in bases and value is not own_loop and not value.is_closed():
            return True
    return False
