"""Adapters on each kind of model: which layers they reach, and that every reader of one computes the same."""

import json

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file

from reasonray.config.training import Train
from reasonray.core.errors import UserError
from reasonray.core.records import Policy
from reasonray.models.find import Weights
from reasonray.models.layers import lora_targets
from reasonray.models.loading import empty_model
from reasonray.results.merge import save_merged
from reasonray.store.files import Store
from reasonray.training.requests import TrainRequest
from reasonray.training.trainer import Trainer
from tests.support import examples, models
from tests.support.scoring import scores, served

ATTENTION = {"q_proj", "k_proj", "v_proj", "o_proj"}
DENSE = ATTENTION | {"gate_proj", "up_proj", "down_proj"}
# With three layers, PEFT has enough targets to shorten their names.
SHARED_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "num_hidden_layers": 3}
SHARED_EXPERTS |= {"moe_intermediate_size": 16, "shared_expert_intermediate_size": 16}
MAMBA = {"mamba_d_ssm": 32, "mamba_n_heads": 4, "mamba_d_head": 8, "mamba_d_state": 4, "mamba_chunk_size": 16}
TOWER = {"hidden_size": 16, "intermediate_size": 16}
PIXTRAL = TOWER | {"model_type": "pixtral", "num_hidden_layers": 1, "num_attention_heads": 2, "head_dim": 8}
QWEN_TOWER = TOWER | {"depth": 1, "num_heads": 2, "out_hidden_size": 64, "num_position_embeddings": 4}


def make_wrapper(folder, wrapper, architecture, tower, **changes):
    text_config = transformers.AutoConfig.from_pretrained(models.make_model(folder, architecture, **changes))
    config = transformers.AutoConfig.for_model(wrapper, text_config=text_config.to_dict(), vision_config=tower)
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    return folder


KINDS = {
    "experts": lambda folder: models.make_model(folder, "qwen2_moe", **SHARED_EXPERTS),
    "hybrid": lambda folder: models.make_model(folder, "falcon_h1", num_hidden_layers=1, **MAMBA),
    "wrapper": lambda folder: make_wrapper(folder, "mistral3", "ministral3", PIXTRAL),
}


def train(weights, folder):
    request = TrainRequest(weights, [], Policy(), "adapter", Train(epochs=1, learning_rate=1e-2), 0)
    Trainer(Store(str(folder)), torch.device("cpu")).train(request, examples.table(examples.random_examples(1)), id)
    return folder / "adapter"


@pytest.mark.parametrize("kind", KINDS)
def test_the_engine_peft_and_merged_weights_agree(kind, tmp_path):
    weights = Weights(str(KINDS[kind](tmp_path / "model")))
    auto = transformers.AutoModelForImageTextToText if kind == "wrapper" else transformers.AutoModelForCausalLM
    adapter = train(weights, tmp_path)
    adapted = {key.rpartition(".lora_")[0] for key in load_file(adapter / "adapter_model.safetensors")}
    assert {name.rpartition(".")[2] for name in adapted} == DENSE
    assert not [name for name in adapted if ".experts" in name or "vision" in name]

    expected = served(weights, adapter)
    in_peft = peft.PeftModel.from_pretrained(auto.from_pretrained(weights.name), adapter)
    assert scores(in_peft) == expected and not in_peft.peft_config["default"].target_parameters
    save_merged(weights, adapter, [0], "float32", tmp_path / "merged")
    assert scores(auto.from_pretrained(tmp_path / "merged")) == expected


def test_ppo_leaves_routed_experts_alone(tmp_path):
    examples.Steps(KINDS["experts"](tmp_path / "model"), tmp_path, "ppo", examples.PPO).take(examples.segmented(2))
    tensors = load_file(tmp_path / "ppo-1/adapter_model.safetensors")
    assert all(tensor.any() for tensor in tensors.values()) and not [key for key in tensors if ".experts" in key]


def test_a_language_model_that_also_loads_alone_gets_the_names_of_both(tmp_path):
    attention = {"num_hidden_layers": 1, "layer_types": ["full_attention"]}
    rope = {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.25, "mrope_section": [2, 1, 1]}
    folder = make_wrapper(tmp_path / "model", "qwen3_5", "qwen3_5_text", QWEN_TOWER, rope_parameters=rope, **attention)
    adapter = train(Weights(str(folder)), tmp_path)
    expected = served(Weights(str(folder)), adapter)
    for auto in (transformers.AutoModelForCausalLM, transformers.AutoModelForImageTextToText):
        assert scores(peft.PeftModel.from_pretrained(auto.from_pretrained(folder), adapter)) == expected


def test_named_targets_reach_neither_towers_nor_experts(tmp_path):
    wrapper = empty_model(Weights(str(KINDS["wrapper"](tmp_path / "wrapper"))))
    assert lora_targets(wrapper, ["q_proj"]) == [f"model.language_model.layers.{n}.self_attn.q_proj" for n in (0, 1)]
    routed = empty_model(Weights(str(models.make_model(tmp_path / "routed", "mixtral", num_local_experts=2))))
    with pytest.raises(UserError, match="experts take no adapter"):
        lora_targets(routed, ["down_proj"])


@pytest.mark.parametrize(("architecture", "stored"), [("llama", True), ("gpt2", False)])
def test_in_4_bits_all_hold_the_same_rounded_base(architecture, stored, tmp_path):
    original = models.make_model(tmp_path / "model", architecture)
    weights = Weights(str(original), quantization="4bit")
    if stored:
        config = transformers.BitsAndBytesConfig(load_in_4bit=True)
        rounded = transformers.AutoModelForCausalLM.from_pretrained(original, quantization_config=config)
        rounded.save_pretrained(tmp_path / "4bit")
        models.make_tokenizer().save_pretrained(tmp_path / "4bit")
        weights = Weights(str(tmp_path / "4bit"), quantization="4bit")
    adapter = train(weights, tmp_path)
    assert json.loads((adapter / "probe.json").read_text())["dtype"] == "4bit"

    expected = served(weights, adapter)
    save_merged(weights, adapter, [0], "float32", tmp_path / "merged")
    assert scores(transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "merged")) == expected
    save_merged(Weights(str(original)), adapter, [0], "float32", tmp_path / "unrounded")
    assert scores(transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "unrounded")) != expected
