"""From a job's `env` to an `Environment`, whatever form the user gave it."""

from reasonray import plugins
from reasonray.config.schema import Plugin
from reasonray.envs.base import Extended, extended
from reasonray.envs.reward import Reward, is_reward
from reasonray.errors import UserError


def build_env(plugin: Plugin) -> Extended:
    if is_reward(found := plugins.find("env", plugin.name), plugin):
        return Reward(found, plugin)
    built = extended(plugins.build("env", plugin))
    if isinstance(built.stop, str):
        raise UserError(f"env: its `stop` should be a tuple of strings, such as ({built.stop!r},)")
    return built
