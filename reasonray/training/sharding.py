"""FSDP: each worker holds a slice of every decoder layer, and gathers a layer only while it runs."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor


def shard_layers(model: Any, device: torch.device, replicate_trainable: bool) -> None:
    """Move a model from host memory to the workers' devices, sharding its decoder layers.

    The embeddings and the output layer stay whole on each, and with `replicate_trainable` so does an adapter.
    """
    mesh = init_device_mesh(device.type, (dist.get_world_size(),))
    layers = [module for module in model.modules() if type(module).__name__ in model._no_split_modules]
    for layer in layers:
        layer.to(device)  # one at a time, since the whole model may not fit
        replicated = set()
        if replicate_trainable:
            replicated = {parameter for parameter in layer.parameters() if parameter.requires_grad}
        fully_shard(layer, mesh=mesh, reshard_after_forward=True, ignored_params=replicated)
        # Sum the workers' gradients, and take no mean: the loss is already divided by the whole step's terms.
        layer.set_gradient_divide_factor(1.0)
        layer.set_force_sum_reduction_for_comms(True)
    model.to(device)


def gather_to_host(tensor: Tensor, keep: bool) -> Tensor | None:
    """The whole tensor in host memory, for the worker that will `keep` it. All workers must call this together."""
    gathered = tensor.full_tensor() if isinstance(tensor, DTensor) else tensor
    return gathered.detach().cpu() if keep else None


def shard_like(tensor: Tensor, parameter: Tensor) -> Tensor:
    """A whole tensor, placed and sliced as that parameter is."""
    if isinstance(parameter, DTensor):
        return distribute_tensor(tensor, parameter.device_mesh, parameter.placements, src_data_rank=None)
    return tensor.to(parameter.device)
