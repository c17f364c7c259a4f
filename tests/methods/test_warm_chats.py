"""A warm start from conversations and preference pairs."""

import json

import pytest

from reasonray import UserError
from reasonray.config.load import load_job
from reasonray.core.records import Policy
from reasonray.driver.prepare import prepare
from reasonray.driver.task_sets import read_sets
from reasonray.envs.runtime.environments import Environments
from reasonray.models.tool_calls import Call, write_calls
from reasonray.results.export import export
from reasonray.store.manifests import FORMAT
from reasonray.training.requests import Dpo, Sft
from tests.models.test_tool_format import FAMILIES, kind_of
from tests.support.scripted_runs import PLUGINS, ScriptedRun, sum_rows, trained_text, write_jsonl
from tests.support.templates import KINDS
from tests.tasks.test_chat_rows import chat, said

TOOL = '''
def price(item: str) -> int:
    """Looks up a price.

    Args:
        item: What to look up.
    """
    return 7

def grade(row, response):
    return float(response == "7")
'''
TWICE = """
from reasonray import Outcome, Verdict
from reasonray.envs import Environment

class Twice(Environment):
    def open(self, task):
        return Asking(task.question)

class Asking:
    def __init__(self, question):
        self.messages = [{"role": "user", "content": question}]
        self.asked_again = False

    def step(self, action):
        if self.asked_again:
            return Verdict(1.0, Outcome.CORRECT) if action == "7" else Verdict(0.0, Outcome.WRONG)
        self.asked_again = True
        return "Are you sure?"
"""
HISTORY = {"system": "Be kind.", "history": [["Hello.", "Hi."]]}
EXAMPLES = {"generator": {"examples": [{"question": "An example?", "response": "Its reply."}]}}


def warm(job, tmp_path, rows, **source):
    """A job that is only a warm start. Its environment refuses any row that has no answer."""
    tasks = {"path": str(write_jsonl(tmp_path / "warm.jsonl", rows)), **source}
    return job | {"env": "math", "tasks": {"eval": job["tasks"]["eval"]}, "rounds": 0, "warm_start": {"tasks": tasks}}


def sets_of(job, begun_in=FORMAT):
    job = load_job(job)
    return read_sets(job, Environments(job), begun_in)


def test_chats_are_trained_as_written_and_then_pairs_by_dpo(job, tmp_path):
    unlearnt = [*chat("Q", "A", "R"), said("assistant", "B", weight=0), *chat("S", "C")]
    rows = [{"messages": unlearnt}, {"prompt": "P", "chosen": "Yes", "rejected": "No"}]
    job = warm(job, tmp_path, rows) | {"roles": EXAMPLES}
    run = ScriptedRun(job, "warm_start.learning_rate=0.01").go()
    pair, conversation = sorted(run.rows("examples"), key=lambda example: len(example["input_ids"]))
    assert trained_text(run, conversation).replace("\n", " ") == (
        "<user Q> <assistant [A>] <user R> <assistant B> <user S> <assistant [C>]"
    )
    assert trained_text(run, pair) == "<user\nP>\n<assistant\n[Yes>]"
    assert run.backend.renderer.decode(pair["rejected_ids"]) == "No<|im_end|>" and all(pair["rejected_mask"])

    assert any("warm_start.tasks.system adds one" in note for note in run.prepared.tasks.notes)

    sft, dpo = run.backend.orders
    assert (sft.objective, dpo.objective, dpo.start) == (Sft(), Dpo(0.1), Policy(None, sft.output))
    assert (sft.settings.learning_rate, dpo.settings.learning_rate) == (0.01, 0.001)
    assert run.summary.best.policies["generator"].adapter == dpo.output != sft.output
    assert not ScriptedRun(job, "warm_start.learning_rate=0.01").go().backend.orders

    write_jsonl(tmp_path / "warm.jsonl", [rows[0], rows[1] | {"rejected": "Never"}])
    with pytest.raises(UserError, match=r"the contents of warm_start\.tasks changed"):
        ScriptedRun(job, "warm_start.learning_rate=0.01").go()


def test_chats_train_beside_played_rows_and_rounds_follow(job, tmp_path):
    played = write_jsonl(tmp_path / "played.jsonl", [{"question": "1 + 1?", "response": "2"}])
    chats = {"path": str(write_jsonl(tmp_path / "chats.jsonl", [{"messages": chat("Q", "A")}])), "system": "S"}
    pairs = [{"prompt": "P", "chosen": "Yes", "rejected": text} for text in ("No", "No" * 200)]
    sources = [str(played), chats, str(write_jsonl(tmp_path / "pairs.jsonl", pairs))]
    job |= {"warm_start": {"tasks": sources}, "rounds": 1, "limits": {"max_overlong_share": 0.5}}
    run = ScriptedRun(job, "train.max_length=200").go()
    examples = {example["task_id"]: example for example in run.rows("examples", round=0)}
    assert examples.keys() == {"played/1", "chats/1", "pairs/1"} and "Dropped 1 pairs" in run.shown
    assert trained_text(run, examples["chats/1"]).startswith("<system\nS>")
    _, dpo, first_round = run.backend.orders
    assert first_round.start == Policy(None, dpo.output) and not set(first_round.files) & set(dpo.files)


def calls(prompt, adapter, rng):
    return rng.choice(["7", "8"]) if "tea" in prompt else write_calls([Call("price", {"item": "tea"})])


def sides(example):
    """The tokens and the mask of each side."""
    rejected = (tuple(example["rejected_ids"] or ()), tuple(example["rejected_mask"] or ()))
    return tuple(example["input_ids"]), tuple(example["loss_mask"]), *rejected


@pytest.mark.parametrize(
    ("template", "arguments", "uses_tools"),
    [
        ("thinking parts", {}, False),
        ("qwen3", {}, False),
        ("qwen3", {"enable_thinking": False}, True),
    ],
)
def test_both_exports_give_back_the_tokens_that_the_run_trained_on(job, tmp_path, template, arguments, uses_tools):
    kind = KINDS.get(template) or kind_of(template, FAMILIES[template][0])
    model = {"model": kind.model(tmp_path / "model"), "engine": {"context": 2000}}
    config = tmp_path / "model/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"max_position_embeddings": 2000}))
    (tmp_path / "tool.py").write_text(TOOL)
    (tmp_path / "twice.py").write_text(TWICE)
    tools = {"name": "tools", "functions": f"{tmp_path}/tool.py", "reward": f"{tmp_path}/tool.py:grade"}
    rows = [row | HISTORY for row in sum_rows(0, 2)]
    first = job | model | {"tasks": {"train": str(write_jsonl(tmp_path / "few.jsonl", rows))}, "rounds": 1}
    first |= {
        "env": tools if uses_tools else f"{tmp_path}/twice.py:Twice",
        "roles": EXAMPLES,
        "chat_template_args": arguments,
    }
    first |= {"sampling": {"samples": 6, "max_tokens": 100}}
    renderer = kind.renderer(**arguments)

    def script(prompt, adapter, rng):
        if uses_tools:
            return calls(prompt, adapter, rng)
        thought = f"<think>\nHm {rng.randrange(9)}.\n</think>\n\n"
        return renderer.as_reply(thought + rng.choice("78"))

    def again(original, kind):
        export(str(original.folder), str(tmp_path / kind), kind, None, "generator", "float32")
        second = warm(job, tmp_path, []) | model | {"output": str(tmp_path / f"from-{kind}")}
        return ScriptedRun(second | {"warm_start": {"tasks": str(tmp_path / kind)}}).go()

    original = ScriptedRun(first, script=script).go()
    examples = original.rows("examples")
    assert any(len(episode["turns"]) > 1 for episode in original.rows("episodes", outcome="correct"))
    assert set(map(sides, again(original, "chat").rows("examples"))) == set(map(sides, examples))

    # Where the template rewrites earlier turns, that is the one context in which a side is a single sequence.
    first |= {"output": str(tmp_path / "dpo"), "chat_history": "sampled" if renderer.rewrites else "served"}
    original = ScriptedRun(first, "train.objective=dpo", script=script).go()
    pairs = original.rows("examples")
    assert pairs and set(map(sides, again(original, "preference").rows("examples"))) == set(map(sides, pairs))


def test_a_template_that_drops_earlier_reasoning_trains_each_reply_once_in_its_own_context(job, tmp_path):
    turns = [*chat("Q"), said("assistant", "A", thinking="One."), *chat("R"), said("assistant", "B", thinking="Two.")]
    job = warm(job, tmp_path, [{"messages": turns}]) | {"chat_template": KINDS["forgets"].template}
    run = ScriptedRun(job).go()
    assert [trained_text(run, example).replace("\n", "") for example in run.rows("examples")] == [
        "<userQ><assistant[<think>One.</think>A>]",
        "<userQ><assistantA><userR><assistant[<think>Two.</think>B>]",
    ]


def test_a_chat_that_asks_a_held_out_task_in_any_turn_is_left_out(job, tmp_path):
    held_out = [*sum_rows(100, 2), {"id": "why", "question": "Why?", "answer": 1, "history": [["Is 3 odd?", "Yes."]]}]
    asked = ["100+2", "Sum: 101 + 3?", "Why?", "1100 + 2?"]
    rows = [{"messages": chat("Hi.", "Hello.", question, "So.")} for question in asked]
    rows += [{"prompt": chat("Is 3 odd?", "Yes.", "Why?"), "chosen": "A", "rejected": "B"}]
    rows += [{"prompt": row["question"], "chosen": "A", "rejected": "B"} for row in sum_rows(200, 100)]
    job = warm(job, tmp_path, rows) | {"roles": {"generator": {"template": "Sum: {{ question }}"}}}
    write_jsonl(tmp_path / "eval.jsonl", held_out)
    job["tasks"]["train"] = str(write_jsonl(tmp_path / "train.jsonl", sum_rows(200, 100)))
    sets = sets_of(job)
    assert [made.id for made in sets.chats] == ["3", "4"] and sets.validation and not sets.warm_start
    assert {made.question for made in sets.pairs} == {task.question for task in sets.train}
    assert (
        "warm_start.tasks: left out 3 also in the eval set 'eval', such as row 1, which asks its task 't100'."
        in sets.notes
    )

    write_jsonl(tmp_path / "warm.jsonl", rows[:1])
    with pytest.raises(UserError, match="every row also stands in the eval set"):
        sets_of(job)


def test_a_pair_of_texts_that_begins_with_a_held_out_task_is_left_out(job, tmp_path):
    rows = [{"chosen": f"{asked} It is 102", "rejected": f"{asked} It is 0"} for asked in ("100 + 2?", "51 * 2?")]
    assert [made.question for made in sets_of(warm(job, tmp_path, rows)).pairs] == ["51 * 2? It is"]


def test_an_opening_that_all_tasks_share_gives_none_away(job, tmp_path):
    job = warm(job, tmp_path, [{"messages": chat("Guess.", "3")}]) | {"env": f"{PLUGINS}:Guess"}
    assert len(sets_of(job).chats) == 1


def test_a_released_run_and_a_source_with_columns_still_play_their_chats(job, tmp_path):
    rows = [{"messages": chat("1 + 1?", "So it is \\boxed{2}.")}]
    with_columns = sets_of(warm(job, tmp_path, rows, columns={"question": "messages"}))
    for sets in (with_columns, sets_of(warm(job, tmp_path, rows), begun_in=1)):
        assert [task.answer for task in sets.warm_start] == ["2"] and not sets.chats


def test_what_cannot_be_trained_is_refused_before_the_run(job, tmp_path):
    strict = "{% if messages[1] and messages[1].role == 'user' == messages[0].role %}{{ raise_exception('Alternate') }}"
    rows = [{"messages": chat("Q", "A")}, {"messages": chat("P") + chat("Q", "A")}]
    job = warm(job, tmp_path, rows)
    with pytest.raises(UserError, match=r"warm_start\.tasks, row 2: the model's chat template refuses it: Alternate"):
        prepare(load_job(job | {"chat_template": strict + "{% endif %}" + KINDS["chatml"].template}))
    with pytest.raises(UserError, match=r"tasks\.eval is missing"):
        prepare(load_job(job | {"tasks": {}}))


def test_check_and_the_report_take_rows_from_python(command, job, tmp_path):
    from reasonray.cli.check import describe
    from reasonray.driver.in_memory import as_files

    rows = [{"messages": chat("Q", "A", "R", "B")}, {"prompt": "P", "chosen": "Yes", "rejected": "No"}]
    job = as_files(warm(job, tmp_path, []) | {"env": job["env"], "warm_start": {"tasks": rows}})
    assert "SFT on 1 conversations, with 2 replies, then DPO on 1 pairs" in describe(load_job(job))
    run = ScriptedRun(job).go()
    assert command("report", run.folder)[0] == 0
    assert "round-000/compare/2/generator/1" in (run.folder / "report.html").read_text()
