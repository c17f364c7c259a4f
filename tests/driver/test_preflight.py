"""What `check` refuses before any GPU is paid for, and the defaults that follow the card."""

import json
import re
import shutil

import pytest

from reasonray.config.load import load_job
from reasonray.driver import preflight, quantization_checks
from reasonray.driver.resources import plan_resources
from reasonray.engines.base import EngineSpec
from reasonray.engines.vllm import engine_args
from reasonray.models.find import Weights
from tests.support import models
from tests.support.command import write_job
from tests.support.gpus import fake_gpu

SIZES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
SHAPES = {"1.5B": (1536, 8960, 28, 12, 2), "7B": (3584, 18944, 28, 28, 4), "8B": (4096, 12288, 36, 32, 8)}
SHAPES["32B"] = (5120, 25600, 64, 64, 8)


@pytest.fixture
def check(job, command, tiny, tmp_path, monkeypatch):
    """Checks the job with a model that has a large one's config, and no weights."""

    def run(size, *overrides, **config):
        if size:  # these have tests of their own, and are slow
            monkeypatch.setattr(preflight, "try_adapters", id)
            monkeypatch.setattr(preflight, "try_grading", lambda _: "")
            folder = shutil.copytree(tiny, tmp_path / size, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.saf*"))
            config |= dict(zip(SIZES, SHAPES[size], strict=True))
            config = {"head_dim": 128, "vocab_size": 152_000, "max_position_embeddings": 131_072} | config
            (folder / "config.json").write_text(json.dumps(json.loads((tiny / "config.json").read_text()) | config))
            overrides = (f"model={folder}", *overrides)
        status, out, err = command("check", write_job(tmp_path / "job.yaml", job), *overrides)
        return status, out + err

    return run


@pytest.mark.parametrize(
    ("size", "overrides", "remedies"),
    [
        ("7B", "gpus=1 engine.accelerator=L4 train.full=true", ["train.full=false", "train.fsdp=true gpus=32"]),
        ("7B", "gpus=1 gpu_memory=80 train.full=true", ["train.full=false", "train.fsdp=true gpus=2"]),
        ("7B", "gpus=4 engine.accelerator=A100 train.full=true", ["train.full=false", "train.fsdp=true"]),
        ("7B", "engine.accelerator=L4 train.micro_batch_tokens=32768", ["train.micro_batch_tokens=null"]),
        ("8B", "gpus=2 engine.accelerator=L4 engine.context=131072", ["engine.context=32768", "engine.gpus=2"]),
        ("8B", "gpus=1 engine.accelerator=L4 engine.gpus=0.5", ["engine.gpus=1", "quantization=4bit"]),
        ("32B", "gpus=4 engine.accelerator=L40S train.fsdp=true", ["engine.gpus=2"]),
    ],
)
def test_a_plan_that_cannot_fit_is_refused_and_each_remedy_that_it_names_works(check, size, overrides, remedies):
    status, said = check(size, *overrides.split())
    assert status == 2 and "cannot fit" in said
    assert re.findall(r"[\w.]+=\w+(?: gpus=\d+)?", said) == remedies
    for remedy in remedies:
        assert check(size, *overrides.split(), *remedy.split())[0] == 0


def test_a_model_too_large_for_this_machine_is_refused_unless_the_job_is_for_gpus(check):
    status, said = check("32B", vocab_size=10**9)
    assert status == 2 and "this machine has" in said and "for a cluster" in said
    assert "set engine.accelerator or gpu_memory" in check("32B", "gpus=8")[1]


def test_this_machines_gpu_is_measured(check, monkeypatch):
    fake_gpu(monkeypatch)
    assert "a GPU has 22.5" in check("7B", "train.full=true")[1]


def test_batches_and_passes_follow_the_card(check):
    def sizes(card):
        said = check("8B", "gpus=1", f"engine.accelerator={card}")[1]
        return tuple(map(int, re.search(r"batches of (\d+), and training passes of (\d+)", said).groups()))

    assert [sizes(card) for card in ("L4", "H100")] == [(256, 1024), (1024, 16384)]


@pytest.mark.parametrize(
    ("size", "overrides", "said"),
    [
        ("1.5B", ["gpus=8", "engine.gpus=8"], "engine.gpus: the attention heads"),
        ("7B", ["engine.gpus=8"], "choose from: 1, 2, 4"),
        ("1.5B", ["gpus=3", "engine.gpus=3"], "choose from: 1, 2, 4, 6"),  # 12 heads divide, but not 2 key heads
        (None, ["gpus=1", "engine.accelerator=T4"], "cannot compute in bfloat16"),
        (None, ["gpus=1", "sampling.stop=[a, b, c, d, e]"], "sampling.stop: vLLM takes at most 4"),
        (None, ["engine.kind=vllm", "evaluation.temperature=2.5"], "evaluation.temperature: vLLM takes at most 2"),
    ],
)
def test_what_vllm_would_refuse(check, size, overrides, said):
    status, error = check(size, *overrides)
    assert status == 2 and said in error


def test_the_transformers_engine_has_none_of_vllms_limits(check):
    assert check(None, "sampling.stop=[a, b, c, d, e]", "sampling.temperature=3")[0] == 0


@pytest.mark.parametrize(
    ("stored", "overrides", "said"),
    [
        ({"quant_method": "awq"}, "", "quantized with awq, which cannot be trained; name the model that it was made"),
        ({"quant_method": "gptq"}, "rounds=0", "quantized with gptq, which only vLLM serves"),
        ({"quant_method": "bitsandbytes", "load_in_8bit": True}, "", "quantized with 8-bit bitsandbytes"),
        ({"quant_method": "fp8"}, "quantization=4bit", "already quantized, with fp8; set quantization=null"),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, "train.full=true", "set train.full=false"),
        ({"quant_method": "bitsandbytes", "load_in_4bit": True}, "gpus=2 engine.gpus=2", "vLLM cannot spread"),
    ],
)
def test_a_quantized_checkpoint_that_could_not_be_loaded(check, stored, overrides, said):
    status, error = check("1.5B", *overrides.split(), quantization_config=stored)
    assert status == 2 and said in error


def test_4_bits_need_their_packages(check, monkeypatch):
    monkeypatch.setattr(quantization_checks, "find_spec", {"vllm": True}.get)
    assert "reasonray[qlora]" in check("8B", "quantization=4bit")[1]
    on_a_cluster = ("8B", "quantization=4bit", "gpus=1", "gpu_memory=15")
    assert "pip install vllm-bnb-plugin" in check(*on_a_cluster, "pip=[bitsandbytes]")[1]
    status, said = check(*on_a_cluster, "pip=[bitsandbytes, vllm-bnb-plugin]")
    assert status == 0 and "in 4 bits" in said


def test_an_adapter_that_peft_refuses(check, tmp_path):
    folder = models.make_model(tmp_path / "mamba", "mamba")
    status, said = check(None, f"model={folder}", "train.lora.targets=[out_proj]")
    assert status == 2 and "train.lora.targets: no adapter can be put on" in said


@pytest.mark.parametrize(
    ("setup", "score", "status", "said"),
    [
        ("return 1", "return state", 0, "is correct, with reward 1"),
        ("open('no-such-file')", "return 1", 2, "no-such-file"),
        ("return 1", "return row['gold']", 2, "KeyError: 'gold'"),
    ],
)
def test_the_rewards_setup_and_one_grading_are_run(check, tmp_path, setup, score, status, said):
    (tmp_path / "mine.py").write_text(f"def setup():\n    {setup}\ndef score(row, response, state):\n    {score}\n")
    found = check(None, "env=mine.py:score")
    assert found[0] == status and said in found[1]


@pytest.mark.parametrize(
    ("overrides", "sleeps"),
    [
        ("gpus=8", True),
        ("gpus=8 engine.sleep=false", False),
        ("gpus=0", False),
        ("gpus=1 engine.kind=transformers", False),
        ("gpus=8 engine.gpus=2", False),
        ("gpus=8 env_workers.gpus=0.25", False),  # these would take the share that is meant for the trainer
        ("gpus=8 engine.replicas=4 train.workers=4", False),  # side by side, so none need make way
    ],
)
def test_engines_sleep_by_default_where_they_can(job, overrides, sleeps):
    assert plan_resources(load_job(job, overrides.split()), ["generator"], 0).sleeps == sleeps


def test_vllm_measures_its_own_memory_unless_it_shares_a_gpu():
    whole, half = (engine_args(EngineSpec("vllm", Weights("m"), 512, gpus=gpus)) for gpus in (1, 0.5))
    assert "gpu_memory_utilization" not in whole and half["gpu_memory_utilization"] == 0.45


def test_check_says_how_a_model_is_batched_and_when_vllm_takes_another_rope(check):
    assert "Batches   in training, packed" in check("7B", "gpus=8")[1]
    layers = ["linear_attention"] * SHAPES["7B"][SIZES.index("num_hidden_layers")]
    assert "padded, because of the model's linear_attention layers" in check("7B", "gpus=8", layer_types=layers)[1]
    factors = {"short_factor": [1.0] * 64, "long_factor": [2.0] * 64, "original_max_position_embeddings": 4096}
    rope = {"rope_type": "longrope", "rope_theta": 1e4, **factors}
    assert "set engine.context=4096" in check("7B", "gpus=8", "engine.context=8192", rope_parameters=rope)[1]
    assert "long rope" not in check("7B", "gpus=8", "engine.context=4096", rope_parameters=rope)[1]
