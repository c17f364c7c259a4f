"""Improve a language model on your tasks with its own verified work."""

from reasonray.api import compare, diagnose, evaluate, export, generate, load, run, solve
from reasonray.core.errors import RunError, UserError
from reasonray.core.records import Episode, Guidance, Message, Outcome, Task, Verdict

__all__ = [
    "Episode",
    "Guidance",
    "Message",
    "Outcome",
    "RunError",
    "Task",
    "UserError",
    "Verdict",
    "compare",
    "diagnose",
    "evaluate",
    "export",
    "generate",
    "load",
    "run",
    "solve",
]
