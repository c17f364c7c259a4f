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

MAX_CALLS = 256  # in one run of a program
MAX_TEXTS = 32  # in one call
MAX_TEXT = 200  # characters
MAX_REQUEST = 2**16  # bytes

_API_SOURCE = inspect.getsource(patch)  # a program cannot read this package's files
_Texts = Annotated[list[Annotated[str, Field(pattern=r"\w", max_length=MAX_TEXT)]], Field(max_length=MAX_TEXTS)]
_Edges = tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]
_REQUEST = TypeAdapter(tuple[Literal["find", "verify", "query", "choose"], _Edges, _Texts])
_NUM_TEXTS = {"find": 1, "verify": 2, "query": 1}  # that a call takes; `choose` takes any number


class Refused(Exception):
    """A call that is the program's fault. Any other exception in a picture is the system's."""


class Picture(Protocol):
    """What answers a program's calls. Each is about the part of the picture within `box`."""

    frame: Rect  # the whole picture

    def find(self, box: Rect, name: str) -> list[Rect]:
        """The objects of this name."""

    def verify(self, box: Rect, name: str, attribute: str) -> bool:
        """Whether the object of this name has the attribute."""

    def query(self, box: Rect, question: str) -> str:
        """The answer to a short question."""

    def choose(self, box: Rect, *labels: str) -> str:
        """The label that fits best."""


class Run(NamedTuple):
    """One run of a program on one picture."""

    result: Result
    answer: str  # in its normal form; empty if the program failed
    asked: list[str]  # the texts in its calls
    told: list[str]  # the texts in the replies to them
    waited: float  # the seconds that those replies took


def normalize(answer: str) -> str:
    """The form in which answers are compared."""
    text = plain(shorten(answer))
    return {"true": "yes", "false": "no"}.get(text, text)


def run_program(sandbox: Sandbox, program: str, picture: Picture, seconds: float) -> Run:
    """`seconds` is the program's own time. If slow replies used that up, it runs again with time for them too."""
    allowed = seconds
    while True:
        run = _run_once(sandbox, program, picture, allowed)
        had_its_time = allowed - run.waited >= 0.9 * seconds
        if run.result.limit != "time" or had_its_time:
            return run
        allowed = seconds + 2 * run.waited


def _run_once(sandbox: Sandbox, program: str, picture: Picture, seconds: float) -> Run:
    channel, program_end = socket.socketpair()
    # The API runs by `exec`, so that an error is traced to the program's line and not to one of the API.
    script = f"exec({_API_SOURCE!r})\nrun({program!r}, {list(picture.frame)})"
    sandbox.start(script, seconds, channel=program_end)
    asked: list[str] = []
    told: list[str] = []
    waited = 0.0
    # The sandbox kills a program that is late, which also ends any wait here.
    with channel, channel.makefile("rb") as requests, contextlib.suppress(BrokenPipeError, ConnectionResetError):
        for calls_made in range(MAX_CALLS + 1):
            request = requests.readline(MAX_REQUEST)
            if not request:
                break
            began = time.monotonic()
            refusal = None
            value = None
            try:
                if calls_made == MAX_CALLS:
                    raise Refused(f"a program may make at most {MAX_CALLS} calls")
                value = _answer(picture, request, asked)
            except Refused as error:
                refusal = str(error)
            if isinstance(value, str):
                told.append(value)
            waited += time.monotonic() - began
            channel.sendall(json.dumps([refusal, value]).encode() + b"\n")
    result = sandbox.wait()
    last_line = result.stdout.removesuffix("\n").rpartition("\n")[2]
    answer = "" if result.limit or result.exit_code else normalize(last_line)
    return Run(result, answer, asked, told, waited)


def _answer(picture: Picture, request: bytes, asked: list[str]) -> Any:
    """The picture's reply to a request, whose texts are added to `asked`."""
    call, edges, texts = _parse_request(request)
    box = Rect(*edges).within(picture.frame)
    if not box.area and call != "find":
        raise Refused("the patch is empty")
    asked.extend(plain(text) for text in texts)
    if not box.area:
        return []
    return getattr(picture, call)(box, *texts)


def _parse_request(request: bytes) -> tuple[str, _Edges, list[str]]:
    with contextlib.suppress(ValidationError):
        call, edges, texts = _REQUEST.validate_json(request)
        if texts and (call == "choose" or len(texts) == _NUM_TEXTS[call]):
            return call, edges, texts
    raise Refused(f"names, questions and up to {MAX_TEXTS} labels must be text of 1 to {MAX_TEXT} characters")
