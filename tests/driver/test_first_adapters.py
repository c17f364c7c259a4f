"""A job's `adapter`: any PEFT LoRA adapter of its model, wherever it lies."""

import json
import shutil
from unittest.mock import Mock

import huggingface_hub
import peft
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from reasonray.backends.ray.submit import _gather_files
from reasonray.config.load import load_job
from reasonray.core.errors import UserError
from reasonray.core.records import Policy
from reasonray.driver.prepare import prepare
from reasonray.driver.session import open_run
from reasonray.models.find import Weights
from tests.support import examples, models
from tests.support.scoring import scores, served
from tests.support.scripted_runs import ScriptedRun


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def foreign(model, folder, pickled=False, **settings):
    """Saves an adapter that PEFT alone has made, and returns the model with it."""
    config = peft.LoraConfig(**{"target_modules": ["q_proj", "down_proj"], "init_lora_weights": False} | settings)
    adapted = peft.get_peft_model(AutoModelForCausalLM.from_pretrained(model), config)
    adapted.save_pretrained(folder, safe_serialization=not pickled)
    return adapted


def edit_config(folder, **changes):
    file = folder / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def prepared_with(job, adapter):
    return prepare(load_job(job | {"adapter": str(adapter)}))


def test_other_ranks_scales_and_targets_are_served_and_trained_on_as_peft_has_them(job, tiny, tmp_path):
    patterns = {"rank_pattern": {"down_proj": 40}, "alpha_pattern": {"layers.0.self_attn.q_proj": 3}}
    adapted = foreign(tiny, tmp_path / "theirs", pickled=True, r=4, use_rslora=True, lora_dropout=0.1, **patterns)
    prepared = prepared_with(job, tmp_path / "theirs")
    copy = prepared.first_adapters["generator"].copy
    assert prepared.lora_rank == 40 and scores(adapted) == served(Weights(str(tiny)), copy)

    start = Policy(adapter=str(copy))
    examples.train(tiny, tmp_path, "ours", examples.random_examples(1), start, learning_rate=1e-9)
    assert scores(adapted) == served(Weights(str(tiny)), tmp_path / "ours")


def test_a_run_keeps_a_copy_resumes_by_its_contents_and_is_itself_an_adapter(job, tiny, tmp_path):
    foreign(tiny, tmp_path / "theirs")
    job |= {"adapter": str(tmp_path / "theirs"), "rounds": 0}
    prepared = prepare(load_job(job))
    with open_run(prepared, lambda *_: Mock(trackers=[])):
        assert len(load_file(tmp_path / "run" / prepared.start.adapter / "adapter_model.safetensors")) == 8
    ScriptedRun(job).go()

    second = prepared_with(job | {"output": str(tmp_path / "second")}, tmp_path / "run")
    assert (second.first_adapters["generator"].copy / "adapter_config.json").exists()
    moved = shutil.move(tmp_path / "theirs", tmp_path / "moved")
    assert not ScriptedRun(job | {"adapter": str(moved)}).go().backend.chunks
    edit_config(moved, lora_alpha=1)
    with pytest.raises(UserError, match="the first weights changed"):
        ScriptedRun(job | {"adapter": str(moved)}).go()


def test_a_hub_name_is_downloaded(job, tiny, tmp_path, monkeypatch):
    foreign(tiny, tmp_path / "commit", r=24)
    asked = []

    def download(name, file, revision=None):
        asked.append((name, revision))
        return str(tmp_path / "commit" / file)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert prepared_with(job, "someone/adapter").lora_rank == 24
    assert asked == [("someone/adapter", None), ("someone/adapter", "commit")]
    (tmp_path / "commit/probe.json").write_text("{}")  # as after a download of a whole exported adapter
    assert prepared_with(job, "someone/adapter").start.adapter.startswith("imported/")


def test_submit_ships_the_adapter_without_its_checkpoints(job, tiny, tmp_path):
    foreign(tiny, tmp_path / "theirs")
    (tmp_path / "theirs/checkpoint-10").mkdir()
    sent = tmp_path / "sent"
    shipped = sent / _gather_files(load_job(job | {"adapter": str(tmp_path / "theirs")}), sent)["adapter"]
    assert {file.name for file in shipped.iterdir()} == {"adapter_config.json", "adapter_model.safetensors"}
    assert prepared_with(job, shipped).fingerprints() == prepared_with(job, tmp_path / "theirs").fingerprints()

    for name in ("probe.json", ".env"):
        (tmp_path / "theirs" / name).write_text("{}")
    _gather_files(load_job(job | {"adapter": str(tmp_path / "theirs")}), sent)
    assert (shipped / "probe.json").exists() and not (shipped / ".env").exists()


def test_one_of_another_base_is_refused(job, tiny, tmp_path):
    foreign(models.make_model(tmp_path / "wider", intermediate_size=32), tmp_path / "a")
    with pytest.raises(UserError, match=r"adapter of another model .* has widths"):
        prepared_with(job, tmp_path / "a")

    foreign(models.make_model(tmp_path / "twin", initializer_range=0.2), tmp_path / "b")
    with pytest.raises(UserError, match=r"was trained on '.*twin'"):
        prepared_with(job, tmp_path / "b")
    edit_config(tmp_path / "b", base_model_name_or_path="someone/other-model")
    with pytest.raises(UserError, match="was trained on 'someone/other-model'"):
        prepared_with(job, tmp_path / "b")

    foreign(shutil.copytree(tiny, tmp_path / "copy"), tmp_path / "c")
    assert prepared_with(job, tmp_path / "c").start.adapter


@pytest.mark.parametrize(
    ("settings", "said"), [({"use_dora": True}, "uses use_dora"), ({"modules_to_save": ["norm"]}, "also holds")]
)
def test_what_is_more_than_lora_is_refused_with_the_remedy(job, tiny, tmp_path, settings, said):
    foreign(tiny, tmp_path / "theirs", **settings)
    with pytest.raises(UserError, match=f"{said}.*merge it"):
        prepared_with(job, tmp_path / "theirs")


def test_a_folder_that_holds_no_whole_adapter_is_refused(job, tiny, tmp_path):
    with pytest.raises(UserError, match="neither a run folder nor an adapter"):
        prepared_with(job, tiny)
    foreign(tiny, tmp_path / "theirs")
    torch.save({}, tmp_path / "theirs/adapter_model.safetensors")
    with pytest.raises(UserError, match="cannot be read"):
        prepared_with(job, tmp_path / "theirs")
