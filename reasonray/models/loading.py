"""Making a Transformers model: from saved weights, with random weights, or with no weights at all."""

from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, BitsAndBytesConfig
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

from reasonray.core.errors import UserError
from reasonray.models import devices, products, quantization
from reasonray.models.find import Weights
from reasonray.models.kernels import fuse_norms
from reasonray.models.quantization import FOUR_BIT

MAX_NEW_PARAMETERS = 500_000_000


def load_model(weights: Weights, device: torch.device, *, master_weights: bool = False, on_host: bool = False) -> Any:
    """Load a language model in eval mode, ready to compute on `device`.

    With `master_weights` the weights are float32 on any device, because an optimiser will update them.
    With `on_host` the model stays in host memory, from where FSDP moves it a layer at a time.
    """
    compute_dtype = devices.compute_dtype(device)
    config = load_config(weights)
    options: dict[str, Any] = {"dtype": torch.float32 if master_weights else compute_dtype}
    stored_as = quantization.stored_as(config.to_dict())
    if stored_as in quantization.EXPANDED:
        config.quantization_config["dequantize"] = True
    four_bit = FOUR_BIT in (stored_as, weights.quantization)
    if four_bit:
        options["device_map"] = {"": device}  # each matrix is quantized as it arrives, so the whole need not fit
    if four_bit and not stored_as:
        # As QLoRA does, and as vLLM does when it quantizes a model.
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True
        )

    model = auto_class(config).from_pretrained(weights.name, revision=weights.revision, config=config, **options).eval()
    if four_bit:
        _compute_4bit_layers_in(compute_dtype, model)
    elif not on_host:
        model.to(device)
    if compute_dtype == torch.bfloat16:
        torch.backends.cuda.enable_cudnn_sdp(False)  # cuDNN's attention builds a kernel for each new length
        fuse_norms(model)
    return model


def choose_products(model: Any, weights: Weights) -> None:
    """Give a frozen model bfloat16 products, if it was published in bfloat16 and its CPU has them.

    Call this after the model's trials, which are strictest in float32.
    """
    if model.device.type != "cpu" or model.dtype != torch.float32 or is_4bit(model):
        return
    config = load_config(weights)  # the model's own names the dtype that it was loaded in
    published_in = config.dtype or config.get_text_config().dtype
    if published_in == torch.bfloat16 and products.has_bfloat16_instructions():
        products.use_bfloat16_products(model)


def load_config(weights: Weights) -> Any:
    return AutoConfig.from_pretrained(weights.name, revision=weights.revision, trust_remote_code=False)


def auto_class(config: Any) -> Any:
    """A model that also reads images is loaded whole, although only its language model runs.

    Its modules then have the names that vLLM expects of an adapter, and it is saved as the architecture that it was.
    """
    is_wrapper = config.get_text_config() is not config
    if is_wrapper and config.model_type in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES:
        return AutoModelForImageTextToText
    return AutoModelForCausalLM


def is_4bit(model: Any) -> bool:
    return getattr(model, "is_loaded_in_4bit", False)


def precision(model: Any) -> str:
    """The name of the dtype of a model's matrices, or `4bit`."""
    if is_4bit(model):
        return FOUR_BIT
    return devices.dtype_name(torch.bfloat16 if products.has_bfloat16_products(model) else model.dtype)


def save_random_model(config: Any, seed: int, folder: str) -> None:
    """Save a freshly initialised model of a Transformers config."""
    # Counted before any memory is taken: a size that the job leaves out defaults to that of a model of billions.
    with torch.device("meta"):
        size = AutoModelForCausalLM.from_config(config).num_parameters()
    if size > MAX_NEW_PARAMETERS:
        raise UserError(f"architecture: has {size:,} parameters, and a new model at most {MAX_NEW_PARAMETERS:,}")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        AutoModelForCausalLM.from_config(config).save_pretrained(folder)


def empty_model(weights: Weights) -> Any:
    """A model's modules on the meta device, none of them quantized. Only its config is read."""
    config = load_config(weights)
    with torch.device("meta"):
        return auto_class(config).from_config(config)


def _compute_4bit_layers_in(dtype: torch.dtype, model: Any) -> None:
    from bitsandbytes.nn import Linear4bit

    for module in model.modules():
        if isinstance(module, Linear4bit):
            module.compute_dtype = dtype
            # On such a CPU, a first pass without gradients would repack the weights for a kernel with no backward pass.
            module.support_avx512bf16_for_cpu = False
