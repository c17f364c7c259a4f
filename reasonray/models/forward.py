"""Loading a Transformers model, and running it on packed tokens. Shared by the engine and the trainer.

A pack is one row of tokens from many sequences. The model sees only their positions; whoever made the
pack supplies the attention. That is right for any model whose tokens meet nowhere but in attention.
"""

import contextlib
import inspect
import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from transformers import AttentionInterface, AutoConfig, AutoModelForCausalLM, Conv1D

from reasonray.core.errors import UserError
from reasonray.models.find import Weights

log = logging.getLogger(__name__)

MAX_NEW_PARAMETERS = 500_000_000

# (layer, query, key, value, scale, window) -> output. Tensors are [1, heads, tokens, head size].
PackedAttention = Callable[[int, Tensor, Tensor, Tensor, float | None, int | None], Tensor]


def pick_device(gpus: float) -> torch.device:
    if gpus and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


def compute_dtype(device: torch.device) -> torch.dtype:
    """Weights, autocast and kernels all follow from this."""
    return torch.bfloat16 if device.type == "cuda" else torch.float32


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def autocast(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=compute_dtype(device) == torch.bfloat16)


def load_model(weights: Weights, device: torch.device, *, master: bool = False, on_host: bool = False) -> Any:
    """A model made ready to compute on `device`.

    `master` weights get updates, so are float32. With `on_host` it stays in host memory, for FSDP to move in slices.
    """
    dtype = torch.float32 if master else compute_dtype(device)
    model = AutoModelForCausalLM.from_pretrained(weights.name, revision=weights.revision, dtype=dtype).eval()
    if not on_host:
        model.to(device)
    if compute_dtype(device) == torch.bfloat16:
        torch.backends.cuda.enable_cudnn_sdp(False)  # it builds a kernel for each new length
        _fuse_norms(model)
    return model


@torch.no_grad()
def _fuse_norms(model: Any) -> None:
    """One kernel in place of eight, for each RMS norm that on a trial gives the same result."""
    for norm in model.modules():
        if type(norm).__name__.endswith("RMSNorm") and hasattr(norm, "variance_epsilon"):
            with contextlib.suppress(AttributeError, RuntimeError, TypeError):  # it has other weights or inputs
                x = torch.linspace(-1, 3, len(norm.weight)).to(norm.weight)[None]
                if same_logits(_rms_norm(norm, x), norm(x)) and len(inspect.signature(norm.forward).parameters) == 1:
                    norm.forward = partial(_rms_norm, norm)


def _rms_norm(norm: Any, x: Tensor) -> Tensor:
    with torch.autocast(x.device.type, enabled=False):
        return F.rms_norm(x, norm.weight.shape, norm.weight.to(x.dtype), norm.variance_epsilon)


def save_random_model(config: Any, seed: int, folder: str) -> None:
    with torch.device("meta"):  # a size that the job leaves out is that of a model of billions
        if (size := AutoModelForCausalLM.from_config(config).num_parameters()) > MAX_NEW_PARAMETERS:
            raise UserError(f"architecture: has {size:,} parameters, and a new model at most {MAX_NEW_PARAMETERS:,}")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        AutoModelForCausalLM.from_config(config).save_pretrained(folder)


def empty_model(weights: Weights) -> Any:
    """A model's modules, without its weights."""
    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(weights.name, revision=weights.revision))


def linear_layers(weights: Weights) -> list[str]:
    """The names of a model's modules that LoRA can adapt."""
    modules = empty_model(weights).named_modules()
    return [name for name, module in modules if isinstance(module, torch.nn.Linear | Conv1D)]


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` without gradients. On an AMD CPU, oneDNN's product is a third faster than the default, MKL's."""
    if not x.numel():  # as for an expert that got no token; oneDNN refuses it
        return x.new_empty(*x.shape[:-1], len(weight))
    if x.is_cpu and x.dtype == torch.float32 and torch.backends.mkldnn.is_available():
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return F.linear(x, weight, bias)


def attend(query: Tensor, key: Tensor, value: Tensor, scale: float | None, window: int | None) -> Tensor:
    """Causal attention for sequences whose queries are their last tokens."""
    queries, keys = query.shape[2], key.shape[2]
    query, key = query.to(value.dtype), key.to(value.dtype)  # under autocast, rotation leaves them in float32
    mask: Any = None
    if window and keys > window:
        ones = torch.ones(queries, keys, dtype=torch.bool, device=query.device)
        mask = ones.tril(keys - queries).triu(keys - queries - window + 1)
    elif queries < keys:
        mask = causal_lower_right(queries, keys)
    if query.is_cuda and mask is not None:  # its fused kernels take a mask only with a key head for each query head
        key, value = (t.repeat_interleave(query.shape[1] // t.shape[1], dim=1) for t in (key, value))
    grouped = key.shape[1] < query.shape[1]
    return F.scaled_dot_product_attention(
        query, key, value, mask, is_causal=mask is None, scale=scale, enable_gqa=grouped
    )


def run_packed(model: Any, ids: list[int], positions: list[int], attention: PackedAttention, **more: Any) -> Any:
    ids_row, positions_row = torch.tensor([[ids], [positions]], device=model.device)
    return model(input_ids=ids_row, position_ids=positions_row, use_cache=False, packed=attention, **more)


@torch.no_grad()
def enable_packing(model: Any) -> bool:
    """Switch the model to packed attention if, on a trial, that gives the model's own logits."""
    config, original = model.config.get_text_config(), model.config._attn_implementation
    # A short trial cannot show what only long sequences trigger.
    if set(getattr(config, "layer_types", None) or ()) - {"full_attention", "sliding_attention"}:
        return False
    if any(kind in str(getattr(config, "rope_parameters", "")) for kind in ("dynamic", "longrope")):
        return False

    ids, order = list(range(3, 11)), torch.tensor([5, 0, 7, 2, 4, 1, 6, 3], device=model.device)

    def shuffled(_: int, q: Tensor, k: Tensor, v: Tensor, scale: float | None, window: int | None) -> Tensor:
        q, k, v = (tensor[:, :, order.argsort()] for tensor in (q, k, v))
        return attend(q, k, v, scale, window)[:, :, order]

    expected = model(input_ids=torch.tensor([ids], device=model.device), use_cache=False).logits[0, order]
    try:
        model.set_attn_implementation("reasonray")
        keep = torch.arange(len(ids), device=model.device)
        output = run_packed(model, [ids[i] for i in order], order.tolist(), shuffled, logits_to_keep=keep)
        if same_logits(output.logits[0], expected):
            return True
    except Exception:
        log.info("this model cannot run packed, and takes the ordinary path", exc_info=True)
    model.set_attn_implementation(original)
    return False


def same_logits(ours: Tensor, theirs: Tensor) -> bool:
    tolerance = 1e-4 if theirs.dtype == torch.float32 else 5e-2
    return bool((ours - theirs).float().norm() <= tolerance * theirs.float().norm())


def _attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _mask: Any,
    *,
    packed: PackedAttention,
    **more: Any,
) -> tuple[Tensor, None]:
    if more.get("softcap") or more.get("s_aux") is not None:
        raise NotImplementedError("attention with a soft cap or sinks")
    kinds = getattr(module.config, "layer_types", None)
    slides = not kinds or kinds[module.layer_idx] == "sliding_attention"
    window = getattr(module.config, "sliding_window", None) if slides else None
    return packed(module.layer_idx, query, key, value, more.get("scaling"), window).transpose(1, 2), None


AttentionInterface.register("reasonray", _attention)
