"""ALFWorld's game files as task rows: finding the games of a split, and reading what each one asks for."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reasonray.config.schema import Source
from reasonray.core.errors import suggest
from reasonray.core.records import digest
from reasonray.envs import local_folder
from reasonray.store.files import Store

GAME_FILE = "game.tw-pddl"  # the published layout is SPLIT/TASK/TRIAL/game.tw-pddl
SPLITS = {"train": "train", "validation": "valid_seen", "test": "valid_unseen"}
# Each type by a mark in the game's own goal, so that a file needs nothing beside it. The first that is there counts.
TASK_TYPES = {
    "istoggled": "look_at_obj_in_light",
    "isclean": "pick_clean_then_place_in_recep",
    "ishot": "pick_heat_then_place_in_recep",
    "iscool": "pick_cool_then_place_in_recep",
    "?o2": "pick_two_obj_and_place",
    "": "pick_and_place_simple",
}


def folder_rows(source: Source, split: str) -> Iterator[dict[str, Any]]:
    """A row for each game of a split that ALFWorld's own loader would take."""
    root = local_folder(source.path)
    games = [path.relative_to(root) for path in root.rglob(GAME_FILE)]
    if not games:
        raise ValueError(f"holds no {GAME_FILE} files; `alfworld-download` fetches them")
    games = _in_split(root, games, source, split)
    # Shuffled by TASK/TRIAL/FILE, so that a `limit` takes every type of task.
    for game in sorted(games, key=lambda game: digest((root / game).parts[-3:])):
        path = root / game
        row = describe_game(str(path))
        if row["solvable"] and not re.search("movable|Sliced", str(game)):
            split_task_trial = "/".join(path.parts[-4:-1])
            yield row | {"id": split_task_trial, "game": Store(source.path).location(str(game))}


def _in_split(root: Path, games: list[Path], source: Source, split: str) -> list[Path]:
    """The games of a split, which may go by the job's name for it or by ALFWorld's."""
    split_of = {game: (root / game).parts[-4:][0] for game in games}
    chosen = [game for game in games if split_of[game] in (split, SPLITS.get(split))]
    if chosen:
        return chosen
    holds_splits = any(len(game.parts) >= 4 for game in games)
    if not holds_splits and not source.split:  # the path itself names one split, or a part of one
        return games
    known = sorted(set(split_of.values()))
    if source.split:
        raise ValueError(f"no split '{split}'; {suggest(split, known)}")
    raise ValueError(f"no split '{SPLITS.get(split, split)}'; set `split` to one of {', '.join(known)}")


def describe_game(location: str) -> dict[str, Any]:
    """The columns of a row that are read from its game file."""
    try:
        data = json.loads(Store(location).read(""))
        instruction = re.findall(r'Your task is to: ([^"]*)', data["grammar"])[0]
        problem = data["pddl_problem"]
        goal = problem.lower().split("(:goal")[1]
    except FileNotFoundError:
        raise ValueError(f"the game {location} does not exist") from None
    except (ValueError, LookupError, TypeError, AttributeError):
        raise ValueError(f"{location} is not an ALFWorld {GAME_FILE} file") from None
    return {
        # Many games share an instruction, and tasks with one question would count as one task.
        "question": f"{instruction} (game {digest(problem)[:8]})",
        "task_type": next(name for mark, name in TASK_TYPES.items() if mark in goal),
        "solvable": data.get("solvable", True),
    }
