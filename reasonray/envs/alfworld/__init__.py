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
from reasonray.core.errors import suggest
from reasonray.core.records import Outcome, Task, Verdict, digest
from reasonray.envs import local_folder
from reasonray.envs.alfworld.game import Game, engine
from reasonray.envs.base import Extended, Session
from reasonray.envs.common import react
from reasonray.store.files import Store

GAME_FILE = "game.tw-pddl"
MAX_GAMES = 400  # held in one process, at a few MB each; an episode whose game was dropped replays it
SPLITS = {"train": "train", "validation": "valid_seen", "test": "valid_unseen"}
# Each type by a mark in the game's own goal, so that a file needs nothing beside it.
TASK_TYPES = {
    "istoggled": "look_at_obj_in_light",
    "isclean": "pick_clean_then_place_in_recep",
    "ishot": "pick_heat_then_place_in_recep",
    "iscool": "pick_cool_then_place_in_recep",
    "?o2": "pick_two_obj_and_place",
    "": "pick_and_place_simple",
}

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
    breakdown = "task_type"
    file_column = "game"
    step_seconds = 60.0  # loading a large game takes seconds of CPU

    def __init__(self, max_steps: PositiveInt = 50) -> None:
        if not importlib.util.find_spec("alfworld"):
            raise ValueError("its engine is not installed: pip install 'reasonray[alfworld]'")
        self._max_steps = max_steps
        self._games: WeakKeyDictionary[_Play, Game] = WeakKeyDictionary()  # the longest idle first

    def rows(self, source: Source, split: str) -> Iterator[dict[str, Any]] | None:
        remote = "://" in source.path and not DATA_FILE.fullmatch(source.path.partition("?")[0])
        return _folder_rows(source, split) if remote or Path(source.path).is_dir() else None

    def read_row(self, row: dict[str, Any]) -> dict[str, Any]:
        if not (game := str(row.get("game") or "").strip()):
            raise ValueError(f"no `game`, the path of a {GAME_FILE} file")
        game = self._locate(game)
        # A folder's rows are complete, which spares a request for each remote game.
        described = {} if "://" in game and {"question", "task_type"} <= row.keys() else _describe(game)
        return react.with_turns(row | described | {"game": game})

    def identity(self, task: Task) -> tuple[str, str]:
        """The game, wherever a copy of it lies. A remote game whose row has its own question is known by its URI."""
        mark = re.search(r"\(game (\w+)\)$", task.question)
        return "alfworld", mark[1] if mark else task.row["game"]

    def start(self) -> None:
        engine()

    def open(self, task: Task) -> Session:
        return _Play(self, task.row["game"], self._max_steps)

    def game(self, play: "_Play") -> Game:
        if (game := self._games.pop(play, None)) is None:
            game = Game(json.loads(Store(play.location).read("")))
            for command in play.done:
                game.play(command)
        self._games[play] = game
        if len(self._games) > MAX_GAMES:  # nobody says when an episode is abandoned
            del self._games[next(iter(self._games))]
        return game

    def _locate(self, game: str) -> str:
        """A relative path starts at the task file, or else at the current folder."""
        if "://" in game:
            return game
        game = game.replace("\\", "/")
        if "://" in self.origin and not game.startswith(("/", "~")):
            file, mark, query = self.origin.partition("?")
            return posixpath.join(posixpath.dirname(file), game) + mark + query
        options = [folder / Path(game).expanduser() for folder in (Path(self.origin).parent, Path.cwd())]
        path = next((path for path in options if path.exists()), options[0]).resolve()
        return str(path / GAME_FILE if path.is_dir() else path)


class _Play(react.ReactSession):
    def __init__(self, env: Alfworld, location: str, max_steps: int) -> None:
        self._env, self.location = env, location
        self.done: list[str] = []  # the commands that the game took
        self._refused = 0
        super().__init__(SYSTEM, re.sub(r"^-=.*=-\s*", "", env.game(self).opening), max_steps)

    def act(self, action: str) -> str | Verdict:
        if not action:
            return "OK."
        game = self._env.game(self)
        if (command := next((c for c in _spellings(action) if c in game.commands), None)) is None:
            self._refused += 1
            return "Nothing happens."
        observation = game.play(command)
        self.done.append(command)
        if game.won:
            return Verdict(1.0, Outcome.CORRECT, f"The task was done in {self._tally()}")
        return observation.strip()

    def out_of_steps(self) -> str:
        return f"The task was not done in {self._tally()}"

    def _tally(self) -> str:
        return f"{self.steps} steps. Commands that were not possible: {self._refused}."


def _spellings(action: str) -> list[str]:
    """Games made before December 2024, and many prompts, say `put X in/on Y` where newer ones say `move X to Y`."""
    command = " ".join(action.partition("\n")[0].lower().split()).rstrip(".")
    if placed := re.fullmatch(r"(?:put|move) (\w+ \d+) (?:in/on|in|on|to) (\w+ \d+)", command):
        return [placed.expand(r"move \1 to \2"), placed.expand(r"put \1 in/on \2")]
    return [command]


def _folder_rows(source: Source, split: str) -> Iterator[dict[str, Any]]:
    root = local_folder(source.path)
    games = [path.relative_to(root) for path in root.rglob(GAME_FILE)]
    if not games:
        raise ValueError(f"holds no {GAME_FILE} files; `alfworld-download` fetches them")
    # Shuffled, so that a `limit` takes every type of task.
    for game in sorted(_in_split(root, games, source, split), key=lambda game: digest((root / game).parts[-3:])):
        row = _describe(str(root / game))
        if row["solvable"] and not re.search("movable|Sliced", str(game)):  # as ALFWorld's own loader
            name = "/".join((root / game).parts[-4:-1])
            yield row | {"id": name, "game": Store(source.path).location(str(game))}


def _in_split(root: Path, games: list[Path], source: Source, split: str) -> list[Path]:
    splits = {game: (root / game).parts[-4:][0] for game in games}  # SPLIT/TASK/TRIAL/game.tw-pddl
    chosen = [game for game in games if splits[game] in (split, SPLITS.get(split))]
    if chosen:
        return chosen
    holds_splits = any(len(game.parts) >= 4 for game in games)
    if not holds_splits and not source.split:  # the path itself names one split, or a part of one
        return games
    known = sorted(set(splits.values()))
    if source.split:
        raise ValueError(f"no split '{split}'; {suggest(split, known)}")
    raise ValueError(f"no split '{SPLITS.get(split, split)}'; set `split` to one of {', '.join(known)}")


def _describe(location: str) -> dict[str, Any]:
    try:
        data = json.loads(Store(location).read(""))
        goal, problem = re.findall(r'Your task is to: ([^"]*)', data["grammar"])[0], data["pddl_problem"]
        wanted = problem.lower().split("(:goal")[1]
    except FileNotFoundError:
        raise ValueError(f"the game {location} does not exist") from None
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ValueError(f"{location} is not an ALFWorld {GAME_FILE} file") from None
    return {
        # Many games share a goal, and tasks with one question would count as one task.
        "question": f"{goal} (game {digest(problem)[:8]})",
        "task_type": next(name for mark, name in TASK_TYPES.items() if mark in wanted),
        "solvable": data.get("solvable", True),
    }
