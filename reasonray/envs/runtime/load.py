"""From a job's `env` to an `Environment`, whatever form the user gave it."""

import inspect

from reasonray.config import plugins
from reasonray.config.schema import Plugin
from reasonray.core.errors import UserError, describe
from reasonray.envs.base import Extended, extended
from reasonray.envs.reward import Reward
from reasonray.envs.reward.conventions import UNKNOWN_FORM, recognise


def build_env(plugin: Plugin) -> Extended:
    found = plugins.find("env", plugin.name)
    if convention := recognise(found, plugin):
        return Reward(found, convention, plugin)
    try:
        built = extended(plugins.build("env", plugin))
    except Exception as error:
        if inspect.isfunction(found) and not (plugin.options or found.__code__.co_argcount):
            # Such as a reward function that takes only **kwargs, or whose decorator hides its parameters.
            failure = error if isinstance(error, UserError) else describe(error)
            raise UserError(f"env: {plugin.name} {UNKNOWN_FORM}. As an environment it fails: {failure}") from error
        raise
    if isinstance(built.stop, str):
        raise UserError(f"env: its `stop` should be a tuple of strings, such as ({built.stop!r},)")
    return built
