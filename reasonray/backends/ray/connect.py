"""Joining a Ray cluster, or starting one that stays on this machine."""

import math
import os
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import ray
from ray._private import ray_constants
from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled

from reasonray.backends.variables import ONE_MACHINE, QUIET_HUB, set_variables
from reasonray.core.errors import RunError, UserError, first_line

LOOPBACK = ONE_MACHINE | {
    ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0",  # Ray then takes 127.0.0.1 as the node's address
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # one process less, with nothing to watch on one machine
}
DRIVER = QUIET_HUB | {"RAY_DATA_DISABLE_PROGRESS_BARS": "1"}
# Records each training for the dashboard's API. That takes one more process, which a laptop's cores would feel.
CLUSTER = {"RAY_TRAIN_ENABLE_STATE_TRACKING": "1"}


def is_embedded(address: str | None) -> bool:
    """Whether no cluster is named or connected, so that `connect` would start one."""
    return not (address or os.environ.get("RAY_ADDRESS") or ray.is_initialized())


@contextmanager
def connect(address: str | None, cpus: float) -> Iterator[str | None]:
    """Yields the dashboard's address. An embedded cluster declares at least `cpus` logical CPUs."""
    with ExitStack() as stack:
        stack.enter_context(set_variables(DRIVER if is_embedded(address) else DRIVER | CLUSTER))
        if ray.is_initialized():  # the caller's own connection, and theirs to close
            yield None
            return
        if is_embedded(address):
            stack.enter_context(set_variables(LOOPBACK))
            ensure_token_if_auth_enabled()  # in the real home, where `ray get-auth-token` looks
            home = stack.enter_context(_home_without_cloud())
            stack.callback(setattr, ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER)
            ray_constants.ENABLE_RAY_CLUSTER = False  # read from the environment when Ray was imported
            stack.callback(ray.shutdown)
            # Workers get the real home back, or what they cache there, such as Triton's kernels, would be lost.
            workers = {"env_vars": {"HOME": str(Path.home())}}
            with set_variables({"HOME": home}), _starting(), _keeping_sigterm():
                context = ray.init(
                    "local",
                    num_cpus=max(os.cpu_count() or 1, math.ceil(cpus)),
                    include_dashboard=True,
                    runtime_env=workers,
                    # vLLM's engine is a child process, which must not outlive its actor.
                    _system_config={"process_group_cleanup_enabled": True},
                )
        else:
            stack.callback(ray.shutdown)
            try:
                with _keeping_sigterm():
                    context = ray.init(address)
            except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
                where = address or os.environ["RAY_ADDRESS"]
                raise UserError(f"cannot join the Ray cluster at {where}: {first_line(error)}") from None
        yield context.dashboard_url


@contextmanager
def _starting() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # on a busy machine, Ray raises a bare one
        raise RunError(f"Ray did not start on this machine: {first_line(error)}") from error


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """`ray.init` puts in a handler of its own, which aborts the process."""
    handler = signal.getsignal(signal.SIGTERM)
    yield
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)


@contextmanager
def _home_without_cloud() -> Iterator[str]:
    """A folder of links to everything in the user's home, plus one file.

    Unless `~/ray_bootstrap_config.yaml` exists, Ray's dashboard asks the cloud metadata addresses which
    provider it runs on, even with usage statistics off. The user's own home is not ours to put it in.
    """
    bootstrap = "ray_bootstrap_config.yaml"
    with tempfile.TemporaryDirectory(prefix="reasonray-home-") as home:
        for entry in Path.home().iterdir():
            if entry.name != bootstrap:
                Path(home, entry.name).symlink_to(entry)
        Path(home, bootstrap).write_text("provider: {type: local}\n")
        yield home
