"""Waiting for an actor's answer."""

import asyncio
from typing import Any

import ray


async def call(reference: Any, seconds: float | None = None) -> Any:
    """Await a remote call, and raise the exception that it raised instead of Ray's wrapper."""
    try:
        async with asyncio.timeout(seconds):  # `wait_for` can swallow a cancellation
            return await reference
    except ray.exceptions.RayTaskError as wrapper:
        cause = wrapper.cause
        if not getattr(cause, "__notes__", None):
            cause.add_note(str(wrapper))
        raise cause from None
