"""Building the model that a request trains, and storing it afterwards."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from reasonray.core.records import Example
from reasonray.models.find import Weights, load_tokenizer
from reasonray.models.loading import choose_products, load_model
from reasonray.models.lora import read_lora
from reasonray.store.files import Store
from reasonray.training.adapters import add_new_adapter, add_stored_adapter, add_text_only_keys
from reasonray.training.fused import fuse_lora
from reasonray.training.logprobs import Scorer
from reasonray.training.probing import make_probe
from reasonray.training.requests import TrainRequest
from reasonray.training.sharding import gather_to_host, shard_layers
from reasonray.training.worker import Worker


@dataclass(frozen=True)
class TrainableModel:
    scorer: Scorer  # runs the Transformers model, which holds the adapter's layers
    peft_model: Any | None  # PEFT's wrapper of that same model; None if every weight is trained
    reusable_base: Weights | None  # the base, if training leaves it as it was


class ModelBuilder:
    """Keeps one frozen base loaded, so that the next adapter on it starts at once."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._frozen: dict[Weights, Scorer] = {}  # at most one

    def frozen_base(self, weights: Weights) -> Scorer:
        if weights not in self._frozen:
            self._frozen.clear()  # free the last base first
            scorer = Scorer(load_model(weights, self._worker.device))
            if scorer.packs:  # as in the engine; other models hand some matrices straight to a float32 kernel
                choose_products(scorer.model, weights)
            self._frozen[weights] = scorer
        return self._frozen[weights]

    def build(self, request: TrainRequest) -> TrainableModel:
        """The request's starting policy, ready to train. Its base is kept again only once it is released."""
        device = self._worker.device
        base = _base_weights(self._worker.store, request)
        full = request.settings.full
        sharded = request.settings.fsdp and self._worker.world_size > 1
        reusable = not (full or sharded)  # either changes the base for good
        if reusable:
            scorer = self.frozen_base(base)
            self._frozen.clear()  # so that a failed request leaves no adapter in the next one's base
        else:
            self._frozen.clear()  # free the last base first
            scorer = Scorer(load_model(base, device, master_weights=full, on_host=sharded))

        # Every worker draws the same new adapter, and so does a learner that has to repeat a series from its start.
        first_request = request.step.unsaved[0] if request.step and request.step.unsaved else request
        torch.manual_seed(first_request.seed)
        peft_model = None if full else self._add_adapter(scorer.model, request, base)
        fuse_lora(scorer.model)
        if sharded:
            shard_layers(scorer.model, device, replicate_trainable=not full)
        return TrainableModel(scorer, peft_model, base if reusable else None)

    def release(self, model: TrainableModel) -> None:
        """Take the adapter off a model that has been stored, and keep its base for the next request."""
        if model.peft_model is not None:
            model.peft_model.unload()
        if model.reusable_base:
            self._frozen[model.reusable_base] = model.scorer

    def _add_adapter(self, model: Any, request: TrainRequest, base: Weights) -> Any:
        if request.start.adapter:
            folder = self._worker.store.fetch(request.start.adapter)
            return add_stored_adapter(model, read_lora(folder, model), base.revision)
        return add_new_adapter(model, request.settings, base.revision)


def save_model(worker: Worker, request: TrainRequest, model: TrainableModel, probe_example: Example) -> None:
    """Store the adapter with its probe, or the whole model with its tokenizer, as the request's `output`.

    All workers must call this together: a sharded model needs them all, to run the probe or to gather its weights.
    """
    if model.peft_model is None:
        _save_full_model(worker, request, model.scorer.model)
    else:
        _save_adapter(worker, request, model.peft_model, model.scorer, probe_example)


def _save_adapter(worker: Worker, request: TrainRequest, peft_model: Any, scorer: Scorer, example: Example) -> None:
    is_probed = request.step is None or request.step.probed
    probe = make_probe(peft_model, scorer, example) if is_probed else None
    if not worker.is_main:
        return
    with tempfile.TemporaryDirectory() as folder:
        peft_model.save_pretrained(folder, selected_adapters=["default"], save_embedding_layers=False)
        add_text_only_keys(scorer.model, Path(folder))
        Path(folder, "README.md").unlink(missing_ok=True)  # PEFT's blank model card
        if probe:
            probe.write(Path(folder))
        worker.store.put_folder(Path(folder), request.output)


def _save_full_model(worker: Worker, request: TrainRequest, model: Any) -> None:
    state_dict = {name: gather_to_host(tensor, keep=worker.is_main) for name, tensor in model.state_dict().items()}
    if not worker.is_main:
        return
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder, state_dict=state_dict)
        load_tokenizer(_base_weights(worker.store, request)).save_pretrained(folder)
        worker.store.put_folder(Path(folder), request.output)


def _base_weights(store: Store, request: TrainRequest) -> Weights:
    """The role's own model, unless an earlier stage of the run has fine-tuned it in full."""
    if request.start.base:
        return Weights(str(store.fetch(request.start.base)))
    return request.weights
