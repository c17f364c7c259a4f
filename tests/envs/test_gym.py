"""The `reasoning-gym` environment, with the real library in the real sandbox."""

import json

import pytest

from reasonray import UserError
from reasonray.config.schema import Source
from reasonray.envs.gym import Gym
from reasonray.envs.runtime.read import read_for
from tests.support.scripted_runs import write_jsonl

KINDS = {"chain_sum": {"min_digits": 4}, "spiral_matrix": None, "rearc": None, "game_of_life_halting": None}


@pytest.fixture(scope="module")
def env():
    env = Gym(KINDS)
    env.start()
    return env


@pytest.fixture(scope="module")
def tasks(env):
    return read_for(env, Source(path="generated", limit=7))


def test_kinds_take_turns_and_splits_share_no_task(env, tasks):
    assert [task.row["kind"] for task in tasks] == [*KINDS, *KINDS][:7]
    assert tasks[0].row["metadata"]["num_digits"] == 4
    held_out = read_for(env, Source(path="generated", limit=7), "test")
    assert not {task.question for task in tasks} & {task.question for task in held_out}


def test_only_the_whole_answer_is_right(env, tasks):
    for task in tasks[: len(KINDS)]:
        replies = [f"<answer>0</answer> or rather {task.solution}", task.answer, "<answer>no idea</answer>", "No idea."]
        assert [env.grade(task, reply).outcome for reply in replies] == ["correct", "correct", "wrong", "unparsed"]
    assert env.grade(tasks[1], f"<answer>{tasks[1].answer} 1</answer>").reward == 0  # the library gives a share


def test_a_reply_that_is_evaluated_stays_in_the_sandbox(env, tasks, tmp_path):
    spiral = tasks[1]
    marker = tmp_path / "written"
    for code in (f"open({str(marker)!r}, 'w')", "print('true', end='') or __import__('sys').exit(1)"):
        assert env.grade(spiral, f"<answer>{code}</answer>").outcome == "wrong"
    assert not marker.exists()


def test_stored_rows_are_graded_and_mistakes_are_named(env, tasks, tmp_path):
    row = {"question": tasks[0].question, "answer": tasks[0].answer, "metadata": json.dumps(tasks[0].row["metadata"])}
    (stored,) = read_for(Gym(), Source(path=str(write_jsonl(tmp_path / "rows.jsonl", [row]))))
    assert env.grade(stored, tasks[0].solution).outcome == "correct"
    with pytest.raises(UserError, match="has `metadata`"):
        read_for(Gym(), Source(path=str(write_jsonl(tmp_path / "bare.jsonl", [row | {"metadata": None}]))))
    with pytest.raises(UserError, match="did you mean 'max_terms'"):
        read_for(Gym({"chain_sum": {"max_term": 3}}), Source(path="generated"))


def test_an_answer_is_evaluated_as_data_and_never_as_a_program(env):
    """On the sandbox of `env`, which has the library loaded already."""
    evaluating = Gym(["spiral_matrix", "countdown", "intermediate_integration", "bitwise_arithmetic"])
    evaluating._sandbox = env._sandbox
    own_verdict = "__import__('os').write(1, b'true') and __import__('os')._exit(0)"
    for task in read_for(evaluating, Source(path="generated", limit=4)):
        answers = [task.answer, own_verdict, "__import__('os')._exit(3)"]
        outcomes = [evaluating.grade(task, f"<answer>{answer}</answer>").outcome for answer in answers]
        assert outcomes == ["correct", "wrong", "wrong"], task.row["kind"]
