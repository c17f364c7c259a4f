import gc
import json
import shutil
import sys
from collections import Counter
from pathlib import Path

import psutil
import pytest

from reasonray.config.schema import Source
from reasonray.core.errors import UserError
from reasonray.core.records import Task
from reasonray.envs import alfworld
from reasonray.envs.alfworld import Alfworld
from reasonray.envs.runtime.read import read_for
from tests.support.command import reasonray
from tests.support.scripted_runs import write_jsonl

pytestmark = pytest.mark.alfworld


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("ALFWORLD_DATA", str(tmp_path / "cache"))  # importing alfworld creates this folder


@pytest.fixture
def games(data):
    """A quick game of each type, with the commands that win it."""
    folder = data / "alfworld"
    known = {folder / game: steps for game, steps in json.loads((folder / "walkthroughs.json").read_text()).items()}
    by_cost = sorted(known, key=lambda path: -path.stat().st_size - 1000 * len(known[path]))
    return {path.parts[-3].split("-")[0]: (str(path), known[path]) for path in by_cost}


def begin(env, game):
    return env.open(Task("1", "q", row={"game": game}))


def test_a_folder_gives_every_game_with_its_type(data):
    def read(folder="", **source):
        return read_for(Alfworld(), Source(path=str(data / "alfworld" / folder), **source), "test")

    unseen, others = read(), read(split="valid_train")
    assert unseen == read("json_2.1.1/valid_unseen") == read("json_2.1.1", split="valid_unseen")
    assert others == read("json_2.1.1/valid_train")
    assert len({task.question for task in unseen + others}) == 36
    assert all(f"/{task.row['task_type']}-" in task.id for task in unseen + others)
    assert sorted(Counter(task.row["task_type"] for task in unseen).values()) == [3] * 6
    with pytest.raises(UserError, match="no split 'valid_unsen'; did you mean 'valid_unseen'"):
        read(split="valid_unsen")


def test_a_folder_at_a_uri_and_its_unsolvable_games(games, tmp_path):
    content = json.loads(Path(games["look_at_obj_in_light"][0]).read_text())
    for name, solvable in [("good", True), ("bad", False)]:
        (trial := tmp_path / "games/train" / name / "trial").mkdir(parents=True)
        (trial / "game.tw-pddl").write_text(json.dumps(content | {"solvable": solvable}))
    (task,) = read_for(env := Alfworld(), Source(path=(tmp_path / "games").as_uri()))
    assert task.id == "train/good/trial" and task.row["game"].startswith("file://")
    assert env.open(task).messages[-1]["content"].startswith("You are in the middle of a room.")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"question": "q"}, "no `game`"),
        ({"game": "absent"}, "absent does not exist"),
        ({"game": "a.jsonl"}, "is not an"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    with pytest.raises(UserError, match=f"line 1: .*{message}"):
        read_for(Alfworld(), Source(path=str(write_jsonl(tmp_path / "a.jsonl", [row]))))


def test_each_type_of_task_is_won_through_grade(games, tmp_path):
    rows = [{"game": game, "actions": steps} for game, steps in games.values()]
    game, steps = games["pick_and_place_simple"]
    shutil.copy(game, tmp_path / "beside.tw-pddl")
    old_style = [step.replace("move", "put").replace(" to ", " in/on ") if "move " in step else step for step in steps]
    react = ["think: Where is it?", *(f"Thought: Next.\nAction: {step.capitalize()}." for step in old_style)]
    rows += [{"game": "beside.tw-pddl", "actions": react}, {"game": game, "actions": steps[:-1]}]
    file = write_jsonl(tmp_path / "a.jsonl", rows)
    result = reasonray("grade", "--env", "alfworld", "--workers", 2, "--timeout", 120, file)
    outcomes = [json.loads(line)["outcome"] for line in result.stdout.splitlines()]
    assert outcomes == ["correct"] * 7 + ["truncated"], result.stdout + result.stderr


def test_the_step_limit_and_commands_that_do_nothing(games):
    arguments = list(sys.argv)
    session = begin(Alfworld(max_steps=4), games["look_at_obj_in_light"][0])
    assert "Your task is to: " in session.messages[-1]["content"] and sys.argv == arguments
    assert [session.step(action) for action in ("Thought: Hm.", "fly", "> inventory")] == [
        "Observation: OK.",
        "Observation: Nothing happens.",
        "Observation: You are not carrying anything.",
    ]
    verdict = session.step("look")
    assert (verdict.reward, verdict.outcome) == (0, "truncated") and verdict.feedback.endswith("not possible: 1.")


def test_episodes_in_turn_or_dropped_midway_see_what_they_would_alone(games, monkeypatch):
    (one, steps), (two, others) = games["pick_and_place_simple"], games["look_at_obj_in_light"]
    env = Alfworld()
    alone = list(map(begin(env, one).step, steps))
    first, second, other, seen = begin(env, one), begin(env, one), begin(env, two), []
    for number, step in enumerate(steps):
        if number == len(steps) - 1:
            monkeypatch.setattr(alfworld, "MAX_GAMES", 2)
            begin(env, two)  # which pushes the first out
        seen.append((first.step(step), second.step(step)))
        other.step(others[number % (len(others) - 1)])
    assert seen == list(zip(alone, alone, strict=True)) and alone[-1].outcome == "correct"


def test_only_the_latest_unfinished_episodes_hold_a_game(games, monkeypatch):
    monkeypatch.setattr(alfworld, "MAX_GAMES", 2)
    env = Alfworld()
    sessions = [begin(env, games["look_at_obj_in_light"][0]) for _ in range(3)]
    assert list(env._games) == sessions[1:]
    del sessions[1]
    gc.collect()
    assert list(env._games) == sessions[1:]
    assert sum("libdownward" in region.path for region in psutil.Process().memory_maps()) == 1
