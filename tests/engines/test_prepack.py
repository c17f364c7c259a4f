"""Prepacked CPU weights compute what the plain ones do."""

import pytest
import torch

from reasonray.engines.prepack import prepack


def projection(dtype, scale=1, bias=True):
    torch.manual_seed(0)
    model = torch.nn.ModuleDict({"up_proj": torch.nn.Linear(72, 250, bias)}).requires_grad_(False)
    model.up_proj.weight.normal_(0, 0.05 * scale)
    return model.to(dtype).float()


@pytest.mark.parametrize("saved_as", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("scale", [1, 1e-5, 4e5], ids=["usual", "tiny", "huge"])
@pytest.mark.parametrize("bias", [False, True])
def test_a_prepacked_projection_keeps_the_precision_of_float32(saved_as, scale, bias):
    model = projection(saved_as, 1 if saved_as == torch.float16 else scale, bias)
    inputs = [torch.randn(shape) for shape in [(1, 1, 72), (1, 130, 72), (0, 72)]] + [torch.randn(72, 5).T]
    expected = list(map(model.up_proj, inputs))
    with torch.inference_mode():
        prepack(model)
        for prepacked, plain in zip(map(model.up_proj, inputs), expected, strict=True):
            assert prepacked.shape == plain.shape and (prepacked - plain).norm() <= 1e-6 * plain.norm()


@pytest.mark.skipif(torch.backends.quantized.engine != "x86", reason="needs FBGEMM")
def test_weights_saved_in_bfloat16_are_held_in_16_bits_alone():
    model = projection(torch.bfloat16)
    prepack(model)
    assert model.up_proj.forward.func is torch.ops.quantized.linear_dynamic_fp16 and not model.up_proj.weight.numel()
