"""Fixtures for every test, and the settings of the processes that tests start."""

import gc
import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from reasonray.cli import main
from tests.support.scripted_runs import PLUGINS, sum_rows, write_jsonl
from tests.support.startup import sitecustomize

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["TOKENIZERS_PARALLELISM"] = "false"  # waking its threads takes longer than encoding these prompts
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112  # or any busy process starves Ray's workers
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [str(Path(sitecustomize.__file__).parent), os.environ.get("PYTHONPATH")])
)
os.environ.pop("RAY_ADDRESS", None)  # tests never join a cluster that they did not start
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def make_model(folder, **changes):
    from tests.support import models  # imported late, so that the process that only hands out tests needs no torch

    return models.make_model(folder, **changes)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def roomy(tmp_path_factory):
    return str(make_model(tmp_path_factory.mktemp("roomy"), max_position_embeddings=2048))


@pytest.fixture(scope="session")
def data():
    """Public data sets, which are not part of the repository."""
    if not (folder := os.environ.get("REASONRAY_TEST_DATA")):
        pytest.skip("REASONRAY_TEST_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture
def job(tiny, tmp_path):
    return {
        "model": str(tiny),
        "env": f"{PLUGINS}:LastNumber",
        "tasks": {
            "train": str(write_jsonl(tmp_path / "train.jsonl", sum_rows(0, 12))),
            "eval": str(write_jsonl(tmp_path / "eval.jsonl", sum_rows(100, 6))),
        },
        "sampling": {"samples": 4, "max_tokens": 60},
        "output": str(tmp_path / "run"),
    }


@pytest.fixture
def command(monkeypatch, capfd, tmp_path):
    def run(*args):
        monkeypatch.setattr(sys, "argv", ["reasonray", *map(str, args)])
        capfd.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capfd.readouterr()

    monkeypatch.chdir(tmp_path)
    return run


@pytest.fixture(scope="session", autouse=True)
def no_waiting_for_the_disk():
    """No test cuts the power, and the runs in this process commit many thousands of files."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: None)
        yield


def pytest_collection_finish():
    gc.freeze()  # every library is imported, and stays


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.get_closest_marker("long"))  # or one would end up running alone
    for item in items:
        if item.get_closest_marker("ray"):
            item.add_marker(pytest.mark.xdist_group("ray"))  # never two clusters at once
