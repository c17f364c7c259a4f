"""Runs whose chat templates have their own reasoning markers, rewrite earlier turns, or come from the job."""

import json

import numpy
import pytest
from safetensors.numpy import save_file
from transformers import AutoTokenizer

from reasonray import UserError
from reasonray.config.load import dump_job, load_job
from reasonray.core.records import SegmentedExample
from reasonray.results.export import export
from reasonray.rollout.pieces import pieces
from tests.support import models
from tests.support.scripted_runs import PLUGINS, ScriptedRun, trained_text, write_jsonl
from tests.support.templates import KINDS, chatml

ONE_TASK = ["rounds=1", "tasks.train.limit=1", "sampling.samples=1", "tasks.eval=null"]  # "0 + 0?"
GUESS = f"env={PLUGINS}:Guess"


def in_channels(reasoning, answer):
    return f"<|channel|>analysis<|message|>{reasoning}<|end|><|start|>assistant<|channel|>final<|message|>{answer}"


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return {kind: KINDS[kind].model(tmp_path_factory.mktemp("kind")) for kind in ("channels", "base")}


@pytest.fixture
def game(job, folders, tmp_path):
    """Three guesses find the number."""
    write_jsonl(tmp_path / "train.jsonl", [{"question": "game", "answer": 2}])
    return job | {"model": folders["channels"]}


def guesser(prompt, adapter, rng):
    return in_channels("hm", prompt.count("higher"))


def fails_half(prompt, adapter, rng):
    return guesser(prompt, adapter, rng) if "higher" in prompt or rng.random() < 0.5 else "<|channel|>analysis"


def exported(run, folder, kind):
    export(str(run.folder), str(folder), kind, 1, "generator", "float32")
    return [json.loads(line) for line in (folder / "train.jsonl").read_text().splitlines()]


def test_reasoning_in_a_channel_is_not_graded(job, folders):
    run = ScriptedRun(job | {"model": folders["channels"]}, *ONE_TASK, script=lambda *_: in_channels("0", "No.")).go()
    (episode,) = run.rows("episodes")
    assert (episode["outcome"], episode["turns"][0]["text"]) == ("wrong", "<think>\n0\n</think>\n\nNo.")


def test_each_reply_is_sampled_trained_and_exported_in_the_context_that_a_server_shows(game, tmp_path):
    run = ScriptedRun(game, GUESS, *ONE_TASK, script=guesser).go()
    tokenizer = AutoTokenizer.from_pretrained(game["model"])
    examples, rows = run.rows("examples"), exported(run, tmp_path / "chat", "chat")
    asked = {request.prompt_ids for request, _ in run.backend.requests}
    history = [{"role": "user", "content": "Guess."}]
    assert len(examples) == len(rows) == len(asked) == 3
    for guess, (example, row) in enumerate(zip(examples, rows, strict=True)):
        served = tokenizer.apply_chat_template(history, add_generation_prompt=True)["input_ids"]
        reply = tokenizer.encode(in_channels("hm", guess) + "<|return|>")
        assert tuple(served) in asked
        assert example["input_ids"] == served + reply == tokenizer.apply_chat_template(row["messages"])["input_ids"]
        assert example["loss_mask"] == example["sampled_mask"] == [False] * len(served) + [True] * len(reply)
        assert len(example["logprobs"]) == len(reply)
        assert "<|" not in json.dumps(row)
        history += [{"role": "assistant", "content": str(guess)}, {"role": "user", "content": "higher"}]


def test_a_pair_is_exported_with_both_episodes_whole(game, tmp_path):
    run = ScriptedRun(game, GUESS, *ONE_TASK, "sampling.samples=6", script=fails_half).go()
    (row,) = exported(run, tmp_path / "pairs", "preference")
    assert row["prompt"] == [{"role": "user", "content": "Guess."}]
    assert [message["content"] for message in row["chosen"]] == ["0", "higher", "1", "higher", "2"]
    assert "<|" not in json.dumps(row)


def test_dpo_on_rewritten_turns_is_refused_with_a_remedy_that_works(game, tmp_path):
    settings = [GUESS, *ONE_TASK, "sampling.samples=6", "train.objective=dpo"]
    with pytest.raises(UserError, match="chat_history=sampled"):
        ScriptedRun(game, *settings, script=fails_half).go()
    run = ScriptedRun(game, *settings, "chat_history=sampled", f"output={tmp_path}/other", script=fails_half).go()
    assert len(run.rows("examples")) == 1


def test_check_refuses_dpo_where_the_environment_says_that_it_has_several_turns(job, folders, tmp_path):
    write_jsonl(tmp_path / "train.jsonl", [{"question": "Echo.", "tests": [f"assert f({n}) == {n}" for n in range(3)]}])
    job |= {"model": folders["channels"], "env": {"name": "code", "attempts": 2}}
    assert any("rewrites earlier turns" in note for note in ScriptedRun(job, *ONE_TASK).prepared.tasks.notes)
    with pytest.raises(UserError, match="chat_history=sampled"):
        ScriptedRun(job, *ONE_TASK, "train.objective=dpo")


def test_ppo_takes_each_reply_in_its_own_context(game):
    run = ScriptedRun(game, GUESS, *ONE_TASK, "rounds=0", "ppo={steps: 1, gamma: 0.5}", script=guesser).go()
    examples = run.rows("examples")
    assert [example["rewards"] for example in examples] == [[0.25], [0.5], [1.0]]
    assert [example["segments"] for example in examples] == [[sum(example["loss_mask"])] for example in examples]


def test_pieces_keep_every_segments_return():
    mask = [False, False, True, True, False, True, True]
    actions = {"segments": [1] * 4, "rewards": [1, 2, 4, 8]}
    example = SegmentedExample("e", "e", "t", 1, "generator", 1.0, [*range(7)], mask, 2, rewinds=[(4, 3)], **actions)
    first, second = pieces(example, discount=0.5)
    assert (first.input_ids, first.prefix_length, first.rewards) == ([0, 1, 2, 3], 2, [1, 2 + 4 / 2 + 8 / 4])
    assert (second.input_ids, second.prefix_length, second.rewards) == ([0, 4, 5, 6], 1, [4, 8])


def test_what_one_family_wrote_another_learns_in_its_own_markers(job, folders):
    def script(prompt, adapter, rng):
        return "<think>Hm.</think>0" if "<|im_start|>" in prompt else in_channels("Hm.", 1)

    method = {"name": "rerest", "reflector": "prompted"}
    roles = {"reflector": {"model": job["model"]}}
    job |= {"model": folders["channels"], "method": method, "roles": roles}
    run = ScriptedRun(job, *ONE_TASK, script=script).go()
    (example,) = run.rows("examples")
    assert trained_text(run, example).endswith(f"[{in_channels('Hm.', 0)}<|return|>]")


def test_a_base_model_stops_before_the_users_turn_and_is_exported_with_its_template(job, folders, tmp_path):
    run = ScriptedRun(job | {"model": folders["base"]}, *ONE_TASK, script=lambda *_: " 0\n\nUser: 5").go()
    assert trained_text(run, run.rows("examples")[0]) == "User: 0 + 0?\n\nAssistant:[ 0<|endoftext|>]"
    assert any("has no chat template" in note for note in run.prepared.tasks.notes)
    save_file({"weight": numpy.zeros(1)}, run.folder / "adapters/generator/round-001/adapter_model.safetensors")
    export(str(run.folder), str(tmp_path / "out"), "adapter", 1, "generator", "float32")
    asked = [{"role": "user", "content": "0 + 0?"}]
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "out")
    assert tokenizer.apply_chat_template(asked, tokenize=False, add_generation_prompt=True) == run.prepared.prompt
    assert "--chat-template chat_template.jinja" in (tmp_path / "out/README.md").read_text()


def test_a_jobs_template_file_travels_as_text_and_may_not_change(job, folders, tmp_path):
    file = tmp_path / "mine.jinja"
    file.write_text(models.CHATML)
    job |= {"model": folders["base"], "chat_template": str(file)}
    run = ScriptedRun(job, "rounds=0").go()
    assert run.prepared.prompt.startswith("<|im_start|>user") and "mine.jinja" not in dump_job(load_job(job))
    file.write_text(chatml("Say: {{ m.content }}"))
    with pytest.raises(UserError, match="chat_template was"):
        ScriptedRun(job, "rounds=0").go()


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("missing.jinja", "chat_template: neither Jinja nor a text file"),
        ("{% for", "chat_template: this chat template cannot be used"),
        ("{{ messages[0].role }}", "leaves out the user's message"),
    ],
)
def test_a_bad_template_is_refused(job, template, message):
    with pytest.raises(UserError, match=message):
        ScriptedRun(job | {"chat_template": template})


def test_a_template_that_lies_with_the_processor_is_found(job, tmp_path):
    job["model"] = KINDS["base"].model(tmp_path / "wrapper")
    (tmp_path / "wrapper/chat_template.json").write_text(json.dumps({"chat_template": models.CHATML}))
    assert ScriptedRun(job).prepared.prompt.startswith("<|im_start|>user")
