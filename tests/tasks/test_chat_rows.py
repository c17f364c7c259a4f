"""The layouts of a warm start's chats and pairs."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from reasonray import UserError
from reasonray.config.schema import Source
from reasonray.models.tool_calls import Call, offered, write_calls
from reasonray.tasks.chat_rows import holds_chats, read_chats
from tests.support.scripted_runs import write_jsonl

TOOLS = [{"type": "function", "function": {"name": "find", "description": "Finds.", "parameters": {"type": "object"}}}]
CALLS = write_calls([Call("find", {"x": 1}), Call("find", {"y": "z"})])


def said(role, content, **more):
    return {"role": role, "content": content, **more}


def chat(*texts):
    return [said(("user", "assistant")[place % 2], text) for place, text in enumerate(texts)]


def sharegpt(**turns):
    return [{"from": speaker.rstrip("_"), "value": text} for speaker, text in turns.items()]


def shown(side):
    """Each reply that is trained on is in brackets."""
    parts = []
    for exchange in side:
        parts += [
            f"{message['role'][0]}:{message['content']}" for message in exchange.said if message["role"] != "tools"
        ]
        parts.append(f"[{exchange.reply}]" if exchange.trained else f"a:{exchange.reply}")
    return " ".join(parts)


@pytest.fixture
def read(tmp_path):
    def read(*rows, notes=None):
        source = Source(path=str(write_jsonl(tmp_path / "rows.jsonl", rows)))
        assert holds_chats(source)
        return read_chats(source, None, ([] if notes is None else notes).append)

    return read


THOUGHT = "u:Q [<think>\nHm.\n</think>\n\nA]"
THINKING_PARTS = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "A"}]


@pytest.mark.parametrize(
    ("row", "sides"),
    [
        ({"messages": [said("system", "S"), *chat("Q", "A", "R", "B", "Bye")]}, ["s:S u:Q [A] u:R [B]"]),
        ({"prompt": "Q", "messages": chat("Q", "A"), "answer": None}, ["u:Q [A]"]),
        ({"system": "S", "conversations": sharegpt(human="Q", gpt="A", human_="R", gpt_="B")}, ["s:S u:Q [A] u:R [B]"]),
        ({"messages": json.dumps([said("assistant", "Hi"), *chat("Q", "A")])}, ["a:Hi u:Q [A]"]),
        (
            {"messages": [*chat("P"), said("assistant", "Z", weight=0), *chat("Q", "A", "R"),
                          said("assistant", "B", weight=0), *chat("S", "C")]},
            ["u:P a:Z u:Q [A] u:R a:B u:S [C]"],
        ),
        ({"messages": [*chat("Q"), said("assistant", "A", reasoning_content="Hm.")]}, [THOUGHT]),
        ({"messages": [*chat("Q"), said("assistant", "A", thinking="Hm.")]}, [THOUGHT]),
        ({"messages": [*chat("Q"), said("assistant", THINKING_PARTS)]}, [THOUGHT]),
        ({"prompt": "Q", "completion": " A"}, ["u:Q [A]"]),
        ({"prompt": chat("P", "Z", "Q"), "completion": chat("", "A", "R", "B")[1:]}, ["u:P a:Z u:Q [A] u:R [B]"]),
        ({"system": "S", "question": "Q", "chosen": "A", "rejected": "", "answer": 3}, ["s:S u:Q [A]", "s:S u:Q []"]),
        ({"instruction": "Q", "input": "R", "chosen": 1, "rejected": 2}, ["u:Q\n\nR [1]", "u:Q\n\nR [2]"]),
        ({"prompt": "Q", "chosen": chat("Q", "A"), "rejected": chat("Q", "B"), "messages": chat("Q", "A")},
         ["u:Q [A]", "u:Q [B]"]),
        ({"chosen": chat("P", "Z", "Q", "A", "R", "C"), "rejected": chat("P", "Z", "Q", "B")},
         ["u:P a:Z u:Q [A] u:R [C]", "u:P a:Z u:Q [B]"]),
        ({"chosen": "The sky is blue.", "rejected": "The sky is black."},
         ["u:The sky is [blue.]", "u:The sky is [black.]"]),
        ({"chosen": "\n\nHuman: Q\n\nAssistant: A", "rejected": "\n\nHuman: Q\n\nAssistant: B"},
         ["u:Q [A]", "u:Q [B]"]),
        ({"conversations": sharegpt(human="Q"), "chosen": sharegpt(gpt="A")[0], "rejected": sharegpt(gpt="B")[0]},
         ["u:Q [A]", "u:Q [B]"]),
        ({"input": {"messages": chat("Q")}, "preferred_output": [said("assistant", "A")],
          "non_preferred_output": [said("assistant", "B")]}, ["u:Q [A]", "u:Q [B]"]),
    ],
)  # fmt: skip
def test_each_layout_gives_its_turns(read, row, sides):
    (made,) = read(row)
    assert [shown(side) for side in made.sides] == sides


def test_calls_and_results_are_the_same_in_openais_layout_and_in_sharegpts(read):
    calls = [{"name": "find", "arguments": '{"x": 1}'}, {"name": "find", "arguments": {"y": "z"}}]
    made = said("assistant", "Wait.", tool_calls=[{"id": str(n), "function": call} for n, call in enumerate(calls)])
    results = [said("tool", "two", tool_call_id="1"), said("tool", "one", tool_call_id="0")]
    turns = sharegpt(
        human="Q", gpt="Wait.", function_call=json.dumps(calls), observation="one", observation_="two", gpt_="A"
    )
    one, other = read(
        {"messages": [*chat("Q"), made, *results, said("assistant", "A")], "tools": TOOLS},
        {"conversations": turns, "tools": json.dumps([TOOLS[0]["function"]])},
    )
    assert one.exchanges == other.exchanges and offered(one.opening) == TOOLS
    assert shown(one.exchanges) == f"u:Q [Wait.\n{CALLS}] t:one t:two [A]"
    assert [result["name"] for result in one.exchanges[1].said] == ["find", "find"]


def test_a_table_gives_what_json_gives_although_it_fills_each_row_with_nulls(read, tmp_path):
    rows = [
        {"messages": [*chat("Q"), said("assistant", "A", reasoning_content="Hm.")], "chosen": None, "rejected": None},
        {"messages": chat("R"), "chosen": "B", "rejected": "C"},
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "rows.parquet")
    source = Source(path=str(tmp_path / "rows.parquet"))
    assert holds_chats(source) and read_chats(source, None, print) == read(*rows)
    assert [bool(made.rejected) for made in read(*rows)] == [False, True]


@pytest.mark.parametrize(
    "row",
    [
        {"question": "Q", "solution": "A"},
        {"messages": chat("Q", "A"), "answer": 0},
        {"messages": chat("Q", "A"), "reward_model": {"ground_truth": "A"}},
        {"messages": chat("Q"), "code": "pass"},
        {"prompt": "Q", "completion": "A", "label": False},
        {"prompt": "Q", "chosen": "A", "rejected": "B", "response": "A"},
        {"messages": chat("Q", "A"), "actions": ["A"]},
    ],
)
def test_a_row_with_an_answer_or_with_replies_to_play_stays_a_task(tmp_path, row):
    assert not holds_chats(Source(path=str(write_jsonl(tmp_path / "rows.jsonl", [row]))))


def test_rows_that_teach_nothing_are_left_out_with_a_note(read):
    useless = [
        {"messages": chat("Q")},
        {"messages": chat("Q", " ")},
        {"messages": []},
        {"prompt": "Q", "chosen": "A", "rejected": "A"},
        {"prompt": "Q", "chosen": "A", "rejected": None},
        {"prompt": "", "chosen": "It is 5.", "rejected": "It is 6."},
        {"chosen": chat("Q", "A"), "rejected": chat("R", "B")},
    ]
    notes = []
    assert [made.id for made in read({"messages": chat("Q", "A")}, *useless, notes=notes)] == ["1"]
    assert "left out 7 unusable rows, such as line 2: it holds no reply" in notes[0]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"question": "Q", "solution": "A"}, "'solution' makes this row a task"),
        ({"text": "Q"}, "no `messages`"),
        ({"messages": [said("narrator", "Q")]}, "from 'narrator'"),
        ({"messages": chat([{"type": "image"}], "A")}, "type 'image'"),
        ({"messages": chat("Q", "A"), "images": ["a.png"]}, "would not get 'images'"),
        ({"messages": [*chat("Q"), said("assistant", "A", weight=0.5)]}, "may be 0 or 1"),
        ({"prompt": chat("Q", "Let"), "completion": "A"}, "beginning of a reply"),
        ({"prompt": "Q", "completion": chat("R", "A")}, "followed by a user message"),
        ({"chosen": "Yes", "rejected": "No"}, "there is no `prompt`"),
        ({"completion": "A"}, "no user message"),
        ({"messages": chat("Q", "A"), "tools": "find"}, "JSON list of tools"),
        ({"messages": chat("Q", "A"), "chat_template_kwargs": "fast"}, "JSON object"),
    ],
)
def test_a_mistake_is_named_with_its_row(read, row, message):
    with pytest.raises(UserError, match=f"rows.jsonl, line 2: .*{message}"):
        read({"messages": chat("Q", "A")}, row)
