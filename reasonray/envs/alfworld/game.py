"""ALFWorld's engine, with any number of games on one copy of its planner library.

Each `PddlEnv()` maps a 32 MB copy of that library for good. The library holds one game's state, so the games
here share a copy, and each puts its own state back when its turn comes. None of this is thread-safe.
"""

import copy
import functools
import sys
from typing import Any


class Game:
    """One game in progress, made from the contents of its file."""

    _loaded: object = None  # the `_operators` of the game whose state the library holds

    def __init__(self, data: dict[str, Any]) -> None:
        blank_env, demangler = engine()
        Game._loaded = None
        self._env = copy.copy(blank_env)
        demangler(self._env).load(data)  # turns raw ids into names such as `apple 1`
        self.opening: str = self._env.reset().feedback
        self._operators: list[int] = []
        Game._loaded = self._operators

    @property
    def commands(self) -> list[str]:
        """The commands that are possible at this point."""
        return self._env.state["admissible_commands"]

    @property
    def won(self) -> bool:
        return bool(self._env.state["won"])

    def play(self, command: str) -> str:
        """The game's answer to one of its `commands`."""
        if Game._loaded is not self._operators:  # another game has used the library since
            library = self._env.downward_lib
            library.load_sas(self._env._pddl_state.sas.encode())
            for operator in self._operators:
                library.apply_operator(operator, None)
            Game._loaded = self._operators
        state, _, _ = self._env.step(command)
        self._operators.append(state["_last_action"].id)
        return state.feedback


@functools.cache
def engine() -> tuple[Any, Any]:
    """An engine with no game in it, and ALFWorld's wrapper for names."""
    from alfworld.agents.environment.alfred_tw_env import AlfredDemangler
    from textworld.envs import PddlEnv

    _cache_translation()
    _cache_parsing()
    return PddlEnv(), AlfredDemangler


def _cache_translation() -> None:
    """TextWorld translates a game on `load` and again on `reset`, each time once more for a planner that never runs."""
    import fast_downward

    pddl2sas = fast_downward.pddl2sas

    @functools.lru_cache(maxsize=4)
    def translate(domain: str, problem: str) -> Any:
        arguments = sys.argv  # which `pddl2sas` overwrites
        try:
            return pddl2sas(domain, problem)
        finally:
            sys.argv = arguments

    fast_downward.pddl2sas = lambda domain, problem, **_: translate(domain, problem)


def _cache_parsing() -> None:
    """At each step, TextWorld parses the same few templates again for every possible command."""
    from textworld.envs.pddl import textgen
    from textworld.logic import Rule

    parse = functools.lru_cache(maxsize=1024)(textgen._parse_and_convert)
    textgen._parse_and_convert = lambda *text, **options: copy.deepcopy(parse(*text, **options))
    Rule.parse_conjunctive_query = functools.cache(Rule.parse_conjunctive_query)
