import pytest

from reasonray import UserError
from reasonray.config.load import load_job
from reasonray.driver.resources import check_requirements
from reasonray.driver.trackers import open_trackers
from reasonray.store.files import Store


@pytest.mark.parametrize(
    ("name", "files"), [("tensorboard", "run/tensorboard/events.*"), ("wandb", "wandb/**/*.wandb")]
)
def test_a_tracker_records_what_it_is_given(job, tmp_path, monkeypatch, name, files):
    pytest.importorskip({"tensorboard": "tensorboardX"}.get(name, name))
    for variable, value in {"MODE": "offline", "DIR": str(tmp_path), "ERROR_REPORTING": "false"}.items():
        monkeypatch.setenv(f"WANDB_{variable}", value)
    with open_trackers(load_job(job, [f"trackers=[{name}]"]), Store(job["output"])) as (tracker,):
        tracker.log("accuracy", "mine", 0.5, 1)
    assert b"accuracy/mine" in next(tmp_path.glob(files)).read_bytes()


def test_extra_requirements_are_checked(job):
    check_requirements(load_job(job | {"pip": ["pytest>=1"]}))
    for line, message in (("pytest<1", "needs pytest<1"), ("no-such-package", "there is none"), ("a b", "pip: ")):
        with pytest.raises(UserError, match=message):
            check_requirements(load_job(job | {"pip": [line]}))
