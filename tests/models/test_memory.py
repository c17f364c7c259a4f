"""The memory estimates, against published parameter counts and the tensors that real models hold."""

import peft
import pytest
import torch
from transformers import AutoModelForCausalLM

from reasonray.config.schema import Train
from reasonray.models import memory
from reasonray.training.adapters import lora_config
from tests.support import models

KEYS = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "num_key_value_heads")
QWEN3 = {"vocab_size": 151_936, "head_dim": 128}
UNTIED = {"tie_word_embeddings": False}
EXPERTS = {"num_experts": 128, "moe_intermediate_size": 768}


@pytest.mark.parametrize(
    ("sizes", "others", "published"),
    [
        pytest.param((576, 1536, 30, 9, 3), {"vocab_size": 49_152}, 135e6, id="SmolLM2-135M"),
        pytest.param((3584, 18944, 28, 28, 4), {"vocab_size": 152_064} | UNTIED, 7.61e9, id="Qwen2.5-7B"),
        pytest.param((5120, 25600, 64, 64, 8), QWEN3 | UNTIED, 32.8e9, id="Qwen3-32B"),
        pytest.param((2048, 6144, 48, 32, 4), QWEN3 | UNTIED | EXPERTS, 30.5e9, id="Qwen3-30B-A3B"),
    ],
)
def test_parameters_are_as_the_model_cards_give_them(sizes, others, published):
    shape = memory.Shape.of(dict(zip(KEYS, sizes, strict=True)) | others)
    assert shape.parameters == pytest.approx(published, rel=0.005)


@pytest.fixture
def model(tiny):
    return AutoModelForCausalLM.from_pretrained(tiny)


def size_of(tensors):
    return sum(tensor.nbytes for tensor in tensors)


@pytest.mark.parametrize(("gpus", "dtype"), [(0, torch.float32), (1, torch.bfloat16)])
def test_an_engine_holds_the_weights_and_the_cache_of_one_context(model, gpus, dtype):
    cache = model.to(dtype)(torch.zeros(1, 400, dtype=torch.long), use_cache=True).past_key_values
    held = size_of(model.parameters()) + sum(size_of([layer.keys, layer.values]) for layer in cache.layers)
    estimate = memory.engine_bytes(memory.Shape.of(model.config.to_dict()), 400, gpus)
    assert estimate - memory.PROCESS_BYTES == pytest.approx(held, rel=0.01)


@pytest.mark.parametrize("full", [False, True], ids=["lora", "full"])
def test_a_trainer_holds_the_weights_their_gradients_and_adams_moments(model, full):
    shape = memory.Shape.of(model.config.to_dict())
    settings = Train(full=full)
    if not full:
        model = peft.get_peft_model(model, lora_config(settings))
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
    shape = memory.Shape.of(model.config.to_dict())
    model = peft.get_peft_model(model, lora_config(Train()))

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
