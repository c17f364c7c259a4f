"""Whether a folder of weights is whole, judged by its files alone."""

import json
from pathlib import Path

from safetensors import SafetensorError, safe_open

from reasonray.core.errors import UserError, first_line

CONFIGS = ("adapter_config.json", "config.json")
INDEX = "model.safetensors.index.json"


def check_weights(folder: Path, location: str) -> None:
    """`location` is the folder as the user knows it."""
    shards = {file.name for file in folder.glob("*.safetensors")}
    if not shards:
        raise UserError(f"{location}: holds no weights")
    if not any((folder / name).exists() for name in CONFIGS):
        raise UserError(f"{location}: has no {' or '.join(CONFIGS)}; restore it from a copy")
    for name in sorted({*shards, *(file.name for file in folder.glob("*.json"))}):
        try:
            _read(folder / name)
        except (SafetensorError, ValueError) as error:
            raise UserError(
                f"{location}: its {name} is damaged; restore it from a copy ({first_line(error)})"
            ) from None
    if (folder / INDEX).exists():
        missing = set(json.loads((folder / INDEX).read_bytes())["weight_map"].values()) - shards
        if missing:
            raise UserError(f"{location}: its {min(missing)} is missing; restore it from a copy")


def _read(file: Path) -> None:
    if file.suffix == ".json":
        json.loads(file.read_bytes())
        return
    with safe_open(file, "numpy") as tensors:  # which checks that the file is as long as its header says
        if not tensors.keys():
            raise ValueError("it holds no tensors")
