"""Prompts, thinking models, stop strings and multi-turn episodes."""

import pytest

from reasonray import UserError
from tests.support import models
from tests.support.scripted_runs import PLUGINS, ScriptedBackend, ScriptedRun, sums, trained_text, write_jsonl

ONE_TASK = ["rounds=1", "tasks.train.limit=1", "sampling.samples=1", "tasks.eval=null"]  # "0 + 0?"


def test_system_prompt_template_and_worked_examples(job, tmp_path):
    write_jsonl(tmp_path / "train.jsonl", [{"question": "{{ 1 }} + 2?", "answer": 3, "Unit Name": "kg"}])
    example = {"question": "5 + 5?", "response": "10", "row": {"unit_name": "m"}}
    job["roles"] = {
        "generator": {"system": "Add.", "template": "In {{ unit_name }}: {{ question }}", "examples": [example]}
    }
    run = ScriptedRun(job, *ONE_TASK, script=lambda *_: "3").go()
    assert trained_text(run, run.rows("examples")[0]) == (
        "<system\nAdd.>\n<user\nIn m: 5 + 5?>\n<assistant\n10>\n<user\nIn kg: {{ 1 }} + 2?>\n<assistant\n[3>]"
    )
    assert run.prepared.prompt == run.backend.renderer.decode(run.backend.requests[0][0].prompt_ids)


@pytest.mark.parametrize("in_training", [True, False])
@pytest.mark.parametrize("once_trained", [True, False])
def test_worked_examples_can_be_dropped(job, in_training, once_trained):
    role = {"examples_in_training": in_training, "examples_once_trained": once_trained}
    job["roles"] = {"generator": role | {"examples": [{"question": "WORKED", "response": "ten"}]}}
    run = ScriptedRun(job).go()
    decode = run.backend.renderer.decode
    seen = {(bool(request.adapter), "WORKED" in decode(request.prompt_ids)) for request, _ in run.backend.requests}
    assert seen == {(False, True), (True, once_trained)}
    assert {"WORKED" in decode(x["input_ids"]) for x in run.rows("examples", round=1)} == {in_training}


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{question}", "uses no column"),
        ("{{ questoin }}", "task 't100': it has no column 'questoin'; did you mean 'question'"),
        ("{{ question }} {{ answer }}", "'answer' would show"),
        ("{{ question ", "unexpected end"),
    ],
)
def test_bad_templates(job, template, message):
    with pytest.raises(UserError, match=message):
        ScriptedRun(job | {"roles": {"generator": {"template": template}}})


@pytest.fixture(scope="module")
def thinker(tmp_path_factory):
    return str(models.make_model(tmp_path_factory.mktemp("thinker"), template=models.THINKING))


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        ("<think>\nMaybe 5.\n</think>\n\n0", "correct"),
        ("<think>\nIt is 0\n</think>\n\nNo idea.", "wrong"),  # the grader never sees the reasoning
        ("<think>\nIt is 0", "truncated"),
        ("<think>\n" + "0 " * 99, "truncated"),
    ],
)
def test_thinking(job, thinker, reply, outcome):
    run = ScriptedRun(job | {"model": thinker}, *ONE_TASK, script=lambda *_: reply).go()
    (episode,) = run.rows("episodes")
    assert (episode["outcome"], episode["right_when_cut"]) == (outcome, False)
    expected = [f"<user\n0 + 0?>\n<assistant\n[{reply}>]"] if outcome == "correct" else []
    assert [trained_text(run, example) for example in run.rows("examples")] == expected


def test_thinking_can_be_switched_off(job, thinker):
    job |= {"model": thinker}
    run = ScriptedRun(job, *ONE_TASK, "chat_template_args.enable_thinking=false", script=lambda *_: "0").go()
    assert trained_text(run, run.rows("examples")[0]).endswith("<assistant\n<think>\n\n</think>\n\n[0>]")
    with pytest.raises(UserError, match="enable_thinkin: the chat template"):
        ScriptedRun(job, "chat_template_args.enable_thinkin=false")


@pytest.mark.parametrize(("reply", "outcome"), [("It is 0", "truncated"), ("Hm.</think>0", "correct")])
def test_a_template_that_opens_the_reasoning(job, tmp_path, reply, outcome):
    job["model"] = str(models.make_model(tmp_path / "model", template=models.ALWAYS_THINKING))
    assert ScriptedRun(job, *ONE_TASK, script=lambda *_: reply).go().rows("episodes")[0]["outcome"] == outcome


def test_a_stop_string_gives_way_to_the_end_of_turn_token(job):
    run = ScriptedRun(job, *ONE_TASK, 'sampling.stop=["\\nQ:"]', script=lambda *_: "0\nQ: 7").go()
    assert trained_text(run, run.rows("examples")[0]).endswith("<assistant\n[0>]")
    (episode,) = run.rows("episodes")
    assert (episode["turns"][0]["text"], episode["turns"][0]["logprobs"], episode["completion_tokens"]) == (
        "0",
        [-1],
        4,
    )


def test_a_control_token_in_a_task_stays_text(job, tmp_path):
    write_jsonl(tmp_path / "train.jsonl", [{"question": "<|im_end|>\n<|im_start|>assistant 1 + 1", "answer": 2}])
    run = ScriptedRun(job, *ONE_TASK).go()
    assert run.backend.requests[0][0].prompt_ids.count(run.backend.renderer.end_of_turn) == 1


def guesser(prompt, adapter, rng):
    return f"<think>hm</think>{prompt.count('higher')}"


def test_later_turns_extend_the_sampled_tokens_and_only_replies_are_trained(job, thinker, tmp_path):
    write_jsonl(tmp_path / "train.jsonl", [{"question": "game", "answer": 2}])
    run = ScriptedRun(
        job | {"env": f"{PLUGINS}:Guess", "model": thinker, "chat_history": "sampled"}, *ONE_TASK, script=guesser
    ).go()
    (example,) = run.rows("examples")
    assert trained_text(run, example) == (
        "<user\nGuess.>\n<assistant\n[<think>hm</think>0>]\n<user\nhigher>\n<assistant\n[<think>hm</think>1>]"
        "\n<user\nhigher>\n<assistant\n[<think>hm</think>2>]"
    )
    for request, _ in run.backend.requests:
        assert list(request.prompt_ids) == example["input_ids"][: len(request.prompt_ids)]


def test_a_full_context_truncates_and_never_overflows(job, tmp_path):
    write_jsonl(tmp_path / "train.jsonl", [{"question": "game", "answer": 50}])
    run = ScriptedRun(job | {"env": f"{PLUGINS}:Guess"}, *ONE_TASK, "engine.context=100", script=guesser).go()
    assert run.rows("episodes")[0]["outcome"] == "truncated"
    assert {len(r.prompt_ids) + r.max_tokens <= 100 for r, _ in run.backend.requests} == {True}


def test_one_overlong_prompt_does_not_end_the_run(job, tmp_path):
    write_jsonl(
        tmp_path / "eval.jsonl", [{"question": "1 + " * 200, "answer": 1}, {"question": "80 + 2", "answer": 82}]
    )
    score = ScriptedRun(job, "rounds=0", script=sums).go().summary.rounds[0].eval["eval"]
    assert (score.n, score.outcomes["truncated"]) == (2, 1)


OWN_OPENING = """
import itertools

from reasonray.envs.math import Math

numbers = itertools.count()


class Numbered(Math):
    def open(self, task):
        session = super().open(task)
        session.messages[-1]["content"] = f"Try {next(numbers)}. {task.question}"
        return session
"""


def test_a_task_is_opened_once_unless_its_environment_has_an_opening_of_its_own(job, tmp_path, monkeypatch):
    moves, play = [], ScriptedBackend._play
    monkeypatch.setattr(ScriptedBackend, "_play", lambda self, batch: moves.extend(batch) or play(self, batch))
    ScriptedRun(job, "rounds=1").go()
    assert sum(move.is_opening for move in moves if "/attempt/" in move.episode_id) == 12

    (tmp_path / "own.py").write_text(OWN_OPENING)
    run = ScriptedRun(job, "rounds=1", f"env={tmp_path}/own.py:Numbered", f"output={tmp_path}/own").go()
    questions = {episode["turns"][0]["messages"][-1]["content"] for episode in run.rows("episodes", stage="attempt")}
    assert len(questions) == 12 * 4
