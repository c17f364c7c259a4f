"""Reading any PEFT LoRA adapter as plain matrices on a model's linear layers."""

import json
import math
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor

from reasonray.core.records import ADAPTER_CONFIG, ADAPTER_WEIGHTS, PICKLED_ADAPTER_WEIGHTS
from reasonray.models import layers

KEY_PREFIX = "base_model.model."  # what PEFT puts before a module's name
_FACTOR = re.compile(r"(?P<module>.+)\.lora_(?P<side>[AB])\.weight")
_TOWER = re.compile(r"vision|visual|audio|multi_modal")  # in the path of a module that text never reaches

# With any of these settings, an adapter does more than add a product of two matrices to a linear layer.
VARIANTS = (
    "use_dora",
    "use_qalora",
    "use_bdlora",
    "lora_bias",
    "alora_invocation_tokens",
    "arrow_config",
    "layer_replication",
    "target_parameters",
    "trainable_token_indices",
)
PLAIN_INITS = ("gaussian", "eva", "orthogonal")  # the others, such as PiSSA, also change the base


class NotPlainLora(ValueError):
    """An adapter that neither engine can serve. The message follows the adapter's name."""


class OtherBase(ValueError):
    """An adapter whose matrices do not fit the model. The message follows the adapter's name."""


@dataclass(frozen=True)
class Lora:
    """A layer's update is `alpha / rank * up @ down`, with one rank and one alpha for all layers."""

    rank: int
    alpha: float
    factors: dict[str, tuple[Tensor, Tensor]]  # by the model's module name: down [rank, in] and up [out, rank]

    @property
    def scale(self) -> float:
        return self.alpha / self.rank

    def state_dict(self) -> dict[str, Tensor]:
        """The matrices under the keys that PEFT saves them with."""
        tensors = {}
        for name, (down, up) in self.factors.items():
            tensors[f"{KEY_PREFIX}{name}.lora_A.weight"] = down.contiguous()
            tensors[f"{KEY_PREFIX}{name}.lora_B.weight"] = up.contiguous()
        return tensors


def read_lora(folder: Path, model: Any) -> Lora:
    """The model may be an empty one. Layers of a lower rank are padded with zeros, which training leaves zero."""
    config = json.loads((folder / ADAPTER_CONFIG).read_bytes())
    _check_plain(config)
    stored = _stored_factors(folder)
    model_names = _model_names(list(stored), model)
    linear_layers = layers.linear_layers(model)

    rank = max(len(stored[name]["A"]) for name in model_names)
    scales = {name: _scale(config, name, rank=len(stored[name]["A"])) for name in model_names}
    common_scale = Counter(scales.values()).most_common(1)[0][0]
    factors = {}
    for name, model_name in model_names.items():
        down = stored[name]["A"].float()
        up = stored[name]["B"].float() * (scales[name] / common_scale)
        found = (down.shape[-1], len(up))
        expected = layers.widths(linear_layers[model_name])
        if found != expected:
            raise OtherBase(f"has widths {found} in {name}, where the model has {expected}")
        padding = rank - len(down)
        factors[model_name] = (F.pad(down, (0, 0, 0, padding)), F.pad(up, (0, padding)))
    return Lora(rank, common_scale * rank, factors)


def _check_plain(config: dict[str, Any]) -> None:
    if config.get("peft_type", "LORA") != "LORA":
        raise NotPlainLora(f"is of type {config['peft_type']}, not LoRA")
    for setting in VARIANTS:
        if config.get(setting):
            raise NotPlainLora(f"uses {setting}")
    init = config.get("init_lora_weights")
    if isinstance(init, str) and init.lower() not in PLAIN_INITS:
        raise NotPlainLora(f"was initialised with {init}, which changes the base")


def _stored_factors(folder: Path) -> dict[str, dict[str, Tensor]]:
    """The matrices `A` and `B`, by the adapter's own name of each module."""
    if (folder / ADAPTER_WEIGHTS).exists():
        tensors = load_file(folder / ADAPTER_WEIGHTS)
    else:
        tensors = torch.load(folder / PICKLED_ADAPTER_WEIGHTS, map_location="cpu", weights_only=True)
    factors: dict[str, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        name = key.removeprefix(KEY_PREFIX)
        if match := _FACTOR.fullmatch(name):
            factors.setdefault(match["module"], {})[match["side"]] = tensor
        elif not name.endswith(".base_layer.weight"):  # PEFT adds a copy of an adapted output layer, which is frozen
            raise NotPlainLora(f"also holds {name}")
    return factors


def _model_names(stored_names: list[str], model: Any) -> dict[str, str]:
    """The model's name for each of an adapter's modules, except those of image and audio towers.

    The same layer is `model.layers.0.mlp.up_proj` where a language model was loaded alone, and
    `model.language_model.layers.0.mlp.up_proj` or `language_model.model.layers.0.mlp.up_proj` inside its wrapper.
    """
    wrappers = {"model", "language_model", *layers.decoder_name(model).split(".")}

    def inner_name(name: str) -> str:
        parts = name.split(".")
        while len(parts) > 1 and parts[0] in wrappers:
            del parts[0]
        return ".".join(parts)

    by_inner_name = {inner_name(name): name for name in layers.linear_layers(model)}
    names = {}
    for name in stored_names:
        if inner_name(name) in by_inner_name:
            names[name] = by_inner_name[inner_name(name)]
        elif layers.has_experts(model) and re.search(r"\.(experts|gate|router)\b", name):
            raise NotPlainLora(f"adapts experts or their router, such as {name}")
        elif not _TOWER.search(name):
            raise OtherBase(f"adapts {name}, which is no linear layer of the model")
    if not names:
        raise OtherBase("adapts no layer of the language model")
    return names


def _scale(config: dict[str, Any], module: str, rank: int) -> float:
    """What PEFT multiplies this module's update by."""
    alpha = config["lora_alpha"]
    for pattern, special_alpha in (config.get("alpha_pattern") or {}).items():
        if re.fullmatch(rf"(.*\.)?({pattern})", module):
            alpha = special_alpha
            break
    return alpha / (math.sqrt(rank) if config.get("use_rslora") else rank)
