"""From a job's `env` to an `Environment`, whatever form the user gave it."""

from typing import Any

from reasonray import plugins
from reasonray.config.schema import Plugin
from reasonray.envs.base import Environment, Session
from reasonray.envs.reward import Reward, is_reward
from reasonray.records import Task


def build_env(plugin: Plugin) -> Environment:
    if is_reward(found := plugins.find("env", plugin.name), plugin):
        return Reward(found, plugin)
    built = plugins.build("env", plugin)
    return built if isinstance(built, Environment) else _Adopted(built)


class _Adopted(Environment):
    """An object that has `prepare`, `start` and `open` without being an `Environment`."""

    def __init__(self, own: Any) -> None:
        self._own = own

    def prepare(self, task: Task) -> Task:
        return self._own.prepare(task)

    def start(self) -> None:
        self._own.start()

    def open(self, task: Task) -> Session:
        return self._own.open(task)
