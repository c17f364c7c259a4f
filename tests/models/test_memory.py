"""The memory estimates, against published parameter counts and the tensors that real models hold."""

import peft
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from reasonray.config.training import Train
from reasonray.models import memory
from reasonray.models.loading import auto_class
from reasonray.models.shapes import shape_of
from reasonray.training.adapters import lora_config
from tests.support import models

KEYS = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
QWEN3 = {"vocab_size": 151_936, "head_dim": 128}
EXPERTS = {"num_experts": 128, "moe_intermediate_size": 768}


def counted(architecture, sizes=(), four_bit=False, **others):
    config = AutoConfig.for_model(architecture, **dict(zip(KEYS, sizes, strict=False)) | others)
    with torch.device("meta"):
        return shape_of(auto_class(config).from_config(config), four_bit=four_bit)


@pytest.mark.parametrize(
    ("architecture", "sizes", "others", "published"),
    [
        pytest.param("qwen2", (3584, 18944, 28, 28, 4), {"vocab_size": 152_064}, 7.61e9, id="Qwen2.5-7B"),
        pytest.param("qwen3_moe", (2048, 6144, 48, 32, 4), QWEN3 | EXPERTS, 30.5e9, id="Qwen3-30B-A3B"),
        pytest.param("deepseek_v3", (), {}, 671e9, id="DeepSeek-V3"),
        pytest.param("gpt2", (), {}, 124e6, id="GPT-2"),
    ],
)
def test_parameters_are_as_the_model_cards_give_them(architecture, sizes, others, published):
    assert counted(architecture, sizes, **others).parameters == pytest.approx(published, rel=0.005)


def test_a_model_of_8_billion_trains_on_16_gb_in_4_bits_only():
    def needed(four_bit):
        shape = counted("qwen3", (4096, 12288, 36, 32, 8), four_bit, **QWEN3)
        return memory.trainer_bytes(shape, Train(), workers=1, on_gpu=True, tokens=2048)

    assert needed(four_bit=True) < 14e9 and needed(four_bit=False) > 16e9


def test_only_a_hybrids_attention_layers_cache_each_token():
    sizes = (64, 128, 4, 2, 1)
    hybrid = counted("lfm2", sizes, layer_types=["conv", "conv", "conv", "full_attention"])
    assert 4 * hybrid.cached == counted("llama", sizes).cached


@pytest.fixture
def model(tiny):
    return AutoModelForCausalLM.from_pretrained(tiny)


def size_of(tensors):
    return sum(tensor.nbytes for tensor in tensors)


@pytest.mark.parametrize(("gpus", "dtype"), [(0, torch.float32), (1, torch.bfloat16)])
def test_an_engine_holds_the_weights_and_the_cache_of_one_context(model, gpus, dtype):
    cache = model.to(dtype)(torch.zeros(1, 400, dtype=torch.long), use_cache=True).past_key_values
    held = size_of(model.parameters()) + sum(size_of([layer.keys, layer.values]) for layer in cache.layers)
    estimate = memory.engine_bytes(shape_of(model), 400, gpus)
    assert estimate - memory.PROCESS_BYTES == pytest.approx(held, rel=0.01)


@pytest.mark.parametrize("full", [False, True], ids=["lora", "full"])
def test_a_trainer_holds_the_weights_their_gradients_and_adams_moments(model, full):
    shape = shape_of(model)
    settings = Train(full=full)
    if not full:
        model = peft.get_peft_model(model, lora_config(model, settings))
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained)
    models.plain_logprobs(model, [1, 2, 3]).sum().backward()
    optimizer.step()
    moments = [state[name] for state in optimizer.state.values() for name in ("exp_avg", "exp_avg_sq")]
    held = size_of([*model.parameters(), *(parameter.grad for parameter in trained), *moments])

    logits = 3 * torch.empty(512, shape.vocabulary).nbytes  # of one slice of tokens, with softmax and gradient
    estimate = memory.trainer_bytes(shape, settings, workers=1, on_gpu=False, tokens=0)
    assert estimate - memory.PROCESS_BYTES - logits == pytest.approx(held, rel=0.01)


def test_a_pass_on_a_cpu_is_allowed_what_autograd_keeps_of_it_and_at_most_twice_that(model):
    shape = shape_of(model)
    model = peft.get_peft_model(model, lora_config(model, Train()))

    def kept(tokens):
        storages = {}

        def note(tensor):
            storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            model.get_decoder()(torch.zeros(1, tokens, dtype=torch.long), use_cache=False)
        return sum(storages.values())

    def estimate(tokens):
        return memory.trainer_bytes(shape, Train(), workers=1, on_gpu=False, tokens=tokens)

    assert 1 <= (estimate(400) - estimate(200)) / (kept(400) - kept(200)) <= 2
