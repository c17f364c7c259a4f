import pytest

from reasonray import UserError
from reasonray.cli.status import describe
from reasonray.envs import local_folder
from reasonray.store import claim
from reasonray.store.claim import Claim, Position
from reasonray.store.files import Store
from tests.support.cluster import S3
from tests.support.scripted_runs import ScriptedRun


@pytest.fixture(autouse=True)
def quick_beats(monkeypatch):
    monkeypatch.setattr(claim, "BEAT_SECONDS", 0.2)


def test_a_live_driver_is_refused_and_a_dead_one_is_replaced(job):
    store = Store(str(ScriptedRun(job, "rounds=1").go().folder))
    with Claim(store, lambda: Position(stage="round 2 attempt", progress="3/9 tasks", seconds_left=90)) as first:
        with pytest.raises(UserError, match="in use by a running driver"), Claim(store, Position):
            pass
        assert "round 2 attempt: 3/9 tasks" in (shown := describe(store.uri)) and "1 min 30 s in this stage" in shown
        first._ended.set()  # it stops beating and leaves its claim, as after kill -9
        with Claim(store, Position) as second:
            first._beat(running=True)
            assert first.lost.is_set() and not second.lost.is_set()


def test_a_data_folder_is_downloaded_once_for_a_node(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with S3() as s3:
        Store(s3.uri("data")).write("games/one.txt", b"1")
        folder = local_folder(s3.uri("data"))
        (folder / "seen").touch()
        assert (folder / "games/one.txt").read_text() == "1" and (local_folder(s3.uri("data")) / "seen").exists()
        Store(s3.uri("data")).write("games/one.txt", b"22")
        assert (local_folder(s3.uri("data")) / "games/one.txt").read_text() == "22"


def test_a_remote_file_that_is_rewritten_during_a_read_is_read_whole():
    with S3() as s3:
        store, rewrites = Store(s3.uri("run")), [b"a longer one", b"short"]
        store.write("status.json", b"the first")

        def read_late(file):
            if rewrites:
                store.write("status.json", rewrites.pop())
            return file.read()

        assert store.read("status.json", read_late) == b"a longer one"
