"""What episodes and examples record beside their tokens: messages, origins, and which tokens were sampled."""

from dataclasses import replace

import pytest

from reasonray.core.tally import Tally
from reasonray.store import tables
from reasonray.store.files import Store
from tests.support.models import ALWAYS_THINKING, make_model
from tests.support.scripted_runs import ScriptedRun, sum_rows, sums, write_jsonl

PREFILLED = """
from reasonray.methods.rest import accepted


async def begun(group):
    return [await group.play(sample=sample, prefill="Well. ") for sample in range(group.samples)]


class Prefilled:
    roles = ("generator",)

    async def round(self, r):
        await r.train("generator", accepted, await r.explore("attempt", begun))
"""
WORKED = 'roles.generator.examples=[{question: "1 + 1?", response: "2"}]'


def tokens_where(example, mask):
    return [token for token, marked in zip(example["input_ids"], mask, strict=True) if marked]


def test_the_mask_tells_sampled_tokens_from_supplied_ones(job, tmp_path):
    (tmp_path / "mine.py").write_text(PREFILLED)
    job |= {"method": f"{tmp_path}/mine.py:Prefilled"}
    run = ScriptedRun(job, "sampling.stop=[Q]", script=lambda *asked: f"{sums(*asked)}Q").go()
    decode = run.backend.renderer.decode
    examples = run.rows("examples")
    assert {example["policy"] for example in examples} == {"base", "adapters/generator/round-001"}
    for example in examples:
        sampled = tokens_where(example, example["sampled_mask"])
        assert decode(tokens_where(example, example["loss_mask"])) == f"Well. {decode(sampled)}<|im_end|>"
        assert len(example["logprobs"]) == len(sampled) > 0


@pytest.mark.parametrize("in_training", [True, False])
def test_an_examples_messages_render_to_its_tokens(job, in_training):
    run = ScriptedRun(job, "rounds=1", WORKED, f"roles.generator.examples_in_training={in_training}").go()
    renderer = run.backend.renderer
    assert run.rows("examples")
    for example in run.rows("examples"):
        messages = [tables.message_from_row(message) for message in example["messages"]]
        assert len(messages) == (4 if in_training else 2)
        assert renderer.render(messages, reply=False).rstrip() == renderer.decode(example["input_ids"])
        # The sampler saw the worked example, so its log-probabilities say nothing of a prompt without one.
        assert (example["logprobs"] is not None) == in_training


@pytest.mark.parametrize(
    ("template", "written", "reasoning", "answer"),
    [
        (None, "7", None, "7"),
        (None, "<think>Hm.</think> 7", "Hm.", "7"),
        (None, "<think>Hm. 7", "Hm. 7", ""),
        (ALWAYS_THINKING, "Hm.</think> 7", "Hm.", "7"),
        (ALWAYS_THINKING, "Hm. 7", "Hm. 7", ""),
    ],
)
def test_a_reply_is_stored_with_its_reasoning_apart(job, tmp_path, template, written, reasoning, answer):
    if template:
        job["model"] = str(make_model(tmp_path / "model", template=template))
    (turn,) = ScriptedRun(job, "rounds=0", script=lambda *_: written).go().rows("episodes")[0]["turns"]
    assert turn["text"] == (f"<think>\n{written}" if template else written)
    assert (turn["reply"]["reasoning_content"], turn["reply"]["content"]) == (reasoning, answer)


def test_tool_calls_and_their_results_survive_the_store(job):
    store = Store(str(ScriptedRun(job, "rounds=0").go().folder))
    episode = tables.read_episodes(store, "episodes/round-000/eval/000000.parquet")[0]

    def stored(arguments):
        call = {"id": "1", "type": "function", "function": {"name": "add", "arguments": arguments}}
        return [
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "content": "3", "tool_call_id": "1", "name": "add"},
        ]

    for arguments in ('{"a": 1}', {"a": 1}):  # OpenAI's form, and that of chat templates
        with_tools = replace(episode, turns=[replace(episode.turns[0], messages=stored(arguments))])
        tables.write_episodes(store, "tools.parquet", [with_tools], Tally())
        assert tables.read_episodes(store, "tools.parquet")[0].turns[0].messages == stored('{"a": 1}')


def test_source_and_id_name_one_task_where_files_number_their_rows_alike(job, tmp_path):
    for name, start in (("train", 0), ("eval", 100)):
        rows = [{"question": row["question"], "answer": row["answer"]} for row in sum_rows(start, 6)]
        write_jsonl(tmp_path / f"{name}.jsonl", rows)
    episodes = ScriptedRun(job, "rounds=1").go().rows("episodes")
    questions = {(e["source"], e["task_id"], e["turns"][0]["messages"][-1]["content"]) for e in episodes}
    assert len({task_id for _, task_id, _ in questions}) == 6
    assert len({(source, task_id) for source, task_id, _ in questions}) == len(questions) == 12
    assert {episode["env"] for episode in episodes} == {"plugins.py:LastNumber"}
