"""Runs a program in the sandbox, and answers its calls from outside."""

import contextlib
import inspect
import json
import socket
import time
from typing import Annotated, Any, Literal, NamedTuple, Protocol

from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError

from reasonray.envs.common.objects import Rect, plain
from reasonray.envs.visual import patch
from reasonray.sandbox.checker import shorten
from reasonray.sandbox.client import Result, Sandbox

MAX_CALLS, MAX_TEXTS, MAX_TEXT, MAX_REQUEST = 256, 32, 200, 2**16

_API = inspect.getsource(patch)  # a program cannot read this package's files
_Texts = Annotated[list[Annotated[str, Field(pattern=r"\w", max_length=MAX_TEXT)]], Field(max_length=MAX_TEXTS)]
_Edges = tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
_REQUEST = TypeAdapter(tuple[Literal["find", "verify", "query", "choose"], _Edges, _Texts])
_TEXTS = {"find": 1, "verify": 2, "query": 1}  # that a call takes; `choose` takes any number


class Refused(Exception):
    """A call that is the program's fault. Any other exception in a picture is the system's."""


class Picture(Protocol):
    frame: Rect

    def find(self, box: Rect, name: str) -> list[Rect]: ...
    def verify(self, box: Rect, name: str, attribute: str) -> bool: ...
    def query(self, box: Rect, question: str) -> str: ...
    def choose(self, box: Rect, *labels: str) -> str: ...


class Run(NamedTuple):
    result: Result
    answer: str  # in its normal form; empty if the program failed
    asked: list[str]  # the texts in its calls
    told: list[str]  # and in their replies
    waited: float  # the seconds that those took


def normal(answer: str) -> str:
    return {"true": "yes", "false": "no"}.get(text := plain(shorten(answer)), text)


def run_program(sandbox: Sandbox, program: str, picture: Picture, seconds: float) -> Run:
    """`seconds` is the program's own time. If slow replies used that up, it runs again with time for them too."""
    allowed = seconds
    while True:
        run = _run_once(sandbox, program, picture, allowed)
        if run.result.limit != "time" or allowed - run.waited >= 0.9 * seconds:
            return run
        allowed = seconds + 2 * run.waited


def _run_once(sandbox: Sandbox, program: str, picture: Picture, seconds: float) -> Run:
    near, far = socket.socketpair()
    # By `exec`, so that an error is traced to the program's line and not to one of the API.
    sandbox.start(f"exec({_API!r})\nrun({program!r}, {list(picture.frame)})", seconds, "", far)
    asked: list[str] = []
    told: list[str] = []
    waited = 0.0
    # The sandbox kills a program that is late, which also ends any wait here.
    with near, near.makefile("rb") as requests, contextlib.suppress(BrokenPipeError, ConnectionResetError):
        for number, line in zip(range(MAX_CALLS + 1), iter(lambda: requests.readline(MAX_REQUEST), b""), strict=False):
            began = time.monotonic()
            try:
                if number == MAX_CALLS:
                    raise Refused(f"a program may make at most {MAX_CALLS} calls")
                reply = [None, value := _answer(picture, line, asked)]
                told += [value] if isinstance(value, str) else []
            except Refused as refusal:
                reply = [str(refusal), None]
            waited += time.monotonic() - began
            near.sendall(json.dumps(reply).encode() + b"\n")
    result = sandbox.wait()
    last_line = result.stdout.removesuffix("\n").rpartition("\n")[2]
    return Run(result, "" if result.limit or result.exit_code else normal(last_line), asked, told, waited)


def _answer(picture: Picture, line: bytes, asked: list[str]) -> Any:
    try:
        call, edges, texts = _REQUEST.validate_json(line)
    except ValidationError:
        texts = []
    if not texts or len(texts) != _TEXTS.get(call, len(texts)):
        raise Refused(f"names, questions and up to {MAX_TEXTS} labels must be text of 1 to {MAX_TEXT} characters")
    if not (box := Rect(*edges).within(picture.frame)).area and call != "find":
        raise Refused("the patch is empty")
    asked += map(plain, texts)
    return getattr(picture, call)(box, *texts) if box.area else []
