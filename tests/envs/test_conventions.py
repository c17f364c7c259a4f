"""Reward functions written for TRL, verl and verifiers."""

import pickle
from pathlib import Path

import pytest

from reasonray import UserError
from reasonray.config.schema import Plugin, Source
from reasonray.envs import Attempt
from reasonray.envs.runtime.action import action_of, whole_reply
from reasonray.envs.runtime.grading import grade_rows
from reasonray.envs.runtime.load import build_env
from reasonray.envs.runtime.read import read_for
from tests.support.scripted_runs import ScriptedRun, write_jsonl

CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "What is 6 * 7?"}]
PLAIN = {"question": "What is 6 * 7?", "answer": "42"}
VERL = {"prompt": CHAT, "data_source": "sums", "reward_model": {"ground_truth": {"target": 42}}, "extra_info": {"n": 1}}


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(code, rows, columns=None, **options):
    Path("mine.py").write_text(code)
    plugin = Plugin(name=f"{Path('mine.py').resolve()}:f", **options)
    env = build_env(plugin)
    return plugin, env, read_for(env, Source(path=str(write_jsonl(Path("t.jsonl"), rows)), columns=columns or {}))


def verdict(code, row=PLAIN, reply="42", columns=None, **options):
    _, env, (task,) = load(code, [row], columns, **options)
    env.start()
    return graded(env, task, reply)


def graded(env, task, reply):
    return env.score_group([Attempt(task, (reply,))], [])[0]


def received(parameters, rows, result="[1]", columns=None, **options):
    """What the function is called with for the first row."""
    code = f"def f({parameters}):\n    f.got = locals()\n    return {result}"
    _, env, tasks = load(code, rows, columns, **options)
    assert graded(env, tasks[0], "42").outcome == "correct"
    got = env._functions[0]._function.got
    return got | got.pop("kwargs", {})


def test_trl_gets_lists_of_columns_under_their_exact_names():
    rows = [
        {"question": "6 * 7", "prompt": CHAT, "Gold Value": [4, 2], "answer": 42, "system": None},
        {"prompt": "r", "tests": "t"},
    ]
    got = received("prompts, completions, tests, **kwargs", rows)
    assert got["prompts"] == [CHAT] and got["completions"] == [[{"role": "assistant", "content": "42"}]]
    assert [got[name] for name in ("Gold Value", "answer", "question", "tests")] == [[[4, 2]], [42], ["6 * 7"], [None]]
    assert got["system"] == ["Be brief."]
    assert got["log_metric"]("name", 1) is None and "prompt" not in got


def test_trl_gets_text_for_text_and_only_what_it_names():
    got = received("completions, prompts, answer, scale=1", [PLAIN | {"answer": 1, "Gold": 42}], scale=2)
    assert got == {"completions": ["42"], "prompts": ["What is 6 * 7?"], "answer": [1], "scale": 2}
    assert received("completions, solution", [PLAIN], columns={"solution": "answer"})["solution"] == ["42"]


def test_verl_gets_its_four_arguments_and_options():
    parameters = "data_source, solution_str, ground_truth, extra_info=None, **kwargs"
    got = received(parameters, [VERL | {"answer": "other"}], "{'score': 1, 'pred': 4}", strict=True)
    assert [got[name] for name in ("data_source", "solution_str", "extra_info")] == ["sums", "42", {"n": 1}]
    assert (got["ground_truth"], got["strict"]) == ({"target": 42}, True)
    assert received(parameters, [PLAIN], "1")["ground_truth"] == "42"
    assert received(parameters, [VERL | {"own": 7}], "1", columns={"answer": "own"})["ground_truth"] == 7


@pytest.mark.parametrize("prefix", ["def", "async def"])
@pytest.mark.parametrize(
    "code",
    [
        "f(row, response): return row['answer'] in response",
        "f(example, completion): return example['answer'] in completion",
        "f(completion, answer, **kwargs): return answer in str(completion)",
        "f(answer, completion, state, info): return answer in completion[-1]['content']",
        "f(completions, answer, completion_ids, **_): return [answer[0] in completions[0][0]['content']]",
        "f(ground_truth, solution_str, data_source): return 1 if ground_truth in solution_str else 0",
    ],
)
def test_every_form_tells_right_from_wrong(prefix, code):
    for row in ({"prompt": CHAT, "answer": "42"}, {"prompt": CHAT, "reward_model": {"ground_truth": "42"}}):
        verdicts = [verdict(f"{prefix} {code}", row, reply) for reply in ("It is 42.", "", "4")]
        assert [(each.reward, each.outcome) for each in verdicts] == [(1, "correct"), (0, "wrong"), (0, "wrong")]


def test_a_worker_passes_the_reasoning_to_those_who_expect_it():
    reply = "<think>6 * 7</think>\n42\n"
    assert whole_reply(pickle.loads(pickle.dumps(action_of(reply, "42")))) == reply
    assert verdict("def f(row, response): return response == '42'", reply=action_of(reply, "42")).reward == 1
    plugin, _, tasks = load(f"def f(completions): return [completions == [{reply!r}]]", [PLAIN | {"response": reply}])
    assert [each.outcome for _, each in grade_rows(plugin, tasks)] == ["correct"]


@pytest.mark.parametrize(
    ("score", "score_range", "reward", "outcome"),
    [
        ("sum([0.1] * 10)", None, 1, "correct"),
        ("numpy.float32(1) + numpy.finfo('float32').eps", None, 1, "correct"),
        ("0.3 - 0.1 - 0.2", None, 0, "wrong"),
        ("0.9999", None, 0.9999, "wrong"),
        ("2", [-2, 2], 1, "correct"),
        ("1", [-2, 2], 0.75, "wrong"),
    ],
)
@pytest.mark.parametrize("form", ["row, response): return {}", "completions): return numpy.array([{}])"])
def test_scores_become_rewards_by_one_rule(form, score, score_range, reward, outcome):
    found = verdict(f"import numpy\ndef f({form.format(score)}", score_range=score_range)
    assert (found.reward, found.outcome) == (reward, outcome)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("row, response): return -1", r"not between 0 and 1.*env\.score_range"),
        ("solution_str): return float('inf')", "a finite number"),
        ("completions): return 1.0", "a score for each of its 1 completions"),
        ("solution_str): return {'acc': 1}", "holds a `score`"),
        ("completions, completion_ids): return [len(ids) < 9 for ids in completion_ids]", "reads `completion_ids`"),
        ("solution_str, data_source): return data_source == 'sums'", "reads `data_source`"),
        ("completion, parser): return parser.parse_answer(completion) == '42'", "reads `parser`"),
    ],
)
def test_no_score_is_made_up(code, message):
    with pytest.raises((TypeError, ValueError), match=message):
        verdict(f"def f({code}")


@pytest.mark.parametrize(
    ("parameters", "options", "message"),
    [
        ("a, b", {}, "has no known form"),
        ("response, answer", {}, "has no known form"),
        ("prompt, response", {}, "has no known form"),
        ("response, row", {}, "has no known form"),
        ("solution_strs, ground_truths", {}, "has no known form"),
        ("*args, **kwargs", {}, "has no known form"),
        ("**kwargs", {}, "has no known form"),
        ("row, completions", {}, "of both"),
        ("completions, solution_str", {}, "of both"),
        ("completions", {"reward_weights": [1, 2]}, "a number for each of f, and has 2"),
        ("completions", {"concurrency": 0}, r"env\.concurrency: should be"),
        ("completions, /", {}, "by keyword"),
        ("completions, answers", {}, "takes 'answers', which is no column or option; did you mean 'answer'"),
        ("completions, scale=1, **kwargs", {"scael": 2}, "did you mean 'scale'"),
        ("solution_str, depth", {}, r"env\.depth is missing"),
        ("completions", {"score_range": [1, 1]}, r"env\.score_range: should be"),
    ],
)
def test_an_unclear_function_is_refused(parameters, options, message):
    with pytest.raises(UserError, match=message):
        load(f"def f({parameters}): ...", [PLAIN], **options)


def test_async_calls_share_a_loop_and_annotations_need_not_resolve():
    code = """
import asyncio
loops = set()
async def f(completions: "list[Unknown]", **kwargs):
    loops.add(asyncio.get_running_loop())
    return [len(loops) == 1]
"""
    _, env, (task,) = load(code, [PLAIN])
    assert [graded(env, task, "42").reward for _ in range(2)] == [1, 1]


def test_a_run_passes_the_reasoning_and_trains_on_what_a_trl_function_accepts(job):
    Path("mine.py").write_text("def f(completions): return [text.startswith('<think>') for text in completions]")
    run = ScriptedRun(job | {"env": "mine.py:f", "rounds": 1}, script=lambda *_: "<think>Hm.</think>4").go()
    assert {episode["outcome"] for episode in run.rows("episodes")} == {"correct"} and run.rows("examples")


def test_a_verdict_that_misses_an_end_by_rounding_is_at_that_end():
    code = """
from reasonray import Outcome, Verdict
from reasonray.envs import OneAnswer
class f(OneAnswer):
    def grade(self, task, response): return Verdict(eval(response), Outcome.CORRECT)
"""
    plugin, _, tasks = load(code, [PLAIN | {"response": text} for text in ("sum([0.1] * 10)", "0.1 * 3 / 0.3")])
    assert [each.reward for _, each in grade_rows(plugin, tasks)] == [1, 1]
