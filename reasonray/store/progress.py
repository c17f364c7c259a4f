"""How far a run has come. Users delete parts of a run folder, so every part that is left counts."""

import json
from typing import Any

from reasonray.config.schema import Job
from reasonray.core.records import eval_stage
from reasonray.store.files import Store
from reasonray.store.manifests import round_name

SUMMARY_FILE = "summary.json"
RESULTS = ("stages", "episodes", "examples")  # each has a folder for a round, and in it an entry for a stage


def has_work(store: Store) -> bool:
    """Whether any result is left."""
    return store.exists(SUMMARY_FILE) or any(map(store.names, RESULTS)) or _has_weights(store)


def _has_weights(store: Store) -> bool:
    """Trained ones, or a training's checkpoint."""
    trained_models = set(store.names("models")) - {"initial"}
    return bool(trained_models or store.names("adapters") or store.names("checkpoints"))


def last_round(store: Store) -> int:
    """The last that has begun."""
    names = [name for part in ("allocations", *RESULTS) for name in store.names(part)]
    numbers = [name.removeprefix("round-") for name in names]
    return max((int(number) for number in numbers if number.isdigit()), default=0)


def stages_of(store: Store, number: int) -> set[str]:
    """The names of a round's stages that have begun."""
    folders = [f"{part}/{round_name(number)}" for part in ("allocations", *RESULTS)]
    return {name.removesuffix(".json") for folder in folders for name in store.names(folder)}


def past_training(store: Store, job: Job, number: int) -> bool:
    """Whether the run has gone on from a round's training, to its evaluation or to a later round."""
    evaluations = {"validation", "eval", *map(eval_stage, job.tasks.eval)}
    summarised = len(store.read(SUMMARY_FILE, _rounds)) if store.exists(SUMMARY_FILE) else 0
    return max(summarised, last_round(store)) > number or bool(evaluations & stages_of(store, number))


def _rounds(file: Any) -> list[Any]:
    return json.load(file)["rounds"]


def has_trained(store: Store, job: Job) -> bool:
    first = 0 if job.warm_start else 1  # the first round that trains
    sealed = any(name.startswith("train-") for name in stages_of(store, first))  # it has a manifest and nothing else
    return sealed or _has_weights(store) or past_training(store, job, first)
