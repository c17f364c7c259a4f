"""The one JSON object in a text, in a normal form in which equal values are spelt alike."""

import json
import math
import re
import unicodedata
from decimal import Decimal
from typing import Any, NoReturn

JsonObject = dict[str, Any]

MAX_DEPTH = 32
MAX_SHOWN = 60  # characters of a name in a message

# Where an object begins, or an attempt at one. Other braces are prose, as in `{name}` and `\boxed{...}`.
_OPENING = re.compile(
    r"""(?P<list>\[\s*)?
    \{\s*
    (?: ["'\u201c}] | \w+\s*: | // | /\* )  # a key, in any quotes or none; the end; or a comment
    """,
    re.VERBOSE,
)
_TOO_DEEP = f"the JSON is nested more than {MAX_DEPTH} deep"


class NoObject(ValueError):
    """Says why a text is not one JSON object."""


def find_object(text: str) -> JsonObject:
    """The object, whatever prose or code fences stand around it.

    Two different objects are a hedge. A broken one is refused too, or a part of it could pass for the whole.
    """
    found: dict[str, JsonObject] = {}
    position = 0
    while opening := _OPENING.search(text, position):
        if opening["list"]:
            raise NoObject("the JSON is a list, and not an object")
        value, position = _decode(text, opening.start())
        found[spelling(value)] = value
        if len(found.keys() - {"{}"}) > 1:
            raise NoObject("there are several different JSON objects")
    if not found:
        raise NoObject("there is no JSON object")
    return max(found.values(), key=len)  # beside another object, `{}` is prose


def spelling(value: Any) -> str:
    """A text that two normal values share exactly if they are equal. Python's `==` would take true for 1."""
    return json.dumps(value, sort_keys=True, ensure_ascii=False)


def shortened(name: str) -> str:
    return name if len(name) <= MAX_SHOWN else f"{name[:MAX_SHOWN]}..."


def _decode(text: str, start: int) -> tuple[JsonObject, int]:
    """The object that begins here, and where it ends."""
    try:
        value, end = _DECODER.raw_decode(text, start)
    except json.JSONDecodeError as error:
        raise NoObject(f"the JSON is not valid: {error.msg.removesuffix(' at')}") from None
    except RecursionError:
        raise NoObject(_TOO_DEEP) from None
    return _normal(value, depth=0), end


def _normal(value: Any, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise NoObject(_TOO_DEEP)
    if isinstance(value, dict):
        return {key: _normal(item, depth + 1) for key, item in value.items()}
    if isinstance(value, list):
        return [_normal(item, depth + 1) for item in value]
    if isinstance(value, str):
        return _composed(value).strip()
    return value


def _composed(text: str) -> str:
    """With one spelling for each accented letter."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise NoObject("the JSON holds half of a Unicode surrogate pair") from None
    return unicodedata.normalize("NFC", text)


def _without_repeats(pairs: list[tuple[str, Any]]) -> JsonObject:
    """Parsers disagree about which value a repeated key has."""
    members: JsonObject = {}
    for written, value in pairs:
        key = _composed(written)
        if key in members:
            raise NoObject(f"the key {spelling(shortened(key))} stands twice in one object")
        members[key] = value
    return members


def _number(text: str) -> int | float:
    """A whole number is exact however it is written, so 1.0 is 1, and long ids keep their last digits."""
    rounded = float(text)
    if rounded == 0:
        mantissa, _, _ = text.lower().partition("e")
        if not mantissa.strip("-0."):
            return 0
    if rounded == 0 or not math.isfinite(rounded):
        raise NoObject("a number in the JSON is out of range")
    exact = Decimal(text)
    if exact == exact.to_integral_value():
        return int(exact)
    return rounded


def _refuse_constant(name: str) -> NoReturn:
    raise NoObject(f"{name} is not JSON; write null for a value that is not known")


_DECODER = json.JSONDecoder(
    object_pairs_hook=_without_repeats, parse_int=_number, parse_float=_number, parse_constant=_refuse_constant
)
