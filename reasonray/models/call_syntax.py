"""The ways in which models spell one tool call. Each is recognised in what a chat template makes of a stand-in."""

import ast
import json
import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from reasonray.models.reply_format import shared_length
from reasonray.models.tool_calls import MALFORMED, Call, Tool, UnreadableCall, json_at, parameters_of

NAME = "reasonray0name0mark"
KEYS = ("reasonray0key1mark", "reasonray0key2mark")
VALUES = ("reasonray0value1mark", "reasonray0value2mark")
NUMBERS = (710001, 710002)
TEXT_CALL = Call(NAME, dict(zip(KEYS, VALUES, strict=True)))
NUMBER_CALL = Call(NAME, dict(zip(KEYS, NUMBERS, strict=True)))

_TOOL_NAME = re.compile(r"\s*([\w.-]+)")
_CALL_ID = re.compile(r"call\d{5}")
_STRING_OR_BRACKET = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[()]""", re.DOTALL)
_JSON_WORDS = {"true": True, "false": False, "null": None}


class Syntax(Protocol):
    def read(self, text: str, position: int, tools: Sequence[Tool]) -> tuple[Call, int]:
        """The call that begins at a position, and where it ends. Raises UnreadableCall."""


@dataclass(frozen=True)
class JsonObject:
    """`{"name": "f", "arguments": {"x": 1}}`, as Qwen3 and, with other keys, Llama write it."""

    name_key: str
    arguments_key: str

    def read(self, text: str, position: int, tools: Sequence[Tool]) -> tuple[Call, int]:
        value, end = json_at(text, position)
        if not isinstance(value, dict):
            raise UnreadableCall(MALFORMED)
        return Call.checked(value.get(self.name_key), value.get(self.arguments_key)), end


@dataclass(frozen=True)
class NameThenJson:
    """`f[ARGS]{"x": 1}`, as Mistral writes it."""

    after_name: str

    def read(self, text: str, position: int, tools: Sequence[Tool]) -> tuple[Call, int]:
        name, position = _name_at(text, position)
        arguments, end = json_at(text, past(self.after_name, text, position))
        return Call.checked(name, arguments), end


@dataclass(frozen=True)
class PythonCall:
    """`f(x=1)`, as OLMo 3 and LFM2 write it. Nothing is run."""

    def read(self, text: str, position: int, tools: Sequence[Tool]) -> tuple[Call, int]:
        name, start = _name_at(text, position)
        end = _closing_bracket(text, start)
        try:
            with warnings.catch_warnings(action="ignore"):  # about unknown escapes
                call = _JsonWords().visit(ast.parse(f"f{text[start:end]}", mode="eval").body)
            if not isinstance(call, ast.Call) or call.args or not all(each.arg for each in call.keywords):
                raise UnreadableCall(MALFORMED)
            return Call.checked(name, {each.arg: ast.literal_eval(each.value) for each in call.keywords}), end
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            raise UnreadableCall(MALFORMED) from None


@dataclass(frozen=True)
class BareKeys:
    """`f{x:<|"|>text<|"|>}`, as Gemma 4 writes it: JSON with bare keys, and a token for the quotation mark."""

    quote: str

    def read(self, text: str, position: int, tools: Sequence[Tool]) -> tuple[Call, int]:
        name, start = _name_at(text, position)
        quote = re.escape(self.quote)
        piece = re.compile(rf"{quote}(?P<text>.*?){quote}|(?<=[{{,])\s*(?P<key>[^\s:,{{}}\[\]<]+)(?=:)|.", re.DOTALL)
        as_json = []
        depth = 0
        for match in piece.finditer(text, start):
            as_json.append(json.dumps(match[match.lastgroup]) if match.lastgroup else match[0])
            depth += {"{": 1, "}": -1}.get(match[0], 0)
            if depth == 0:
                return Call.checked(name, json_at("".join(as_json), 0)[0]), match.end()
        raise UnreadableCall(MALFORMED)


@dataclass(frozen=True)
class Tagged:
    """`f><parameter=x>1</parameter>`, as Qwen3.5 and GLM write it. Text is not quoted, so the schema gives the type."""

    after_name: str
    before_key: str
    before_text: str
    before_other: str  # the same as `before_text`, unless the tag states the type
    after_value: str

    def read(self, text: str, position: int, tools: Sequence[Tool]) -> tuple[Call, int]:
        name, position = _name_at(text, position)
        position = past(self.after_name, text, position)
        before_value = f"(?P<as_text>{_pattern(self.before_text)})|{_pattern(self.before_other)}"
        key = r"(?P<key>[^<>\n]+?)"
        value = f"(?P<value>.*?){re.escape(self.after_value.strip())}"
        argument = re.compile(f"{_pattern(self.before_key)}{key}(?:{before_value}){value}", re.DOTALL)
        declared = (parameters_of(name, tools) or {}).get("properties", {})
        arguments = {}
        while match := argument.match(text, position):
            arguments[match["key"]] = self._value(match, declared.get(match["key"]))
            position = match.end()
        return Call.checked(name, arguments), position

    def _value(self, match: re.Match[str], schema: Any) -> Any:
        text = match["value"]
        if self.before_text.endswith("\n"):
            text = text.removeprefix("\n").removesuffix("\n")
        states_type = self.before_text != self.before_other
        is_text = match["as_text"] is not None if states_type else _takes_text(schema)
        if is_text:
            return text
        for parse in (json.loads, ast.literal_eval):  # some templates print `True` as Python does
            try:
                with warnings.catch_warnings(action="ignore"):
                    return parse(text.strip())
            except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
                continue
        return text


def recognise(with_texts: str, with_numbers: str) -> tuple[Syntax, int] | None:
    """The syntax of `TEXT_CALL` and `NUMBER_CALL` as a template wrote them, and where the call begins in the first."""
    before_name, _, after_name = with_texts.partition(NAME)
    if "{" in before_name and (syntax := _json_object(with_texts, before_name.rindex("{"))):
        return syntax, before_name.rindex("{")

    start = len(before_name)
    before_key, _, after_key = after_name.partition(KEYS[0])
    before_value, _, after_value = after_key.partition(VALUES[0])
    if re.search(r'\{\s*"$', before_key):
        return NameThenJson(before_key.rpartition("{")[0]), start
    if before_key == "(":
        return PythonCall(), start
    if before_key == "{":
        return BareKeys(quote=before_value.removeprefix(":")), start

    to_next_key, _, rest = after_value.partition(KEYS[1])
    shared = to_next_key[: shared_length(to_next_key, rest.partition(VALUES[1])[2])]
    closing = shared[: shared.rfind(">") + 1]
    opening = to_next_key.removeprefix(closing).strip()
    if not (closing and opening and before_key.endswith(opening)):
        return None
    before_other = with_numbers.partition(KEYS[0])[2].partition(str(NUMBERS[0]))[0]
    return Tagged(before_key.removesuffix(opening), opening, before_value, before_other, closing), start


def find(expected: str, text: str, position: int) -> re.Match[str] | None:
    """Where a template's fixed text next stands, whatever its white space."""
    return re.compile(_pattern(expected).removeprefix(r"\s*")).search(text, position)


def past(expected: str, text: str, position: int) -> int:
    """The end of a template's fixed text, which must stand at this position."""
    match = re.compile(_pattern(expected)).match(text, position)
    if match is None:
        raise UnreadableCall(MALFORMED)
    return match.end()


def _pattern(fixed: str) -> str:
    words = [_CALL_ID.sub(r"\\w+", re.escape(word)) for word in fixed.split()]
    return "".join(rf"\s*{word}" for word in words)


def _json_object(text: str, start: int) -> JsonObject | None:
    try:
        members, _ = json_at(text, start)
    except UnreadableCall:
        return None
    name_keys = [key for key, value in members.items() if value == NAME]
    arguments_keys = [key for key, value in members.items() if value == TEXT_CALL.arguments]
    return JsonObject(name_keys[0], arguments_keys[0]) if name_keys and arguments_keys else None


def _name_at(text: str, position: int) -> tuple[str, int]:
    match = _TOOL_NAME.match(text, position)
    if match is None:
        raise UnreadableCall(MALFORMED)
    return match[1], match.end()


def _closing_bracket(text: str, start: int) -> int:
    depth = 0
    for match in _STRING_OR_BRACKET.finditer(text, start):
        depth += {"(": 1, ")": -1}.get(match[0], 0)
        if depth == 0:
            return match.end()
    raise UnreadableCall(MALFORMED)


class _JsonWords(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(_JSON_WORDS[node.id]) if node.id in _JSON_WORDS else node


def _takes_text(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return False
    types = schema.get("type")
    return "string" in (types if isinstance(types, list) else [types]) or any(map(_takes_text, schema.get("anyOf", [])))
