"""Rows in the layouts of public data sets."""

import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from reasonray import UserError
from reasonray.config.schema import Source
from reasonray.envs.math import Math
from reasonray.envs.runtime.read import read_for
from reasonray.tasks.messages import context
from reasonray.tasks.read import replies

QUESTION = "What is 6 * 7?"
SYSTEM = {"role": "system", "content": "A crate holds 12 jars."}
USER = {"role": "user", "content": QUESTION}
EARLIER = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Good day."}]
TOOLS = [{"type": "function", "function": {"name": "multiply", "parameters": {"type": "object"}}}]
VERL = {"data_source": "sums", "prompt": [USER], "reward_model": {"style": "rule", "ground_truth": "42"}}


def reply(text):
    return {"role": "assistant", "content": text}


def share_gpt(*messages):
    names = {"system": "system", "user": "human", "assistant": "gpt"}
    return [{"from": names[message["role"]], "value": message["content"]} for message in messages]


@pytest.fixture(params=["jsonl", "parquet", "csv with JSON", "csv from pandas"])
def read(request, tmp_path):
    def read(row, graded=False, **columns):
        path = tmp_path / f"t.{request.param.split()[0]}"
        if request.param == "jsonl":
            path.write_text(json.dumps(row))
        elif request.param == "parquet":
            pq.write_table(pa.Table.from_pylist([row]), path)
        else:
            spell = json.dumps if "JSON" in request.param else repr
            with path.open("w") as file:
                cells = [spell(value) if isinstance(value, list | dict) else value for value in row.values()]
                csv.writer(file).writerows([row, cells])
        (task,) = read_for(Math(), Source(path=str(path), columns=columns), graded=graded)
        return task

    return read


@pytest.mark.parametrize(
    "row",
    [
        VERL,
        VERL | {"solution": "Seven sevens are \\boxed{49}.", "extra_info": {"index": 0}},
        VERL | {"reward_model": {"ground_truth": 42}},
        VERL | {"reward_model": {"ground_truth": ["42"]}},
        VERL | {"reward_model": {"ground_truth": '["42"]'}},
        {"prompt": [USER], "reward_model.ground_truth": "42"},
        {"prompt": json.dumps([USER]), "answer": "42"},
        {"prompt": USER, "answer": "42"},
        {"question": [[USER]], "answer": "42"},
        {"problem": f"[{{'content': '', 'role': 'system'}}\n {USER!r}]", "answer": "42"},
        {"input": [USER], "ideal": "42"},
        {"prompt": [USER], "completion": [reply("Six sevens are \\boxed{42}.")]},
        {"prompt": [USER], "completion": [reply("42")]},
        {"prompt": QUESTION, "completion": " 42"},
        {"prompt": [USER], "output": [reply("42")]},
        {"prompt": [USER], "completion": [reply("41")], "answer": "42"},
        {"messages": [USER, reply("42")], "tools": "[]"},
        {"conversations": share_gpt(USER, reply("6 * 7 = 42\n#### 42"))},
        {"conversation": [USER, reply("So \\boxed{42}.")]},
        {"question": QUESTION, "gt_answer": "42", "completion": "41"},
        {"question": QUESTION, "golden_answers": ["42"]},
        {"question": QUESTION, "label": "42", "completion": "41"},
        {"question": QUESTION, "answer": "42", "tools": "a calculator", "history": "Asked in 1990."},
    ],
)
def test_one_task_in_many_layouts(read, row):
    task = read(row)
    assert (task.question, task.answer, context(task.row)) == (QUESTION, "42", [])


def test_a_dotted_path_names_a_nested_column(read):
    row = VERL | {"extra_info": {"Asked": "Six sevens?", "answers": ["41", "43"]}}
    assert read(row, answer="reward_model.ground_truth").answer == "42"
    task = read(row, question="extra_info.asked", answer="extra_info.answers.1")
    assert (task.question, task.answer) == ("Six sevens?", "43")
    with pytest.raises(UserError, match=r"no column 'reward_model\.truth'; did you mean 'reward_model"):
        read(row, answer="reward_model.truth")


@pytest.mark.parametrize(
    "solution", ["$2x + 2$", "x = 3", "\\frac{1}{2} \\pi", "3, 4", "$\\text{no real root at all}$"]
)
def test_a_solution_that_is_only_an_answer_is_the_answer(read, solution):
    assert read({"prompt": [USER], "solution": solution}).answer == solution


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": [SYSTEM, *EARLIER, USER], "answer": "42"},
        {"messages": [SYSTEM | {"role": "developer"}, *EARLIER, USER, reply("42")], "system": ""},
        {"conversations": share_gpt(*EARLIER, USER, reply("42")), "system": SYSTEM["content"]},
        {"question": QUESTION, "prompt": [SYSTEM, *EARLIER, USER], "answer": "42"},
        {"prompt": QUESTION, "messages": [SYSTEM, *EARLIER, USER, reply("42"), *EARLIER], "answer": "42"},
        {"instruction": QUESTION, "output": "42", "system": SYSTEM["content"], "history": [["Hello.", "Good day."]]},
        {"question": QUESTION, "answer": "42", "system_prompt": SYSTEM["content"], "history": EARLIER},
    ],
)
def test_context_in_many_layouts(read, row):
    task = read(row)
    assert (task.question, task.answer, context(task.row)) == (QUESTION, "42", [SYSTEM, *EARLIER])


def test_a_reply_to_grade_may_be_a_message(read):
    row = VERL | {"completion": [reply("41")], "other": [reply("43")]}
    assert replies(read(row, graded=True)) == ["41"]
    assert replies(read(row, graded=True, response="other")) == ["43"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"prompt": [USER], "completion": [reply("42")], "label": True}, "preference labels"),
        ({"prompt": QUESTION, "completion": "41", "label": 0}, "preference labels"),
        ({"prompt": QUESTION, "response": "41", "label": False}, "preference labels"),
        ({"messages": [USER, reply("41")], "label": False}, "preference labels"),
        ({"instruction": QUESTION, "output": "41", "kto_tag": False}, "preference labels"),
        ({"prompt": QUESTION, "response_a": "41", "response_b": "42", "label": 1}, "preference labels"),
        ({"prompt": QUESTION, "chosen": "42", "rejected": "41"}, "preference labels"),
        ({"chosen": [USER, reply("42")], "rejected": [USER, reply("41")]}, "preference labels"),
        (VERL | {"tools": TOOLS}, "tools need `env: tools`"),
        (VERL | {"tools": ["multiply"]}, "tools need `env: tools`"),
        ({"query": QUESTION, "answer": "42", "tools": json.dumps(TOOLS)}, "tools need `env: tools`"),
        ({"question": [[USER]], "answer": "42", "function": [{"name": "multiply"}]}, "tools need `env: tools`"),
        ({"messages": [USER, reply("") | {"tool_calls": TOOLS}]}, "tools need `env: tools`"),
        ({"messages": [USER, {"role": "tool", "content": "42"}, reply("42")]}, "tools need `env: tools`"),
        (VERL | {"images": ["a.png"]}, "would not get 'images'"),
        ({"problem": "<image>Find x.", "answer": "42", "image": "a.png"}, "would not get 'image'"),
        (VERL | {"prompt": [USER | {"content": [{"type": "image"}]}]}, "a part of the type 'image'"),
        (VERL | {"prompt": [USER, SYSTEM]}, "'prompt' has user, system"),
        (VERL | {"prompt": [USER, reply("Let me see.\n<think>")]}, "the beginning of a reply"),
        (VERL | {"prompt": [*EARLIER, USER], "history": "None known."}, "'history' holds something else"),
        ({"question": "Six sevens?", "answer": "42", "messages": [USER, reply("42"), *EARLIER]}, "has several turns"),
        (VERL | {"prompt": json.dumps([USER])[:-3]}, "should be a JSON list of messages"),
        (VERL | {"prompt": f"<|im_start|>user\n{QUESTION}<|im_end|>\n<|im_start|>assistant\n"}, "chat template"),
        (VERL | {"reward_model": {"ground_truth": ["41", "42"]}}, "no answer"),
        ({"prompt": [USER], "solution": "Multiply them, and you have it."}, "no answer"),
        ({"prompt": [USER], "completion": "It could be 41 or 42"}, "no answer"),
    ],
)
def test_what_cannot_be_a_task_is_refused(read, row, message):
    with pytest.raises(UserError, match=message):
        read(row)


def test_a_label_or_json_that_only_looks_like_a_rating_or_a_chat(read):
    assert read({"question": QUESTION, "label": 1}).answer == "1"
    assert read({"question": QUESTION, "label": 1, "response": "1"}, graded=True).answer == "1"
    assert read({"question": QUESTION, "label": 1, "completion": "1"}, answer="label").answer == "1"
    for question in ('{"from": "Ann", "value": 3}', "[1, 2] or {3}?", '[{"role": "clerk", "content": "Next!"}]'):
        assert read({"question": question, "answer": 3}).question == question
