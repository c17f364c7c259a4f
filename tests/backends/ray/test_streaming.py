"""Requests that go to an engine together, with a stand-in for Ray's call."""

import asyncio
from types import SimpleNamespace

from reasonray.backends.ray.streaming import EngineClient, as_they_end
from reasonray.core.requests import Completion, Request


def client_of(generate, calls, costs):
    async def remote(orders):
        calls.append(len(orders))
        async for ended in as_they_end(generate, orders):
            yield asyncio.sleep(0, ended)

    return EngineClient(SimpleNamespace(generate=SimpleNamespace(remote=remote)), costs.extend)


def test_requests_share_a_call_and_a_long_one_holds_up_no_other():
    calls, costs = [], []

    async def main():
        others_are_back = asyncio.Event()

        async def generate(request, seeds):
            if request.max_tokens > 1:
                await others_are_back.wait()
            return [Completion([seed], [0.0], "end") for seed in seeds]

        client = client_of(generate, calls, costs)
        long = asyncio.create_task(client.generate(Request((7, 7), 99), [0, 1]))
        short = await asyncio.gather(*(client.generate(Request((7,), 1), [seed]) for seed in (2, 3)))
        others_are_back.set()
        return [await long, *short]

    results = asyncio.run(asyncio.wait_for(main(), 60))
    assert [[completion.token_ids for completion in result] for result in results] == [[[0], [1]], [[2]], [[3]]]
    assert calls == [3] and costs == [(1, 1), (1, 1), (2, 1), (2, 1)]


def test_a_failure_reaches_every_request_that_still_waits():
    async def generate(request, seeds):
        if seeds == [0]:
            raise ValueError("refused")
        await asyncio.Event().wait()

    async def main():
        client = client_of(generate, [], [])
        requests = (client.generate(Request((7,), 1), [seed]) for seed in range(3))
        return await asyncio.gather(*requests, return_exceptions=True)

    assert list(map(str, asyncio.run(asyncio.wait_for(main(), 60)))) == ["refused"] * 3
