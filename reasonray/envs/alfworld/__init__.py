"""ALFWorld's household tasks, played in ReAct style."""

import importlib.util
import json
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from pydantic import PositiveInt

from reasonray.config.locations import DATA_FILE
from reasonray.config.schema import Source
from reasonray.core.records import Outcome, Task, Verdict
from reasonray.envs.alfworld.files import GAME_FILE, describe_game, folder_rows
from reasonray.envs.alfworld.game import Game, engine
from reasonray.envs.base import Extended, Session
from reasonray.envs.common import react
from reasonray.store.files import Store

MAX_GAMES = 400  # held in one process, at a few MB each; an episode whose game was dropped replays it
_BANNER = re.compile(r"^-=.*=-\s*")  # "-= Welcome to TextWorld, ALFRED! =-"
_PLACING = re.compile(r"(?:put|move) (?P<thing>\w+ \d+) (?:in/on|in|on|to) (?P<place>\w+ \d+)")

SYSTEM = """You do a household task in a text game. Each turn, write an optional 'Thought:' line, then one 'Action:' \
line with a command:
go to PLACE | open PLACE | close PLACE | take THING from PLACE | move THING to PLACE | use LAMP | look | inventory
clean THING with sinkbasin 1 | heat THING with microwave 1 | cool THING with fridge 1
Name things with their numbers. Go to a place before you act there. You can carry one thing at a time. To look at \
a thing under a lamp, carry it to the lamp and use the lamp.

For example, to put a cool pear on a shelf:
Thought: Fruit is often on a countertop.
Action: go to countertop 1
Observation: You arrive at countertop 1. On the countertop 1, you see a fork 1, and a pear 2.
Action: take pear 2 from countertop 1
Observation: You pick up the pear 2 from the countertop 1.
Thought: The fridge will cool it.
Action: go to fridge 1
Observation: You arrive at fridge 1. The fridge 1 is closed.
Action: cool pear 2 with fridge 1
Observation: You cool the pear 2 using the fridge 1.
Action: go to shelf 1
Observation: You arrive at shelf 1. On the shelf 1, you see nothing.
Action: move pear 2 to shelf 1"""


class Alfworld(Extended):
    stop = react.STOP
    several_turns = True
    breakdown = "task_type"
    file_column = "game"
    step_seconds = 60.0  # loading a large game takes seconds of CPU

    def __init__(self, max_steps: PositiveInt = 50) -> None:
        if not importlib.util.find_spec("alfworld"):
            raise ValueError("its engine is not installed: pip install 'reasonray[alfworld]'")
        self._max_steps = max_steps
        self._games: WeakKeyDictionary[_GameSession, Game] = WeakKeyDictionary()  # the longest idle first

    def rows(self, source: Source, split: str) -> Iterator[dict[str, Any]] | None:
        is_remote_folder = "://" in source.path and not DATA_FILE.fullmatch(source.path.partition("?")[0])
        if is_remote_folder or Path(source.path).is_dir():
            return folder_rows(source, split)
        return None

    def read_row(self, row: dict[str, Any]) -> dict[str, Any]:
        game = str(row.get("game") or "").strip()
        if not game:
            raise ValueError(f"no `game`, the path of a {GAME_FILE} file")
        game = self._locate(game)
        # A folder's rows are complete, which spares a request for each remote game.
        is_complete = "://" in game and {"question", "task_type"} <= row.keys()
        if not is_complete:
            row = row | describe_game(game)
        return react.with_turns(row | {"game": game})

    def identity(self, task: Task) -> tuple[str, str]:
        """The game, wherever a copy of it lies. A remote game whose row has its own question is known by its URI."""
        mark = re.search(r"\(game (\w+)\)$", task.question)
        return "alfworld", mark[1] if mark else task.row["game"]

    def start(self) -> None:
        engine()

    def open(self, task: Task) -> Session:
        return _GameSession(self, task.row["game"], self._max_steps)

    def game(self, session: "_GameSession") -> Game:
        """A session's game. If it is not held, it is loaded, and brought to where the session is."""
        game = self._games.pop(session, None)
        if game is None:
            game = Game(json.loads(Store(session.location).read("")))
            for command in session.commands_played:
                game.play(command)
        self._games[session] = game
        if len(self._games) > MAX_GAMES:  # nobody says when an episode is abandoned
            longest_idle = next(iter(self._games))
            del self._games[longest_idle]
        return game

    def _locate(self, game: str) -> str:
        """A relative path starts at the task file, or else at the current folder."""
        if "://" in game:
            return game
        game = game.replace("\\", "/")
        if "://" in self.origin and not game.startswith(("/", "~")):
            file, mark, query = self.origin.partition("?")
            return posixpath.join(posixpath.dirname(file), game) + mark + query
        candidates = [folder / Path(game).expanduser() for folder in (Path(self.origin).parent, Path.cwd())]
        path = next((path for path in candidates if path.exists()), candidates[0]).resolve()
        return str(path / GAME_FILE if path.is_dir() else path)


class _GameSession(react.ReactSession):
    """One episode. It keeps only the commands, and the environment holds the game, so that memory stays bounded."""

    def __init__(self, env: Alfworld, location: str, max_steps: int) -> None:
        self._env = env
        self.location = location
        self.commands_played: list[str] = []
        self._num_refused = 0
        opening = _BANNER.sub("", env.game(self).opening)
        super().__init__(SYSTEM, opening, max_steps)

    def act(self, action: str) -> str | Verdict:
        if not action:
            return "OK."
        game = self._env.game(self)
        command = next((spelling for spelling in _spellings(action) if spelling in game.commands), None)
        if command is None:
            self._num_refused += 1
            return "Nothing happens."
        observation = game.play(command)
        self.commands_played.append(command)
        if game.won:
            return Verdict(1.0, Outcome.CORRECT, f"The task was done in {self._tally()}")
        return observation.strip()

    def out_of_steps(self) -> str:
        return f"The task was not done in {self._tally()}"

    def _tally(self) -> str:
        return f"{self.steps} steps. Commands that were not possible: {self._num_refused}."


def _spellings(action: str) -> list[str]:
    """The commands that an action may mean.

    Games made before December 2024, and many prompts, say `put X in/on Y` where newer ones say `move X to Y`.
    """
    first_line = action.partition("\n")[0]
    command = " ".join(first_line.lower().split()).rstrip(".")
    if placing := _PLACING.fullmatch(command):
        thing, place = placing.groups()
        return [f"move {thing} to {place}", f"put {thing} in/on {place}"]
    return [command]
