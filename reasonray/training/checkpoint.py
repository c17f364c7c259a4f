"""A learner's state as one file of whole tensors, so any number of workers can go on from it."""

import tempfile
from dataclasses import asdict, dataclass, field
from typing import Any

import pyarrow as pa
import torch

from reasonray.core.records import Ratios
from reasonray.store.files import Store
from reasonray.training.sharding import gather_to_host, shard_like

# By the name of each trained parameter: its value, then AdamW's first and second moments.
Tensors = dict[str, list[Any]]


@dataclass
class Checkpoint:
    """The names of these fields are the keys of the stored file."""

    batch_size: int = 0  # the plan must stay the same, even if the job's setting has changed since
    losses: list[float] = field(default_factory=list)  # one for each of the request's updates that is done
    tokens: int = 0
    tensors: Tensors = field(default_factory=dict)
    # Only a series has these.
    step: int = 0  # the last that is done
    earlier_updates: int = 0  # in the steps before it
    ratios: Ratios | None = None

    @property
    def updates(self) -> int:
        return self.earlier_updates + len(self.losses)


def gather(model: Any, optimizer: Any, keep: bool) -> Tensors:
    """Collect the trained tensors on the worker that will `keep` them. For a sharded model, all must call this."""
    tensors = {}
    for name, parameter in model.named_parameters():
        if parameter in optimizer.state:
            state = optimizer.state[parameter]
            parts = (parameter, state["exp_avg"], state["exp_avg_sq"])
            tensors[name] = [gather_to_host(part, keep) for part in parts]
    return tensors


def save(store: Store, name: str, checkpoint: Checkpoint) -> None:
    fields = vars(checkpoint) | {"ratios": checkpoint.ratios and asdict(checkpoint.ratios)}
    with tempfile.NamedTemporaryFile() as file:  # mapped from disk, so that memory never holds a second copy
        torch.save(fields, file.name)
        store.write(name, pa.memory_map(file.name).read_buffer())


def load(store: Store, name: str) -> Checkpoint | None:
    if not store.exists(name):
        return None
    fields = store.read(name, lambda file: torch.load(file, weights_only=True))
    if fields.get("ratios"):
        fields["ratios"] = Ratios(**fields["ratios"])
    return Checkpoint(**fields)


@torch.no_grad()
def restore(checkpoint: Checkpoint, model: Any, optimizer: Any) -> None:
    """Set the model's trained parameters and the optimiser's state, each sharded as this worker's model is."""
    parameters = dict(model.named_parameters())
    steps_done = float(checkpoint.updates)
    for name, tensors in checkpoint.tensors.items():
        parameter = parameters[name]
        value, exp_avg, exp_avg_sq = (shard_like(tensor, parameter) for tensor in tensors)
        parameter.copy_(value)
        step = torch.tensor(steps_done, device=value.device)
        optimizer.state[parameter] = {"step": step, "exp_avg": exp_avg, "exp_avg_sq": exp_avg_sq}
