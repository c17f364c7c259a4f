"""Refuses a quantized model that the trainer or an engine could not load, and names the remedy."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec

from packaging.utils import canonicalize_name

from reasonray.config.schema import Job
from reasonray.core.errors import UserError
from reasonray.driver.resources import Resources, requirements
from reasonray.models.find import Model
from reasonray.models.memory import Shape
from reasonray.models.quantization import FOUR_BIT, can_load, stored_as

VLLM_PLUGIN = "vllm-bnb-plugin"  # vLLM itself has no support for bitsandbytes
UNQUANTIZED = f"name the model that it was made from, with quantization={FOUR_BIT} to save as much memory"


def check_quantization(job: Job, models: Mapping[str, Model], trained: Sequence[str]) -> None:
    """What holds with any engine. `models` are by role, and `trained` are roles."""
    for role, model in models.items():
        name = model.weights.name
        method = stored_as(model.config)
        if role in trained and not can_load(method):
            raise UserError(
                f"{job.model_key(role)}: '{name}' is quantized with {method}, which cannot be trained; {UNQUANTIZED}"
            )
        if job.quantization and method not in (None, FOUR_BIT):
            raise UserError(f"quantization: '{name}' is already quantized, with {method}; set quantization=null")
        if model.weights.quantization != FOUR_BIT:
            continue
        for key in ("full", "fsdp"):
            if role in trained and getattr(job.train, key):
                raise UserError(f"train.{key}: cannot be used with '{name}' in 4 bits; set train.{key}=false")
        if not _will_have(job, "bitsandbytes"):
            raise UserError(
                f"{job.model_key(role)}: '{name}' in 4 bits needs bitsandbytes; "
                "run `pip install 'reasonray[qlora]'`, or for a cluster set pip=[bitsandbytes]"
            )


def check_served(job: Job, role: str, model: Model, plan: Resources, shape: Shape | None) -> None:
    """What depends on the kind of engine, or on the model's modules."""
    name = model.weights.name
    method = stored_as(model.config)
    if plan.engine == "transformers" and not can_load(method):
        raise UserError(
            f"{job.model_key(role)}: '{name}' is quantized with {method}, which only vLLM serves; {UNQUANTIZED}"
        )
    if model.weights.quantization != FOUR_BIT:
        return
    if shape and shape.has_experts:
        raise UserError(
            f"{job.model_key(role)}: most weights of '{name}' are in experts, which Transformers cannot hold in "
            "4 bits; use it unquantized, with train.fsdp=true and engine.gpus to spread it over GPUs"
        )
    if plan.engine != "vllm":
        return
    if method == FOUR_BIT and plan.pools[role].gpus > 1:
        raise UserError(f"engine.gpus: vLLM cannot spread '{name}', which is stored in 4 bits; {UNQUANTIZED}")
    if "quantization" in job.engine.vllm_args:
        raise UserError("engine.vllm_args.quantization: the engine must serve the trainer's 4 bits; leave this out")
    if find_spec("vllm") and not _will_have(job, VLLM_PLUGIN):  # without vLLM here, the cluster will check
        raise UserError(
            f"engine.kind: vLLM serves 4 bits only with its plug-in; run `pip install {VLLM_PLUGIN}`, "
            f"for a cluster set pip=[{VLLM_PLUGIN}], or set engine.kind=transformers"
        )


def _will_have(job: Job, package: str) -> bool:
    """Whether a package is installed here, or `submit` will install it."""
    listed = {canonicalize_name(requirement.name) for requirement in requirements(job)}
    return package in listed or find_spec(package.replace("-", "_")) is not None
