"""Chooses between the back ends. Each is imported only once it is chosen."""

import os
import sys

from reasonray.core.errors import UserError
from reasonray.driver.backend import Backend, BackendFactory
from reasonray.driver.prepare import Prepared
from reasonray.store.files import Store


def choose_backend(address: str | None = None, local: bool | None = False) -> BackendFactory:
    """The back end for a job: one process with `local`, and otherwise Ray, at `address` or on this machine.

    With `local=None` it is one process if that can serve the job, and no cluster is named or connected.
    """
    if local and address:
        raise UserError("--local runs in this process and joins no cluster; leave out either it or --address")

    def make_backend(prepared: Prepared, store: Store) -> Backend:
        from reasonray.backends.local.plan import fits_one_process

        in_one_process = local
        if local is None:
            in_one_process = not _has_cluster(address) and fits_one_process(prepared.job)
        if in_one_process:
            from reasonray.backends.local.backend import LocalBackend

            return LocalBackend(prepared, store)
        from reasonray.backends.ray.backend import RayBackend

        return RayBackend(prepared, store, address)

    return make_backend


def _has_cluster(address: str | None) -> bool:
    if address or os.environ.get("RAY_ADDRESS"):
        return True
    ray = sys.modules.get("ray")  # if it was never imported, it is not connected
    return ray is not None and ray.is_initialized()
