"""`env: tools` on rows that say which calls are right."""

import csv
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from reasonray import UserError
from reasonray.config.schema import Source
from reasonray.envs import Call
from reasonray.envs.runtime.read import read_for
from reasonray.envs.tools import tools
from reasonray.models.tool_calls import write_calls
from tests.support.scripted_runs import ScriptedRun, trained_text, write_jsonl


def tool(name, required, **properties):
    parameters = {"type": "object", "properties": properties, "required": required}
    return {"type": "function", "function": {"name": name, "description": "Does it.", "parameters": parameters}}


TOOLS = [
    tool("weather", ["city"], city={"type": "string"}, days={"type": "integer", "default": 1}),
    tool("pay", ["sum"], sum={"type": "number"}, urgent={"type": "boolean"}),
]
ASKED = {"role": "user", "content": "Rain in Oslo? And pay 5."}
OSLO = Call("weather", {"city": "Oslo", "days": 2})
PAY = Call("pay", {"sum": 5})
ROW = {"messages": [ASKED], "tools": TOOLS, "answer": [vars(OSLO), vars(PAY)]}


def openai_reply(*calls):
    functions = [{"name": call.name, "arguments": json.dumps(call.arguments)} for call in calls]
    made = [{"id": f"c{number}", "type": "function", "function": each} for number, each in enumerate(functions)]
    return {"role": "assistant", "content": None, "tool_calls": made}


def read(path):
    return read_for(tools(), Source(path=str(path)))


def task_of(row, tmp_path):
    return read(write_jsonl(tmp_path / "rows.jsonl", [row]))[0]


@pytest.mark.parametrize(
    ("calls", "feedback"),
    [
        ([OSLO, PAY], ""),
        ([Call("pay", {"sum": 5.0}), OSLO], ""),
        ([OSLO], "not the calls"),
        ([OSLO, PAY, PAY], "not the calls"),
        ([], "No tool was called"),
        ([OSLO, Call("Pay", {"sum": 5})], "no tool `Pay`"),
        ([OSLO, Call("pay", {})], "needs the argument `sum`"),
        ([OSLO, Call("pay", {"sum": "5"})], "should be of type number"),
        ([OSLO, Call("pay", {"sum": 5, "to": "me"})], "no argument `to`"),
        ([OSLO, Call("pay", {"sum": 5, "urgent": True})], "`urgent` of `pay`"),
        ([Call("weather", {"city": "oslo", "days": 2}), PAY], "`city` of `weather`"),
        ([Call("weather", {"city": "Oslo", "days": 2.0}), PAY], "type integer"),
        ([Call("weather", {"city": "Oslo"}), PAY], "`days` of `weather`"),
    ],
)
def test_a_reply_is_right_only_with_all_the_calls_and_its_feedback_names_no_value(calls, feedback, tmp_path):
    verdict = tools().grade(task_of(ROW, tmp_path), write_calls(calls))
    assert verdict.reward == (not feedback) and feedback in verdict.feedback and "Oslo" not in verdict.feedback


def test_defaults_alternatives_and_no_call(tmp_path):
    def reward(answer, reply):
        return tools().grade(task_of(ROW | {"answer": answer}, tmp_path), reply).reward

    short, spelt_out = Call("weather", {"city": "Oslo"}), Call("weather", {"city": "Oslo", "days": 1})
    assert reward([vars(short)], write_calls([spelt_out])) == reward([vars(spelt_out)], write_calls([short])) == 1
    either = [[vars(OSLO)], [vars(PAY)]]
    assert [reward(either, write_calls(calls)) for calls in ([OSLO], [PAY], [OSLO, PAY])] == [1, 1, 0]
    assert [reward([], reply) for reply in ("I cannot.", write_calls([PAY]), "<tool_call>{")] == [1, 0, 0]
    assert reward([], json.dumps(vars(PAY))) == 0

    as_a_table_has_it = [{"name": "weather", "arguments": {"city": "Oslo", "days": "2"}}]
    replies = [write_calls([OSLO]), write_calls([Call(**as_a_table_has_it[0])])]
    assert [reward(as_a_table_has_it, reply) for reply in replies] == [1, 0]


def test_null_is_right_where_it_is_the_default(tmp_path):
    optional = {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None}
    row = ROW | {"tools": [tool("pay", [], sum={"type": "number"}, note=optional)], "answer": [vars(PAY)]}
    assert tools().grade(task_of(row, tmp_path), write_calls([Call("pay", {"sum": 5, "note": None})])).reward == 1


def test_a_reflection_on_a_chat_that_ends_in_a_result_is_asked_by_the_user(job, roomy, tmp_path):
    chat = [ASKED, openai_reply(OSLO), {"role": "tool", "content": "sunny"}, openai_reply(PAY)]
    rows = write_jsonl(tmp_path / "rows.jsonl", [{"messages": chat, "tools": TOOLS}])
    job |= {"model": roomy, "env": "tools", "tasks": {"train": str(rows)}, "rounds": 1}
    run = ScriptedRun(job | {"method": {"name": "rerest", "reflector": "prompted"}}, script=lambda *_: "No.").go()
    note, again = run.rows("episodes", stage="repair")[0]["turns"]
    result, request = note["messages"][-2:]
    assert (result["content"], request["role"]) == ("sunny", "user") and "No tool was called" in request["content"]
    assert again["messages"][0]["content"].endswith(ASKED["content"])


def test_parallel_calls_are_paired_at_their_best(tmp_path):
    """Pairing them greedily would give the first call the label that only the second fits."""
    labels = [{"weather": {"city": ["Oslo", "Rome"]}}, {"weather": {"city": ["Oslo"]}}]
    reply = write_calls([Call("weather", {"city": city}) for city in ("Oslo", "Rome")])
    assert tools().grade(task_of(ROW | {"answer": labels}, tmp_path), reply).reward == 1


def test_rows_give_the_same_task_however_they_are_saved(tmp_path):
    bare = [each["function"] for each in TOOLS]
    layouts = [
        {"messages": [ASKED, openai_reply(OSLO, PAY)], "tools": json.dumps(TOOLS)},
        ROW | {"messages": [ASKED, openai_reply(OSLO, PAY), *[{"role": "tool", "content": "done"}] * 2]},
        {"prompt": [ASKED], "completion": [openai_reply(OSLO, PAY)], "tools": TOOLS},
        {"query": ASKED["content"], "Tools": bare, "answers": json.dumps(ROW["answer"])},
        {"question": [[ASKED]], "function": bare, "answer": openai_reply(OSLO, PAY)["tool_calls"]},
        {
            "conversations": [
                {"from": "human", "value": ASKED["content"]},
                {"from": "function_call", "value": json.dumps(ROW["answer"])},
                {"from": "observation", "value": "done"},
                {"from": "gpt", "value": "Done."},
            ],
            "tools": bare,
        },
    ]
    with (tmp_path / "rows.csv").open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file).writerows([list(ROW), [str(value) for value in ROW.values()]])  # as pandas prints them
    pq.write_table(pa.Table.from_pylist([ROW]), tmp_path / "rows.parquet")

    clean = task_of(ROW, tmp_path)
    others = [*(task_of(row, tmp_path) for row in layouts), *read(tmp_path / "rows.csv")]
    for task in [*others, *read(tmp_path / "rows.parquet")]:
        offer, question = tools().open(task).messages
        assert json.loads(offer["content"]) == TOOLS and question == ASKED
        assert task.solution == clean.solution == write_calls([OSLO, PAY])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"messages": [ASKED], "answer": []}, "no column `tools`"),
        ({"messages": [ASKED], "tools": TOOLS}, "no answer"),
        (ROW | {"tools": "weather"}, "should be a JSON list of tools"),
        (ROW | {"tools": TOOLS + TOOLS[:1]}, "two tools named 'weather'"),
        (ROW | {"answer": "It rains."}, "should list calls"),
        (ROW | {"answer": [{"name": "pay", "args": {"sum": 5}}]}, "should list calls"),
        (ROW | {"answer": [{"name": "rain", "arguments": {}}]}, "no tool `rain`"),
        (ROW | {"answer": [{"name": "pay", "arguments": {}}]}, "needs the argument `sum`"),
    ],
)
def test_a_bad_row_is_named(row, message, tmp_path):
    with pytest.raises(UserError, match=f"rows.jsonl, line 1: .*{message}"):
        task_of(row, tmp_path)


def test_a_logged_chat_is_graded_on_its_last_calls_and_trains_on_those_alone(job, roomy, tmp_path):
    results = [{"role": "tool", "tool_call_id": f"c{number}", "content": {"n": number}} for number in (1, 0)]
    earlier = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Yes?"}]
    chat = [*earlier, ASKED, openai_reply(OSLO, OSLO), *results, openai_reply(PAY), {"role": "tool", "content": "ok"}]
    rows = write_jsonl(tmp_path / "rows.jsonl", [{"messages": chat, "tools": TOOLS}])
    job |= {"model": roomy, "env": "tools", "tasks": {"train": str(rows)}, "rounds": 1}
    job["sampling"] = {"samples": 2, "max_tokens": 120}
    run = ScriptedRun(job, script=lambda *_: write_calls([PAY])).go()
    (example,) = run.rows("examples")
    prompt, _, trained = trained_text(run, example).rpartition("<assistant\n")
    assert trained == f"[{write_calls([PAY])}>]"
    places = [prompt.index(text) for text in ("Tools:", "Hello.", "Rain in", '"Oslo"', '{"n": 0}', '{"n": 1}')]
    assert places == sorted(places) and "ok\n" not in prompt


def accepted_value(values, rng):
    value = rng.choice([each for each in values if each != ""] or values)
    if isinstance(value, dict):
        return {key: accepted_value(inner, rng) for key, inner in value.items()}
    return [accepted_value([item], rng) for item in value] if isinstance(value, list) else value


def accepted_calls(task, rng):
    """Any that BFCL lists, in any order, with the required arguments of each."""
    required = {
        each["function"]["name"]: each["function"]["parameters"].get("required", [])
        for each in json.loads(task.row["offered_tools"])
    }
    made = []
    for listed in task.row.get("ground_truth", []):
        ((name, arguments),) = listed.items()
        kept = [key for key in arguments if key in required[name] or "" not in arguments[key] or rng.random() < 0.5]
        made.append((Call(name, {key: accepted_value(arguments[key], rng) for key in kept}), required[name]))
    return rng.sample(made, len(made))


def spoilt(call, required):
    yield Call(f"{call.name}_", call.arguments)
    for key, value in call.arguments.items():
        yield Call(call.name, call.arguments | {key: [value] if isinstance(value, str) else json.dumps(value)})
        if key in required:
            yield Call(call.name, {other: each for other, each in call.arguments.items() if other != key})
            yield Call(call.name, call.arguments | {key: value + "x" if isinstance(value, str) else 987654})


def test_bfcl_accepts_its_own_answers_and_no_changed_name_type_or_required_argument(data):
    env = tools()
    tasks = read(data / "bfcl")
    assert len(tasks) == 840 and len(read(data / "bfcl/BFCL_v4_parallel.json")) == 200
    rng = random.Random(0)
    for task in tasks:
        made = accepted_calls(task, rng)
        calls = [call for call, _ in made]
        assert env.grade(task, write_calls(calls)).reward == env.grade(task, task.solution).reward == 1, task.id
        for changed in spoilt(*made[0]) if made else [PAY]:
            assert env.grade(task, write_calls([changed, *calls[1:]])).reward == 0, (task.id, changed)
