"""Keeps a job's credentials out of the files and trackers that record it."""

import functools
import json
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from reasonray.config.schema import Job, Plugin, TaskSource
from reasonray.config.task_sources import named_plugins, with_sources
from reasonray.core.errors import UserError

MASK = "[secret not stored]"
PIP_MASK = "***@"
SHORTEST = 4  # a shorter value is masked in the job, but would match ordinary text
SHORTEST_VARIABLE = 12  # of an environment variable, which the job may have nothing to do with

# An option is judged by the last words of its name, in snake case. These always name a credential:
_SECRET_NAME = re.compile(
    r"(?:^|_)(?:\w*(?:secret|password|passwd|passphrase)|pwd|credential|auth|authorization|bearer|cookie|pat"
    r"|(?:api|access|secret|private|license)_?key|(?:api|access|auth|hf)_?token)s?$"
)
# These often do, as in `judge_key`, so the value decides:
_DOUBTFUL_NAME = re.compile(r"(?:^|_)(?:key|token|signature|sig|pass)s?$")
# But not these, such as `answer_key` and `eos_token`, which are about a task's or a model's text:
_TEXT_NAME = re.compile(
    r"(?:^|_)(?:answer|question|solution|gold|label|sort|group|id|column|row|field|json|primary|cache"
    r"|stop|start|end|eos|bos|pad|sep|unk|mask|think|special|max|min|yes|no|true|false|must)_(?:key|token|pass)s?$"
)
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|[\W_]+")  # as in `apiKey` and `api-key`

_CREDENTIAL = re.compile(r"[\w+/=.~%|:@!$*-]*[A-Za-z\d][\w+/=.~%|@!$*-]*")  # no space or bracket, and no final colon
_WORDS = re.compile(r"(?=.{0,24}$)[a-z]+(?:_[a-z]+|[A-Z][a-z]+)*")  # such as `zip_code` and `firstName`
# The keys of OpenAI, Hugging Face, GitHub, Groq, AWS and Google, and an Authorization header's value.
_KNOWN_KEY = re.compile(r"sk-[\w-]{16,}|(?:hf|gh[pousr]|gsk)_[A-Za-z\d]{20,}|(?:AKIA|AIza)[\w-]{16,}|Bearer \S{8,}")
_URL_CREDENTIAL = re.compile(
    r"(?<=://)[^/\s:@]*:(?P<password>[^/\s]+)@"  # postgres://user:PASSWORD@host
    r"|(?:(?<=https://)|(?<=http://))(?P<token>[^/\s:@]+)@"  # https://TOKEN@host
)
_PARAMETER = re.compile(r"(?:^|(?<=[?&; ]))(?P<name>[\w-]+)=(?P<value>[^&;\s]+)")  # of a URL or a connection string
_PIP_LOGIN = re.compile(r"(?P<scheme>https?://)[^/\s]+@")

_watched: list[str] = []


def is_secret(name: str, value: Any) -> bool:
    """Whether an option's whole value is a credential, by its name or by its looks."""
    if isinstance(value, str) and _KNOWN_KEY.fullmatch(value):
        return True
    snake_name = _WORD_BREAK.sub("_", name).lower().rstrip("_0123456789")
    texts = list(_texts(value))
    if _SECRET_NAME.search(snake_name):
        is_pin = type(value) is int and value >= 10**SHORTEST
        return any(texts) or is_pin
    if not _DOUBTFUL_NAME.search(snake_name) or _TEXT_NAME.search(snake_name):
        return False
    # `token: </s>` is text for a model. `key: title` names a column, and `banned_tokens: [very]` lists words.
    credentials = [text for text in texts if _CREDENTIAL.fullmatch(text)]
    if snake_name.endswith(("key", "s")) and not snake_name.endswith("pass"):
        credentials = [text for text in credentials if not _WORDS.fullmatch(text)]
    return bool(credentials)


def without_secrets(job: Job) -> Job:
    """The job as it may be stored or shown."""
    pip = [_PIP_LOGIN.sub(rf"\g<scheme>{PIP_MASK}", line) for line in job.pip]
    vllm_args = {name: value for name, value in job.engine.vllm_args.items() if name != "hf_token"}
    engine = job.engine.model_copy(update={"vllm_args": vllm_args})
    job = with_sources(job, _with_env_masked)
    return job.model_copy(update={"pip": pip, "engine": engine, "env": masked(job.env), "method": masked(job.method)})


def _with_env_masked(key: str, source: TaskSource) -> TaskSource:
    return source.model_copy(update={"env": masked(source.env)}) if source.env else source


def masked(plugin: Plugin) -> Plugin:
    """The plug-in with `MASK` in place of each secret among its options."""
    return plugin.model_copy(update=_masked("", plugin.options, []))


def require_secrets(kind: str, plugin: Plugin) -> None:
    """Refuses a plug-in that was read back from a run folder, until its secrets are given again."""
    if key := next(_masked_keys(kind, plugin.options), None):
        raise UserError(f"{key} holds a secret, which a run folder does not store. Add it to the command: {key}=VALUE")


def secrets_of(job: Job) -> list[str]:
    """The credentials in a job's options."""
    found = list(_texts(job.engine.vllm_args.get("hf_token")))
    for plugin in named_plugins(job).values():
        _masked("", plugin.options, found)
    return [secret for secret in found if len(secret) >= SHORTEST and secret != MASK]


def environment_secrets() -> list[str]:
    """The credentials among the environment variables. A grader may take its key from one, and quote it in an error."""
    return [
        value
        for name, value in os.environ.items()
        if name != "PWD" and len(value) >= SHORTEST_VARIABLE and is_secret(name, value)
    ]


def hide(text: str, secrets: Iterable[str]) -> str:
    """Text without these secrets, also as a URL or a quoted string would spell them."""
    return _spellings(tuple(secrets)).sub(MASK, text)


@functools.cache
def _spellings(secrets: tuple[str, ...]) -> re.Pattern[str]:
    spellings = set()
    for secret in secrets:
        bare = secret.removeprefix("Bearer ").strip() or secret
        spellings |= {bare, quote(bare), quote(bare, safe=""), quote_plus(bare), unquote(bare)}
        spellings |= {json.dumps(bare)[1:-1], repr(bare)[1:-1]}
    longest_first = sorted(spellings, key=len, reverse=True)
    return re.compile("|".join(map(re.escape, [MASK, *longest_first])))  # a mask stays as it is


def watch(job: Job) -> None:
    """Say which job this process runs. Its log and its last error belong to the process, and not to a call."""
    _watched[:] = secrets_of(job)


def watched() -> list[str]:
    """The secrets of the job that this process runs."""
    return list(_watched)


def _masked(name: str, value: Any, found: list[str]) -> Any:
    """An option's value without its secrets, which are added to `found`."""
    if name == "rubric":  # it is written for a model to read, and may well forbid "password=..."
        return value
    if is_secret(name, value):
        found += [str(value)] if type(value) is int else _texts(value)
        return MASK
    if isinstance(value, dict):
        return {key: _masked(str(key), item, found) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_masked("", item, found) for item in value]
    if isinstance(value, str) and MASK not in value:
        return _masked_parts(value, found)
    return value


def _masked_parts(text: str, found: list[str]) -> str:
    """A URL or a connection string keeps all but its password or key."""
    spans = [match.span("password" if match["password"] else "token") for match in _URL_CREDENTIAL.finditer(text)]
    spans += [match.span("value") for match in _PARAMETER.finditer(text) if is_secret(match["name"], match["value"])]
    for start, end in sorted(spans, reverse=True):
        found.append(text[start:end])
        text = text[:start] + MASK + text[end:]
    return text


def _masked_keys(key: str, value: Any) -> Iterator[str]:
    """The dotted keys at or below this one whose values hold a mask."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _masked_keys(f"{key}.{name}", item)
    elif any(MASK in text for text in _texts(value)):
        yield key


def _texts(value: Any) -> Iterator[str]:
    """Every string in a value, however deeply it is nested."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _texts(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts(item)
