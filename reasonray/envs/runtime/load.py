"""From a job's `env` to an `Environment`, whatever form the user gave it."""

import inspect
from typing import Any

from reasonray.config import plugins
from reasonray.config.schema import Plugin
from reasonray.core.errors import RunError, UserError, describe
from reasonray.envs.base import Extended, extended
from reasonray.envs.reward import Reward
from reasonray.envs.reward.function import find_functions
from reasonray.envs.reward.recognition import UNKNOWN_FORM


def build_env(plugin: Plugin) -> Extended:
    """The environment that a class or a function makes, or that reward functions stand for."""
    if functions := find_functions(plugin):
        return Reward(functions, plugin)
    found = plugins.find("env", plugin.name)
    try:
        env = extended(_build_checked(plugin))
    except Exception as error:
        if _may_be_reward_function(found, plugin):
            failure = error if isinstance(error, UserError) else describe(error)
            raise UserError(f"env: {plugin.name} {UNKNOWN_FORM}. As an environment it fails: {failure}") from error
        if isinstance(error, UserError | RunError):
            raise
        raise UserError(f"env: building {plugin.name} raised {describe(error)}") from error
    if isinstance(env.stop, str):
        raise UserError(f"env: its `stop` should be a tuple of strings, such as ({env.stop!r},)")
    return env


def _build_checked(plugin: Plugin) -> Any:
    built = plugins.build("env", plugin)
    for member in ("prepare", "start", "open"):
        if not hasattr(built, member):
            raise plugins.lacking("env", plugin, member, built)
    return built


def _may_be_reward_function(found: Any, plugin: Plugin) -> bool:
    """Such as one that takes only **kwargs, or whose decorator hides its parameters."""
    return inspect.isfunction(found) and not plugin.options and found.__code__.co_argcount == 0
