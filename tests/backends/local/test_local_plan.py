"""Which jobs run in one process, and how they are scaled down for it."""

import pytest

from reasonray import UserError
from reasonray.backends.choose import choose_backend
from reasonray.backends.local.plan import plan_locally
from reasonray.config.load import load_job
from reasonray.driver.prepare import prepare
from reasonray.store.files import Store
from tests.support.command import write_job
from tests.support.gpus import fake_gpu
from tests.support.scripted_runs import PLUGINS


def plan(job, *overrides):
    return plan_locally(prepare(load_job(job, overrides)))


def test_a_job_for_a_cluster_is_scaled_down_to_the_first_visible_gpu(job, monkeypatch):
    fake_gpu(monkeypatch, count=4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    local = plan(job, "gpus=16", "engine.gpus=2", "engine.accelerator=H100", "train={workers: 8, fsdp: true}")
    assert local.gpu_ids == ["2"] and local.resources.take_turns
    assert [str(pool) for pool in local.resources.all_pools[:2]] == ["engine: 1 x 1 L4 GPU", "training: 1 x 1 L4 GPU"]
    assert local.note.endswith("one GPU, so it goes without gpus=16, train.workers=8, engine.gpus=2, train.fsdp.")


def test_roles_with_their_own_engines_share_the_gpu(job, monkeypatch):
    fake_gpu(monkeypatch)
    local = plan(job, f"method={PLUGINS}:TwoRoles", "roles.fixer.engine={}")
    assert [pool.gpus for pool in local.resources.engines] == [0.5, 0.5] and not local.note


@pytest.mark.parametrize(
    ("count", "override", "refusal"),
    [(0, "gpus=1", "gpus=0 runs it on the CPU"), (2, "env_workers.gpus=0.5", "run the job on Ray")],
)
def test_what_one_process_cannot_do_is_refused(job, monkeypatch, count, override, refusal):
    fake_gpu(monkeypatch, count=count)
    with pytest.raises(UserError, match=refusal):
        plan(job, override)


@pytest.mark.parametrize(
    ("count", "overrides", "address", "variable", "expected"),
    [
        (0, [], None, "", "LocalBackend"),
        (1, [], None, "", "LocalBackend"),
        (2, ["gpus=1"], None, "", "LocalBackend"),
        (2, [], None, "", "RayBackend"),
        (0, [], "auto", "", "RayBackend"),
        (0, [], None, "auto", "RayBackend"),
    ],
)
def test_left_to_choose_one_process_serves_what_it_can(job, monkeypatch, count, overrides, address, variable, expected):
    fake_gpu(monkeypatch, count=count)
    monkeypatch.setenv("RAY_ADDRESS", variable)
    backend = choose_backend(address, local=None)(prepare(load_job(job, overrides)), Store(job["output"]))
    assert type(backend).__name__ == expected


@pytest.mark.parametrize("name", ["run", "pilot"])
def test_local_with_an_address_is_a_mistake(job, command, tmp_path, name):
    status, _, error = command(name, write_job(tmp_path / "job.yaml", job), "--local", "--address", "auto")
    assert status == 2 and "--address" in error and not (tmp_path / "run").exists()
