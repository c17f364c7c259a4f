"""From a job's `env` to an `Environment`, whatever form the user gave it."""

from typing import Any

from reasonray import plugins
from reasonray.config.schema import Plugin
from reasonray.envs.base import Environment, Session
from reasonray.envs.reward import Reward, is_reward
from reasonray.errors import UserError
from reasonray.records import Task


def build_env(plugin: Plugin) -> Environment:
    if is_reward(found := plugins.find("env", plugin.name), plugin):
        return Reward(found, plugin)
    built = plugins.build("env", plugin)
    # A subclass may use these two names for things of its own, such as a board's size.
    if not isinstance(built, Environment) or not callable(built.rows) or callable(built.stop):
        return _Adopted(built)
    if isinstance(built.stop, str):
        raise UserError(f"env: its `stop` should be a tuple of strings, such as ({built.stop!r},)")
    return built


class _Adopted(Environment):
    """An object of which only `prepare`, `start` and `open` are used."""

    def __init__(self, own: Any) -> None:
        self._own = own

    def prepare(self, task: Task) -> Task:
        return self._own.prepare(task)

    def start(self) -> None:
        self._own.start()

    def open(self, task: Task) -> Session:
        return self._own.open(task)
