import json
import re
import shutil

import pytest
import torch
from datasets import load_dataset
from transformers import AutoModelForCausalLM, AutoTokenizer

from reasonray.results.format_1_chats import Reader
from reasonray.store.tables import message_from_row
from tests.results.runs import RELEASE_1, a_job, lines, really_trained
from tests.support import models
from tests.support.scripted_runs import PLUGINS, ScriptedRun


@pytest.fixture(scope="module")
def trained(tiny, tmp_path_factory):
    return really_trained(tiny, tmp_path_factory.mktemp("trained"))


def as_chat(stored):
    return [message_from_row(message) for message in stored]


def asked(run):
    """Each eval episode's messages, and the tokens that the run's engine answered with."""
    turns = [episode["turns"][0] for episode in run.rows("episodes", stage="eval")]
    return [turn["messages"] for turn in turns], [turn["completion_ids"] for turn in turns]


def follow_the_card(folder, monkeypatch):
    monkeypatch.chdir(folder)
    exec(re.search(r"\n```python\n(.*?)\n```", (folder / "README.md").read_text(), re.DOTALL)[1], names := {})
    return names


def answers(model, tokenizer, prompts, **options):
    inputs = [tokenizer.apply_chat_template(p, add_generation_prompt=True, return_tensors="pt") for p in prompts]
    return [model.generate(**i, max_new_tokens=12, **options)[0, i["input_ids"].shape[1] :].tolist() for i in inputs]


@pytest.mark.parametrize("kind", ["adapter", "merged", "full", "tied", "4bit"])
def test_plain_transformers_gives_the_runs_answers(command, trained, tiny, tmp_path, monkeypatch, kind):
    run, flags = trained, ["--as=merged"] * (kind in ("merged", "tied"))
    if kind == "full":
        run = really_trained(tiny, tmp_path, "train.full=true")
        assert "--as merged" in command("export", run.folder, "out", "--as=adapter")[2]
    elif kind == "4bit":
        monkeypatch.setattr("bitsandbytes.nn.modules.has_avx512bf16", lambda: False)  # which would compute in 16 bits
        run = really_trained(tiny, tmp_path, "quantization=4bit")
    elif kind == "tied":
        tiny = models.make_model(tmp_path / "tied", tie_word_embeddings=True)
        run = really_trained(tiny, tmp_path, "train.lora.targets=[lm_head, v_proj]")
    assert command("export", run.folder, "out", "--round=0", *flags)[0] == 0
    assert (tmp_path / "out/adapter_config.json").exists() == (kind in ("adapter", "4bit"))
    card, (prompts, replies) = follow_the_card(tmp_path / "out", monkeypatch), asked(run)
    (trained_on,) = run.rows("episodes", stage="validation", task_id="t0")[0]["turns"]
    assert (card["messages"], card["reply"]) == (as_chat(trained_on["messages"]), trained_on["text"])
    text = (tmp_path / "out/README.md").read_text()
    assert str(tmp_path.parent) not in text and not any(prompt[-1]["content"] in text for prompt in prompts)
    stop = {"eos_token_id": run.backend.renderer.end_of_turn} if kind in ("adapter", "4bit") else {}
    assert answers(card["model"], card["tokenizer"], prompts, **stop) == replies
    assert answers(AutoModelForCausalLM.from_pretrained(tiny), card["tokenizer"], prompts, **stop) != replies


def test_the_card_says_that_programs_must_be_run_if_replies_named_strategies(command, trained, tiny, tmp_path):
    code = {"name": "code", "program": True, "examples": [{"question": "One?", "response": "print(1)"}]}
    smart = really_trained(tiny, tmp_path, f"method={json.dumps({'name': 'smart', 'strategies': [code]})}")
    for name, run in {"plain": trained, "smart": smart}.items():
        assert command("export", run.folder, name, "--round=0")[0] == 0
    assert "a way to answer: `code`. If one of those" in (tmp_path / "smart/README.md").read_text()
    assert "program" not in (tmp_path / "plain/README.md").read_text()


@pytest.mark.vllm
def test_vllm_gives_the_runs_answers(command, trained, tmp_path, monkeypatch):
    """One engine serves both: a second run trains its adapter on the first one's merged model."""
    from vllm import LLM, SamplingParams
    from vllm.lora.request import LoRARequest

    assert command("export", trained.folder, "merged", "--as=merged")[0] == 0
    second = really_trained(tmp_path / "merged", tmp_path / "second", "roles.generator.system=Sum.", "seed=1")
    assert command("export", second.folder, "adapter", "--round=0")[0] == 0 and asked(second)[1] != asked(trained)[1]
    local = {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "VLLM_NO_USAGE_STATS": "1"}
    for name, value in (local | {"VLLM_CPU_KVCACHE_SPACE": "1", "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}).items():
        monkeypatch.setenv(name, value)
    llm = LLM("merged", dtype="float32", enforce_eager=True, enable_lora=True, max_model_len=256, max_num_seqs=4)
    for run, adapter in ((trained, None), (second, LoRARequest("tuned", 1, str(tmp_path / "adapter")))):
        prompts, replies = asked(run)
        outputs = llm.chat(prompts, SamplingParams(temperature=0, max_tokens=12), lora_request=adapter)
        assert [list(output.outputs[0].token_ids) for output in outputs] == replies


def test_the_card_has_the_chosen_rounds_figures_and_names_stay_text(command, rerest, trained, tmp_path):
    folder = shutil.copytree(rerest.folder, tmp_path / "a`<img src=x>\n# b")
    adapter = folder / "adapters/generator/round-001"
    shutil.copytree(trained.folder / "adapters/generator/round-000", adapter, dirs_exist_ok=True)
    assert command("export", folder, "out", "--round=1", "--as=merged", "--dtype=bfloat16")[0] == 0
    card, (before, after, _) = (tmp_path / "out/README.md").read_text(), (r.eval["eval"] for r in rerest.summary.rounds)
    assert re.search(rf"\| 12 +\| {before.accuracy:.1%} \(.*\| {after.accuracy:.1%} \({after.low:.1%} to ", card)
    assert "# `a'<img src=x> # b`, round 1" in card and str(tmp_path.parent) not in card and "rounded to" in card
    assert AutoModelForCausalLM.from_pretrained("out").dtype == torch.bfloat16


def tokens(tokenizer, messages):
    return tuple(tokenizer.apply_chat_template(messages)["input_ids"][:-1])  # without the template's last newline


@pytest.mark.parametrize("role", ["generator", "reflector"])
def test_chat_data_is_what_the_role_trained_on_each_once(command, rerest, roomy, tmp_path, role):
    assert command("export", rerest.folder, "out", "--as=chat", f"--role={role}")[0] == 0
    data, tokenizer = load_dataset("out", split="train", cache_dir=tmp_path), AutoTokenizer.from_pretrained(roomy)
    examples = {tuple(example["input_ids"]) for example in rerest.rows("examples", role=role)}
    assert sorted(tokens(tokenizer, row["messages"]) for row in data) == sorted(examples)


def test_trl_trains_on_both_formats(command, rerest, roomy, tmp_path):
    from trl import DPOConfig, DPOTrainer, SFTConfig, SFTTrainer

    for kind, trainer, config in (("chat", SFTTrainer, SFTConfig), ("preference", DPOTrainer, DPOConfig)):
        assert command("export", rerest.folder, kind, f"--as={kind}", "--round=1")[0] == 0
        data = load_dataset(kind, split="train", cache_dir=tmp_path)
        args = config("trl", max_steps=1, use_cpu=True, bf16=False, report_to=[], save_strategy="no")
        tokenizer = AutoTokenizer.from_pretrained(roomy)
        assert trainer(roomy, args=args, train_dataset=data, processing_class=tokenizer).train().training_loss > 0
    episodes = {episode["episode_id"]: episode for episode in rerest.rows("episodes", round=1)}
    for row in data:
        good, bad = episodes[row["episode_id"]], episodes[row["rejected_episode_id"]]
        assert (good["outcome"], bad["outcome"], bad["stage"]) == ("correct", "wrong", "attempt")
        assert good["parent_id"] in (None, bad["episode_id"]) and row["prompt"] == as_chat(bad["turns"][0]["messages"])
        assert [row[side][0]["content"] for side in ("chosen", "rejected")] == [
            e["turns"][-1]["text"] for e in (good, bad)
        ]
    assert any("/repair/" in name for name in data["episode_id"])


def test_pairs_of_several_turns_are_those_of_dpo_and_ppo_adds_none(command, roomy, tmp_path):
    job = a_job(roomy, tmp_path, 3, 1, env=f"{PLUGINS}:Guess", rounds=1, ppo={"steps": 1, "tasks_per_step": 3})

    def script(prompt, adapter, rng):
        return "9" * 200 if rng.random() < 0.15 else str(rng.choice([0, 2, 4, 100]))

    run = ScriptedRun(job, "train.objective=dpo", "sampling.samples=6", script=script).go()
    tokenizer, examples = AutoTokenizer.from_pretrained(roomy), run.rows("examples", round=1)
    assert command("export", run.folder, "pairs", "--as=preference")[0] == 0 and run.rows("examples", round=2)
    rows = {row["episode_id"]: row for row in lines((tmp_path / "pairs/train.jsonl").read_text())}
    assert len(rows) == len(examples) and any(len(row["chosen"]) > 1 < len(row["rejected"]) for row in rows.values())
    for example in examples:
        row, prefix = rows[example["episode_id"]], example["input_ids"][: example["prefix_length"]]
        assert tokens(tokenizer, row["prompt"] + row["chosen"]) == tuple(example["input_ids"])
        assert tokens(tokenizer, row["prompt"] + row["rejected"])[:-1] == tuple(prefix + example["rejected_ids"])
    code, _, said = command("export", run.folder, "chat", "--as=chat")
    assert code == 0 and "those that DPO paired" in said
    assert "no failure to pair it with" in (tmp_path / "chat/README.md").read_text()
    assert {row["round"] for row in lines((tmp_path / "chat/train.jsonl").read_text())} == {1}


DATED = "<|im_start|>system\nToday is {{ strftime_now('%d %b %Y') }}.<|im_end|>\n" + models.CHATML
NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}" + models.CHATML


@pytest.mark.parametrize("template", [models.CHATML, models.THINKING, models.ALWAYS_THINKING, DATED, NO_SYSTEM])
def test_prompts_are_read_back_under_any_template(template):
    tokenizer = models.make_tokenizer(template)
    roles = ["system"] * (template != NO_SYSTEM) + ["user", "assistant"] * 8 + ["user"]
    messages = [{"role": role, "content": f"user\n({n}) \\1 .* é\n"} for n, role in enumerate(roles)]
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert Reader(tokenizer, {}, []).prompt(ids) == messages


def test_mistakes_are_named_and_nothing_is_lost(command, rerest, tiny, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/README.md").write_text("mine")
    changed = ScriptedRun(a_job(shutil.copytree(tiny, tmp_path / "model"), tmp_path, 2, 1, rounds=1)).go().folder
    (tmp_path / "model/generation_config.json").write_text("{}")
    for arguments, message in [
        ([rerest.folder, "mine", "--as=chat"], "new or empty folder"),
        ([rerest.folder, "mine/README.md"], "new or empty folder"),
        ([rerest.folder, "mine/README.md/out"], "exporting to mine/README.md/out"),
        ([rerest.folder, "out", "--round=0"], "no trained generator in round 0"),
        ([rerest.folder, "out", "--round=3"], "has rounds 0 to 2"),
        ([rerest.folder, "out", "--role=reflecter"], "did you mean 'reflector'"),
        ([rerest.folder, "out", "--role=reflecter", "--as=chat"], "did you mean 'reflector'"),
        ([rerest.folder, "out", "--role=reflector", "--as=preference"], "beside a worse first attempt"),
        ([RELEASE_1, "out"], "holds no weights"),
        ([changed, "out", "--as=preference"], "has changed since this run used it"),
    ]:
        code, _, err = command("export", *arguments)
        assert code == 2 and message in err
    assert (tmp_path / "mine/README.md").read_text() == "mine" and not list(tmp_path.glob("out/*"))
