import re
from collections import Counter

import pytest

from reasonray import Outcome, Task, UserError
from reasonray.envs.math import Math
from reasonray.envs.runtime.program import printed_answer
from reasonray.methods.smart.strategies import built_in
from reasonray.training import plan
from tests.support.scripted_runs import PLUGINS, ScriptedRun, trained_text, write_jsonl

COT, L2M, POT = built_in()
SOLVES = {"a?": {COT: "It is 7"}, "b?": {POT: "```python\nprint(3 + 4)\n```"}, "c?": {}, "d?": {L2M: "Just 7"}}


@pytest.fixture
def job(job, roomy, tmp_path):
    rows = [{"id": question[0], "question": question, "answer": 7} for question in SOLVES]
    tasks = {"train": str(write_jsonl(tmp_path / "train.jsonl", rows))}
    return job | {"model": roomy, "method": "smart", "tasks": tasks, "sampling": {"samples": 1, "max_tokens": 60}}


def script(prompt, adapter, rng):
    """Always wants chain of thought, and then least to most."""
    if prompt.endswith("Strategy: "):
        return "clp"
    question, named = re.findall(r"user\n(\w\?)", prompt)[-1], prompt.rpartition("Strategy: ")[2].strip()
    return SOLVES[question].get(named, "1")


def test_the_examples_of_the_first_and_of_a_later_round(job):
    run = ScriptedRun(job, script=script).go()
    expected = [f"<user\n{q}>\n<assistant\n[Strategy: {s}\n{SOLVES[q][s]}>]" for q, s in (("a?", COT), ("b?", POT))]
    for number in (1, 2):
        assert [trained_text(run, example) for example in run.rows("examples", round=number)] == expected
    assert len({example["example_id"] for example in run.rows("examples")}) == 2
    assert "not following their strategy: 1" in run.shown  # "d?" asks no sub-question

    for episode in run.rows("episodes", round=1):
        prompt = run.backend.renderer.decode(episode["turns"][0]["prompt_ids"])
        assert re.findall("Strategy: (.*)", prompt) == [episode["label"]] * 4
    later = run.rows("episodes", round=2)
    assert not any("ferry" in run.backend.renderer.decode(e["turns"][0]["prompt_ids"]) for e in later)
    (first,) = run.rows("episodes", round=2, stage="attempt", task_id="b")
    (example,) = run.rows("examples", round=2, task_id="b")
    assert example["input_ids"][: example["prefix_length"]] == first["turns"][0]["prompt_ids"]


def test_samples_that_do_not_go_round_evenly_favour_no_strategy(job, tmp_path):
    write_jsonl(tmp_path / "train.jsonl", [{"id": n, "question": f"c? {n}", "answer": 7} for n in range(45)])
    run = ScriptedRun(job, "rounds=1", "sampling.samples=4", script=script).go()
    tries = Counter(episode["label"] for episode in run.rows("episodes", stage="attempt"))
    assert all(45 + 7 <= tries[name] <= 45 + 23 for name in (COT, L2M, POT))


def test_a_small_set_is_trained_on_for_longer_the_more_strategies_it_teaches(job, tmp_path):
    def epochs(*strategies):
        output = f"output={tmp_path / str(len(strategies))}"
        run = ScriptedRun(job, "rounds=1", f"method.strategies=[{', '.join(strategies)}]", output, script=script).go()
        (request,) = run.backend.orders
        return plan.default_epochs(96, 4, request.wanted_steps)

    assert (epochs(COT), epochs(COT, L2M, POT)) == (1, 3)


def test_a_retry_takes_a_strategy_not_yet_tried_and_points_to_the_try_before(job):
    run = ScriptedRun(job, script=script).go()
    tried = {task: run.rows("episodes", round=2, task_id=task) for task in "abcd"}
    assert {task: [e["label"] for e in episodes] for task, episodes in tried.items()} == {
        "a": [COT],
        "b": [COT, L2M, POT],
        "c": [COT, L2M, POT],
        "d": [COT, L2M],
    }
    assert [e["parent_id"] for e in tried["c"]] == [None, *(e["episode_id"] for e in tried["c"][:2])]
    attempt, retry = run.summary.rounds[2].stages[:2]
    assert {name: (part.n, part.correct) for name, part in attempt.labels.items()} == {COT: (4, 1)}
    assert {name: (part.n, part.correct) for name, part in retry.labels.items()} == {L2M: (3, 1), POT: (2, 1)}
    assert retry.rescued == 2 and f"{L2M} (60%)" in run.shown


def test_own_strategies_on_a_multi_turn_environment(job, tmp_path):
    def guesser(prompt, adapter, rng):
        if prompt.endswith("Strategy: "):
            return "du"
        up = prompt.rpartition("Strategy: ")[2].startswith("up")
        return str(prompt.count("user\nhigher")) if up else "9" * 99

    own = [{"name": name, "examples": [{"question": "Guess.", "response": "5"}]} for name in ("down", "up")]
    write_jsonl(tmp_path / "train.jsonl", [{"question": "game", "answer": 1}])
    job |= {"env": f"{PLUGINS}:Guess", "method": {"name": "smart", "strategies": own}}
    run = ScriptedRun(job, script=guesser).go()
    (example,) = run.rows("examples", round=2)
    assert "/retry/" in example["episode_id"]
    assert (
        trained_text(run, example) == "<user\nGuess.>\n<assistant\n[Strategy: up\n0>]\n<user\nhigher>\n<assistant\n[1>]"
    )


def test_validation_stops_the_run_once_it_has_retried(job, tmp_path):
    job["tasks"]["validation"] = str(write_jsonl(tmp_path / "v.jsonl", [{"question": "c?\nagain", "answer": 7}]))
    assert len(ScriptedRun(job, "rounds=5", script=script).go().summary.rounds) == 3


def test_the_baselines(job):
    job |= {"rounds": 0, "tasks": {"eval": job["tasks"]["train"]}, "evaluation": {"procedures": ["strategies"]}}
    score = ScriptedRun(job, script=script).go().summary.rounds[0].eval["eval"]
    assert score.accuracy == 0.25
    assert {name: 4 * measure.accuracy for name, measure in score.measures.items()} == {
        **dict.fromkeys((COT, L2M, POT), 1),
        **{f"{name}, then the same (oracle)": 1 for name in (COT, L2M, POT)},
        **{f"{name}, then another (oracle)": 2 for name in (COT, L2M, POT, "own choice")},
    }
    assert score.measures[f"{COT}, then the same (oracle)"].completion_tokens > score.measures[COT].completion_tokens


@pytest.mark.parametrize("strategy", built_in().values(), ids=built_in())
def test_the_worked_examples_are_right(strategy):
    for example, answer in zip(strategy.examples, (28, 84, 22, 15), strict=True):
        said = printed_answer(example.response, 5) if strategy.program else example.response
        assert strategy.followed(example.response)
        assert Math().grade(Task("", "", str(answer)), said).outcome == Outcome.CORRECT


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        ("It is 7.", "unparsed"),
        ("```python\nx = 7\n```", "unparsed"),
        ("```python\nprint(7)\n1 / 0\n```", "wrong"),
        ("```python\nwhile True: pass\n```", "timeout"),
    ],
)
def test_a_program_without_an_answer(reply, outcome):
    assert printed_answer(reply, 1 if outcome == "timeout" else 30).outcome == outcome


@pytest.mark.parametrize(
    ("strategies", "message"),
    [
        ("[chain of thought]", "strategies.0: no such strategy; did you mean 'chain-of-thought'"),
        ("[{name: table}]", "strategies.0.examples: Field required"),
        ("[{name: table, exmples: []}]", "strategies.0.exmples"),
        ("[least-to-most, least-to-most]", "the same name"),
        ("[]", "at least 1"),
    ],
)
def test_bad_strategies(job, strategies, message):
    with pytest.raises(UserError, match=message):
        ScriptedRun(job, f"method.strategies={strategies}")
