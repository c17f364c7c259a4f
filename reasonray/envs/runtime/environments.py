"""A job's environments as the driver holds them: built and not started, to read tasks and to open them."""

from collections.abc import Iterable

from reasonray.config.schema import Job, Plugin
from reasonray.config.secrets import require_secrets
from reasonray.config.task_sources import ENV_KEY, env_keys, envs_in_use, named_envs
from reasonray.core.errors import UserError, describe
from reasonray.core.records import Message, Task
from reasonray.envs.base import Extended, opens_alike
from reasonray.envs.runtime.load import build_env


class Environments:
    """Each environment that a job names, built once. A `source` is a source's key in the job, as a task has it."""

    def __init__(self, job: Job) -> None:
        self._plugins = named_envs(job)
        self._keys = env_keys(job)
        self._in_use = envs_in_use(job)
        self._built: dict[str, Extended] = {}
        for key, plugin in self._plugins.items():
            twins = [env for other, env in self._built.items() if self._plugins[other] == plugin]
            self._built[key] = twins[0] if twins else _build(key, plugin)

    def of(self, source: str | None) -> Extended:
        return self._built[self.key(source)]

    def plugin(self, source: str | None) -> Plugin:
        return self._plugins[self.key(source)]

    def key(self, source: str | None) -> str:
        """Where the job names a source's environment."""
        return self._keys.get(source or "", ENV_KEY)

    def playing(self, tasks: Iterable[Task]) -> dict[str, Extended]:
        """The environments of these tasks, by their keys in the job."""
        sources = dict.fromkeys(task.source for task in tasks)
        return {self.key(source): self.of(source) for source in sources}

    @property
    def judges(self) -> tuple[str, ...]:
        """The roles that the environments in use ask in the scoring step."""
        return tuple(dict.fromkeys(role for key in self._in_use for role in self._built[key].judges))

    @property
    def opened_alike(self) -> frozenset[str]:
        """The sources whose tasks each have one opening for all their episodes."""
        return frozenset(source for source in self._keys if opens_alike(self.of(source)))

    def opening(self, task: Task) -> list[Message]:
        try:
            return self.of(task.source).open(task.as_read).messages
        except UserError:
            raise
        except Exception as error:
            raise UserError(f"{self.key(task.source)}: opening task '{task.id}' raised {describe(error)}") from error


def _build(key: str, plugin: Plugin) -> Extended:
    if key == ENV_KEY:
        return build_env(plugin)
    require_secrets(key, plugin)
    try:
        return build_env(plugin)
    except UserError as error:
        raise UserError(f"{key.removesuffix('.env')}: {error}") from error
