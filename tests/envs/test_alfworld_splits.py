"""Reading ALFWorld's folders, which needs no engine."""

import importlib.util
import json

import pytest

from reasonray import UserError
from reasonray.config.schema import Source
from reasonray.envs.alfworld import Alfworld
from reasonray.envs.runtime.read import read_for


@pytest.fixture
def env(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(importlib.util, "find_spec", lambda name: True)
        return Alfworld()


@pytest.fixture
def games(tmp_path):
    for place, room in [("valid_train/a", 1), ("valid_unseen/b", 2), ("valid_unseen/copy", 1)]:
        trial = tmp_path / place / "trial"
        trial.mkdir(parents=True)
        game = {"grammar": "Your task is to: wash a cup.", "pddl_problem": f"(room{room}) (:goal (isclean cup))"}
        (trial / "game.tw-pddl").write_text(json.dumps(game))
    return tmp_path


@pytest.mark.parametrize(("purpose", "missing"), [("train", "train"), ("validation", "valid_seen")])
def test_a_missing_split_is_refused(env, games, purpose, missing):
    with pytest.raises(UserError, match=f"no split '{missing}'; set `split` to one of valid_train, valid_unseen"):
        read_for(env, Source(path=str(games)), purpose)


def test_a_split_is_chosen_by_purpose_by_name_or_by_path(env, games):
    assert len(read_for(env, Source(path=str(games)), "test")) == 2
    by_name = read_for(env, Source(path=str(games), split="valid_train"))
    assert len(by_name) == 1 and by_name == read_for(env, Source(path=str(games / "valid_train")))


def test_a_copy_of_a_game_is_the_same_task_and_another_game_with_its_goal_is_not(env, games):
    (original,) = read_for(env, Source(path=str(games), split="valid_train"))
    others = read_for(env, Source(path=str(games)), "test")
    assert [task.id for task in others if env.identity(task) == env.identity(original)] == ["valid_unseen/copy/trial"]
