"""How far a run has come. Users delete parts of a run folder, so every part that is left counts."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from reasonray.config.schema import Job
from reasonray.core.errors import DamagedFile
from reasonray.store import format_1
from reasonray.store.files import Store
from reasonray.store.manifests import Allocation, Stage, round_name

SUMMARY_FILE = "summary.json"
RESULTS = ("stages", "episodes", "examples")  # each has a folder for a round, and in it an entry for a stage

Record = TypeVar("Record", bound=BaseModel)


def read_record(store: Store, name: str, kind: type[Record]) -> Record:
    try:
        return kind.model_validate_json(store.read(name))
    except ValidationError:
        raise DamagedFile(f"{store.uri}: its {name} is not one that this version of reasonray wrote") from None


def has_work(store: Store) -> bool:
    """Whether any result is left."""
    return store.exists(SUMMARY_FILE) or any(map(store.names, RESULTS)) or _has_weights(store)


def last_round(store: Store) -> int:
    """The last that has begun."""
    names = [name for part in ("allocations", *RESULTS) for name in store.names(part)]
    numbers = [name.removeprefix("round-") for name in names]
    return max((int(number) for number in numbers if number.isdigit()), default=0)


def has_begun(store: Store, number: int) -> bool:
    return store.exists(f"allocations/{round_name(number)}")


def summarised_rounds(store: Store) -> int:
    """How many rounds `summary.json` has, round 0 included."""
    return len(store.read(SUMMARY_FILE, _rounds)) if store.exists(SUMMARY_FILE) else 0


def begun_stages(store: Store, number: int) -> Iterator[Stage]:
    """The stages of a round of which anything is left."""
    return (describe_stage(store, number, name) for name in _stage_names(store, number))


def last_step(store: Store, number: int, series: str) -> int:
    """The last step of a series that has begun in a round, or 0."""
    steps = (re.fullmatch(rf"(?:\w+-)?{series}-(\d{{4,}})", name) for name in _stage_names(store, number))
    return max((int(step[1]) for step in steps if step), default=0)


def _stage_names(store: Store, number: int) -> list[str]:
    folders = [f"{part}/{round_name(number)}" for part in ("allocations", *RESULTS)]
    return sorted({name.removesuffix(".json") for folder in folders for name in store.names(folder)})


def describe_stage(store: Store, number: int, name: str) -> Stage:
    """What a stage is for, from its manifest, or else from its allocation, or else from its name."""
    by_name = Stage(round=number, name=name, kind="explore", **format_1.purpose_of(name))
    with suppress(DamagedFile):  # whatever needs the stage's results will say so
        return read_record(store, by_name.manifest, Stage)
    with suppress(DamagedFile):
        return read_record(store, by_name.allocation, Allocation).stage or by_name
    return by_name


def past_training(store: Store, number: int) -> bool:
    """Whether the run has gone on from a round's training, to its evaluation or to a later round."""
    if max(summarised_rounds(store), last_round(store)) > number:
        return True
    return any(stage.evaluates and not stage.before_warm_start for stage in begun_stages(store, number))


def has_trained(store: Store, job: Job) -> bool:
    first = 0 if job.warm_start else 1  # the first round that trains
    if _has_weights(store) or past_training(store, first):
        return True
    return any(stage.kind == "train" for stage in begun_stages(store, first))


def _has_weights(store: Store) -> bool:
    """Trained ones, or a training's checkpoint."""
    trained_models = set(store.names("models")) - {"initial"}
    return bool(trained_models or store.names("adapters") or store.names("checkpoints"))


def _rounds(file: Any) -> list[Any]:
    return json.load(file)["rounds"]
