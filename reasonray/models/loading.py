"""Making a Transformers model: from saved weights, with random weights, or with no weights at all."""

from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, Conv1D

from reasonray.core.errors import UserError
from reasonray.models import devices
from reasonray.models.find import Weights
from reasonray.models.kernels import fuse_norms

MAX_NEW_PARAMETERS = 500_000_000


def load_model(weights: Weights, device: torch.device, *, master_weights: bool = False, on_host: bool = False) -> Any:
    """Load a causal language model in eval mode, ready to compute on `device`.

    With `master_weights` the weights are float32 on any device, because an optimiser will update them.
    With `on_host` the model stays in host memory, from where FSDP moves it a layer at a time.
    """
    compute_dtype = devices.compute_dtype(device)
    dtype = torch.float32 if master_weights else compute_dtype
    model = AutoModelForCausalLM.from_pretrained(weights.name, revision=weights.revision, dtype=dtype).eval()
    if not on_host:
        model.to(device)
    if compute_dtype == torch.bfloat16:
        torch.backends.cuda.enable_cudnn_sdp(False)  # cuDNN's attention builds a kernel for each new length
        fuse_norms(model)
    return model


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
    """A model's modules on the meta device. Only its config is read."""
    with torch.device("meta"):
        config = AutoConfig.from_pretrained(weights.name, revision=weights.revision)
        return AutoModelForCausalLM.from_config(config)


def linear_layers(weights: Weights) -> list[str]:
    """The names of a model's modules that LoRA can adapt."""
    modules = empty_model(weights).named_modules()
    return [name for name, module in modules if isinstance(module, torch.nn.Linear | Conv1D)]
