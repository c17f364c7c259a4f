"""The probes that an engine must pass: of each adapter, in 32 and in 16 bits, and after a sleep."""

import asyncio
import shutil
from dataclasses import replace

import pytest
import torch

from reasonray.backends import gpus
from reasonray.backends.replica import EngineReplica
from reasonray.core.requests import Request
from reasonray.driver.resources import GIB
from reasonray.engines import transformers
from reasonray.engines.base import EngineSpec
from reasonray.engines.lora import Adapters
from reasonray.engines.server import NotServed, Server, SpoiltBySleep
from reasonray.engines.start import start_engine
from reasonray.models import devices
from reasonray.models.find import Weights
from reasonray.store.files import Store, cache_folder
from tests.support import models
from tests.support.examples import random_examples, train
from tests.support.gpus import fake_gpu

ASK = Request((1, 2, 3), 1, adapter="a")


@pytest.fixture(params=[torch.float32, torch.bfloat16])
def dtype(request, monkeypatch):
    monkeypatch.setattr(devices, "compute_dtype", lambda _: request.param)
    monkeypatch.setattr(transformers, "prepack", id)


def engine_of(model):
    return start_engine(EngineSpec("transformers", Weights(str(model)), 64))


def serve(engine, folder):
    server = Server(engine, folder.joinpath)
    asyncio.run(server.generate(ASK, [0]))
    return server.agreement


@pytest.mark.parametrize("rate", [1e-6, 1e-3])
def test_however_slight_an_adapter_is_it_is_told_from_one_that_is_ignored(tiny, tmp_path, dtype, rate, monkeypatch):
    train(tiny, tmp_path, "a", random_examples(2), learning_rate=rate, epochs=1)
    agreement = serve(engine_of(tiny), tmp_path)
    assert agreement.served > 10 * agreement.noise and agreement.served > 0.5

    def rounds_differently(self, _name, _x, y):  # as a kernel for adapters does, with none loaded
        y.mul_(1 + 2**-7 * self.are_in_use)

    monkeypatch.setattr(Adapters, "add_updates", rounds_differently)
    with pytest.raises(NotServed, match="supports LoRA"):
        serve(engine_of(tiny), tmp_path)


def test_versions_of_a_series_are_not_probed_again_and_leave_when_they_are_dropped(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    cache = cache_folder()
    train(tiny, cache, "a", random_examples(2))
    (shutil.copytree(cache / "a", cache / "b") / "probe.json").unlink()
    engine = engine_of(tiny)
    server = Server(engine, cache.joinpath)

    async def serve_both():
        await server.generate(ASK, [0])
        monkeypatch.delattr(type(engine), "score")
        later = asyncio.create_task(server.generate(replace(ASK, adapter="b", max_tokens=20), [0]))
        await asyncio.sleep(0)
        for adapter in ("a", "b"):  # the second is in use, and stays
            await server.drop(adapter)
        await later

    asyncio.run(serve_both())
    assert [folder.name for folder in cache.glob("?")] == list(engine._adapters._loaded) == ["b"]


def test_an_adapter_of_another_base_is_refused(tiny, tmp_path, dtype):
    train(tiny, tmp_path, "a", random_examples(2))
    sibling = shutil.copytree(tiny, tmp_path / "sibling")
    train(sibling, tmp_path, "tuned", random_examples(2), full=True, learning_rate=1e-3)
    for other in (tmp_path / "tuned", models.make_model(tmp_path / "other", initializer_range=0.12)):
        with pytest.raises(NotServed, match="another base"):
            serve(engine_of(other), tmp_path)


@pytest.fixture
def sleeper(tiny, tmp_path, monkeypatch):
    """An engine on a fake GPU. It holds 20 GiB awake, and 1 GiB asleep; `others` are what else is there."""
    train(tiny, tmp_path, "a", random_examples(2))
    fake_gpu(monkeypatch)
    monkeypatch.setattr(gpus, "check_driver", lambda: "")
    spec = EngineSpec("transformers", Weights(str(tiny)), 64, gpus=1)
    replica = EngineReplica(spec, Store(str(tmp_path)).fetch, ["0"])
    replica.held = 20 * GIB
    replica.others = [0]
    replica.on_wake = lambda: None

    def used():
        return replica.held + (replica.others.pop(0) if len(replica.others) > 1 else replica.others[0])

    async def sleep():
        replica.held = GIB

    async def wake():
        assert replica.others == [0], "out of memory"
        replica.held = 20 * GIB
        replica.on_wake()

    fake_gpu(monkeypatch, used)
    replica.engine.sleep = sleep
    replica.engine.wake = wake
    asyncio.run(replica.generate(ASK, [0]))
    asyncio.run(replica.sleep())
    return replica


def test_waking_waits_for_the_trainers_memory(sleeper):
    sleeper.others = [9 * GIB, 0]
    asyncio.run(sleeper.wake())
    assert asyncio.run(sleeper.generate(ASK, [0])) and sleeper.check(300).gpu.used == GIB


def test_an_engine_does_not_wake_into_memory_that_never_comes_back(sleeper):
    sleeper.others = [GIB]
    with pytest.raises(RuntimeError, match="the trainer has left 1024 MiB"):
        asyncio.run(sleeper.wake())


def test_an_engine_that_wakes_to_garbage_says_so(sleeper):
    sleeper.on_wake = torch.inference_mode()(lambda: sleeper.engine.model.model.embed_tokens.weight.normal_())
    with pytest.raises(RuntimeError, match="sleeping changed"):
        asyncio.run(sleeper.wake())


def test_an_adapter_that_fails_only_after_a_sleep_has_the_engine_replaced_and_not_the_run_stopped(sleeper, monkeypatch):
    asyncio.run(sleeper.wake())
    monkeypatch.setattr(Adapters, "use", lambda *_: None)
    with pytest.raises(SpoiltBySleep):
        asyncio.run(sleeper.generate(ASK, [0]))
    with pytest.raises(SpoiltBySleep):
        sleeper.check(300)


def test_an_engine_that_runs_out_of_memory_halves_its_batch_and_writes_the_same(tiny):
    def sample(engine):
        return asyncio.run(engine.generate(Request((1, 2, 3), 12, temperature=1.0), list(range(16))))

    def step(real):
        if sum(len(row.tokens) for row in tight.decoder.rows) > 100:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return real()

    tight = engine_of(tiny)
    tight.decoder.step = lambda real=tight.decoder.step: step(real)
    assert [c.token_ids for c in sample(tight)] == [c.token_ids for c in sample(engine_of(tiny))]
    assert tight._max_batch <= 8
