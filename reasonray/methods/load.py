"""From a job's `method` to a `Method`: building it, holding it to the contract, and taking its defaults."""

import difflib
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from reasonray.config import plugins
from reasonray.config.schema import Plugin
from reasonray.core.errors import UserError
from reasonray.methods.base import Method, Procedure, Round
from reasonray.methods.rest import attempt

NEAR_MISS = 0.88  # of similarity: one slip in a name of nine letters, and not `max_rounds` for `min_rounds`


@dataclass(frozen=True)
class _Kind:
    """What a hook's value must be."""

    description: str
    fits: Callable[[Any], bool]


def _is_roles(value: Any) -> bool:
    is_collection = isinstance(value, Collection) and not isinstance(value, str | Mapping)
    return is_collection and all(isinstance(role, str) for role in value)


def _is_procedures(value: Any) -> bool:
    return isinstance(value, Mapping) and all(isinstance(procedure, Procedure) for procedure in value.values())


_ROLES = _Kind('a tuple of names, such as ("generator",)', _is_roles)
_FUNCTION = _Kind("a function", callable)
_NUMBER = _Kind("a whole number", lambda value: isinstance(value, int))
_FLAG = _Kind("True or False", lambda value: isinstance(value, int))
HOOKS = {
    "roles": _ROLES,
    "trains": _ROLES,
    "warm_roles": _ROLES,
    "eval_roles": _ROLES,
    "eval_procedures": _Kind("a mapping of names to `Procedure`s", _is_procedures),
    "default_patience": _NUMBER,
    "min_rounds": _NUMBER,
    "wanted_steps": _NUMBER,
    "needs_guidance": _FLAG,
    "runs_programs": _FLAG,
    "scores_teacher": _FLAG,
    "round": _FUNCTION,
    "eval_program": _FUNCTION,
    "ppo_round": _FUNCTION,
    "configure": _FUNCTION,
}


def build_method(plugin: Plugin) -> Method:
    built = plugins.build("method", plugin)
    _refuse_near_misses(plugin.name, built)
    for hook, kind in HOOKS.items():
        value = getattr(built, hook, None)
        if value is not None and not kind.fits(value):
            raise UserError(f"method: `{hook}` of {plugin.name} should be {kind.description}, not {value!r}")
    if not hasattr(built, "round"):
        raise plugins.lacking("method", plugin, "round", built)
    return built if isinstance(built, Method) else _PlainMethod(built)


class _PlainMethod(Method):
    """Gives the defaults of `Method` to an object whose class does not inherit them."""

    # A function, so that the object itself need not travel to the workers.
    eval_program = staticmethod(attempt)

    def __init__(self, plain: Any) -> None:
        self._plain = plain

    def __getattribute__(self, name: str) -> Any:
        value = getattr(self._plain, name, None) if name in HOOKS else None
        return super().__getattribute__(name) if value is None else value

    async def round(self, r: Round) -> None:
        await self._plain.round(r)


def _refuse_near_misses(name: str, method: Any) -> None:
    """A misspelt hook would be ignored. A helper may be named like one, so long as it holds another kind of value."""
    members = [member for member in dir(method) if not member.startswith("_") and member not in HOOKS]
    for hook, kind in HOOKS.items():
        if _defines(method, hook):
            continue
        for member in members:
            if _is_near(member, hook) and _could_be(kind, getattr(method, member, None)):
                raise UserError(
                    f"method: {name} has `{member}`, which nothing calls or reads; did you mean `{hook}`? "
                    "If it is for the method's own use, begin its name with an underscore"
                )


def _could_be(kind: _Kind, value: Any) -> bool:
    """An empty collection says nothing of what it is for."""
    is_empty = isinstance(value, Collection) and len(value) == 0
    return kind.fits(value) and not is_empty


def _defines(method: Any, hook: str) -> bool:
    inherited = inspect.getattr_static(Method, hook)
    return inspect.getattr_static(method, hook, inherited) is not inherited


def _is_near(member: str, hook: str) -> bool:
    typed = member.replace("_", "").lower()
    meant = hook.replace("_", "")
    letters_swapped = sorted(typed) == sorted(meant)
    return letters_swapped or difflib.SequenceMatcher(None, typed, meant).ratio() >= NEAR_MISS
