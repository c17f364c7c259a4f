"""Where a scripted run's environment plays."""

from pathlib import Path

from reasonray.config.task_sources import named_plugins
from reasonray.envs.runtime.load import build_env
from reasonray.envs.runtime.routing import EnvRouter
from reasonray.envs.runtime.sessions import SessionHost
from reasonray.envs.runtime.worker import EnvWorker

PLUGINS = Path(__file__).with_name("plugins.py")
# These never hang, die or start a process, and starting an interpreter for them takes longer than a whole run.
HARMLESS = {"math", "choice", "countdown", *(f"{PLUGINS}:{name}" for name in ("LastNumber", "Telling", "Graded"))}
HARMLESS |= {"judge", "vote", "tools"}  # a test whose tool dies makes its own worker


class InlineWorker:
    """An `EnvWorker` without its child process."""

    def __init__(self, plugin):
        env = build_env(plugin)
        env.start()
        self._host = SessionHost(env, debugging=False)

    def play(self, moves):
        return [self._host.play(move) for move in moves]

    def close(self):
        pass


def worker_for(job):
    def make_worker(env):
        return InlineWorker(env) if env.name in HARMLESS else EnvWorker(env, job.limits)

    return EnvRouter(job, dict.fromkeys(named_plugins(job), b""), make_worker)
