"""Options of a built-in environment that hold a JSON document, such as a schema."""

import json
from pathlib import Path
from typing import Annotated, Any

import yaml

from reasonray.config.built_ins import annotated_options
from reasonray.config.locations import locate
from reasonray.core.errors import UserError, first_line

# The annotation of an option that a job gives as a mapping, as JSON text, or as a JSON or YAML file. The loaded job
# holds the text. So it goes wherever the job goes, and none of its keys is taken for a secret's name or for a path.
JsonDocument = Annotated[str | None, "a JSON document"]


def read_documents(env: dict[str, Any], folder: Path) -> None:
    """Puts JSON text in place of each such option of an environment that is not checked yet."""
    if env.keys() <= {"name"}:  # without options, the environment need not be imported to be asked
        return
    for option in annotated_options("env", str(env.get("name")), JsonDocument):
        value = env.get(option)
        if isinstance(value, str | Path) and not str(value).lstrip().startswith("{"):
            value = _read(f"env.{option}", locate(str(value), folder))
        elif not isinstance(value, dict):
            continue
        env[option] = json.dumps(value, ensure_ascii=False, default=str)  # YAML reads a date as one


def _read(key: str, location: str) -> Any:
    if "://" in location:
        raise UserError(f"{key}: {location} is not fetched; save it as a file, and name that")
    path = Path(location)
    parse = yaml.safe_load if path.suffix.lower() in (".yaml", ".yml") else json.loads
    try:
        return parse(path.read_bytes())
    except OSError as error:
        raise UserError(f"{key}: {path}: {error.strerror}") from None
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{key}: {path} is not valid JSON or YAML: {first_line(error)}") from None
