"""Helpers for environments that read files themselves: options that name files, and JSON that is not rows."""

import json
from typing import Any

from reasonray.config.schema import Files, Source
from reasonray.store.files import filesystem_of
from reasonray.tasks import limits


def as_sources(files: Files) -> list[Source]:
    if not files:
        return []
    listed = files if isinstance(files, list) else [files]
    return [Source(path=source) if isinstance(source, str) else source for source in listed]


def whole_json(path: str) -> Any:
    """The one value in a .json file. None for anything else, so that the usual reader takes it or says why not."""
    if not path.partition("?")[0].lower().endswith((".json", ".json.gz")):
        return None
    try:
        filesystem, inner_path = filesystem_of(path)
        with filesystem.open_input_stream(inner_path) as stream:
            return json.loads(b"".join(limits.chunks(stream)))
    except (OSError, ValueError, RecursionError, limits.PastLimit):
        return None


def keyed_rows(value: Any) -> list[dict[str, Any]] | None:
    """The rows of a mapping from ids to rows."""
    if isinstance(value, dict) and all(isinstance(row, dict) for row in value.values()):
        return [{"id": key} | row for key, row in value.items()]
    return None
