"""What every part of a job file is made of."""

from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
)


def key(default: Any, doc: str, **bounds: Any) -> Any:
    """A key that is part of what a run means: a resumed run refuses a change to it."""
    return Field(default, description=doc, **bounds)


def free(default: Any, doc: str, **bounds: Any) -> Any:
    """A key that may change on resume."""
    return Field(default, description=doc, json_schema_extra={"free": True}, **bounds)


def _without_secret(location: str) -> str:
    if "://" in location and urlsplit(location).password:
        raise ValueError("a URI must not hold a password; pass credentials as environment variables")
    return location


Location = Annotated[str, Field(min_length=1), AfterValidator(_without_secret)]


class Section(BaseModel):
    """A mapping in a job file. It refuses unknown keys, and cannot be changed."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)
