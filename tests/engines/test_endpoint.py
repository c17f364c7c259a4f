"""The engine for served models: against a mock for failures, and against a real `vllm serve`."""

import asyncio
import contextlib
import os
import threading
import urllib.request
from importlib.metadata import version

import pytest
from transformers import AutoModelForCausalLM

from reasonray import RunError, UserError
from reasonray.config.pools import Endpoint
from reasonray.core.requests import Request
from reasonray.engines.endpoint import RETRIES, EndpointEngine
from reasonray.models.endpoint_renderer import EndpointRenderer
from reasonray.models.reasoning import split_reply
from reasonray.models.tool_calls import Call, offer_tools, read_calls, tool_result
from tests.support import models
from tests.support.cluster import free_port
from tests.support.command import Background
from tests.support.endpoint import MockEndpoint, completion, failure

CHAT = EndpointRenderer()
MESSAGES = [{"role": "system", "content": "Be\nbrief."}, {"role": "user", "content": "Café: 1 + 1?"}]


def ask(url, seeds=(0,), messages=MESSAGES, **settings):
    engine = EndpointEngine(Endpoint(url=url, model="m", **settings))
    return asyncio.run(engine.generate(Request(tuple(CHAT.opening(messages)), 8), list(seeds)))


def test_messages_arrive_whole_and_the_servers_token_counts_are_kept(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "meant-for-another-server")
    with MockEndpoint(lambda _: completion("Déjà 2")) as mock:
        (answer,) = ask(mock.url)
    assert (CHAT.decode(answer.token_ids), answer.finish, answer.usage) == ("Déjà 2", "end", (11, 3))
    assert mock.requests[0]["messages"] == MESSAGES and "another" not in mock.requests[0]["authorization"]


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_reasoning_is_kept_in_the_reply_and_is_not_sent_back(field):
    replies = iter([completion("2", **{field: "One more."}), completion(None, "length", **{field: "One"})])
    with MockEndpoint(lambda _: next(replies)) as mock:
        (answer,) = ask(mock.url)
        earlier = {"role": "assistant", "content": CHAT.decode(answer.token_ids)}
        (cut_off,) = ask(mock.url, messages=[*MESSAGES, earlier, MESSAGES[-1]])
    assert split_reply(earlier["content"]) == ("One more.", "2")
    assert split_reply(CHAT.decode(cut_off.token_ids)) == ("One", None)
    assert mock.requests[1]["messages"][2] == {"role": "assistant", "content": "2"}


def test_tools_calls_and_results_travel_as_the_api_has_them():
    tools = [{"type": "function", "function": {"name": "add", "parameters": {}}}]
    call = Call("add", {"a": 1})
    made = [{"id": "x", "type": "function", "function": {"name": "add", "arguments": '{"a":1}'}}]
    with MockEndpoint(lambda _: completion(None, "tool_calls", tool_calls=made)) as mock:
        opening = [offer_tools(tools), MESSAGES[-1]]
        (answer,) = ask(mock.url, messages=opening)
        reply = {"role": "assistant", "content": CHAT.reply_text(answer.token_ids, tools)}
        ask(mock.url, messages=[*opening, reply, tool_result(call, "2")])
    assert read_calls(reply["content"]) == [call] and mock.requests[1]["tools"] == tools
    _, sent, result = mock.requests[1]["messages"]
    assert sent["tool_calls"][0]["function"] == {"name": "add", "arguments": '{"a": 1}'} and not sent["content"]
    assert (result["role"], result["tool_call_id"]) == ("tool", sent["tool_calls"][0]["id"])


def test_tokens_that_a_server_does_not_count_are_estimated():
    status, body, headers = completion("four" * 10)
    with MockEndpoint(lambda _: (status, body | {"usage": None}, headers)) as mock:
        (answer,) = ask(mock.url)
    assert answer.usage[0] > 0 and answer.usage[1] == 10


def test_it_waits_as_long_as_a_rate_limit_asks(monkeypatch):
    waits = []
    replies = iter([failure(429, wait_ms=7000), failure(503, wait_ms=2000), completion("2")])

    async def sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr("anyio.sleep", sleep)
    with MockEndpoint(lambda _: next(replies)) as mock:
        assert CHAT.decode(ask(mock.url)[0].token_ids) == "2" and waits == [7, 2]


def test_a_rate_limit_that_outlasts_the_clients_retries_is_waited_out_aloud(monkeypatch):
    replies = iter([*[failure(429)] * 3 * (RETRIES + 1), completion("2")])
    statuses = []

    def respond(_):
        statuses.append(engine.status().waiting)
        return next(replies)

    monkeypatch.setattr("reasonray.engines.endpoint.BUSY_PAUSE", 0.01)
    with MockEndpoint(respond) as mock:
        engine = EndpointEngine(Endpoint(url=mock.url, model="m"))
        (answer,) = asyncio.run(engine.generate(Request(tuple(CHAT.opening(MESSAGES)), 8), [0]))
    assert CHAT.decode(answer.token_ids) == "2" and "too busy" in statuses[-1] and not engine.status().waiting


@pytest.mark.parametrize(("code", "patience"), [("insufficient_quota", 3600), ("rate_limit_exceeded", 10)])
def test_a_wait_that_cannot_end_in_time_is_not_begun(code, patience):
    status, _, headers = failure(429)
    with MockEndpoint(lambda _: (status, {"error": {"message": "no", "code": code}}, headers)) as mock:
        engine = EndpointEngine(Endpoint(url=mock.url, model="m"), patience)
        with pytest.raises(RunError, match="429"):
            asyncio.run(engine.generate(Request(tuple(CHAT.opening(MESSAGES)), 8), [0]))
    assert len(mock.requests) == RETRIES + 1


def test_concurrency_is_bounded():
    together = threading.Barrier(3, timeout=30)
    slots = threading.Semaphore(3)
    over = []

    def respond(_):
        over.append(not slots.acquire(blocking=False))
        together.wait()
        slots.release()
        return completion("2")

    with MockEndpoint(respond) as mock:
        ask(mock.url, range(12), concurrency=3)
    assert over == [False] * 12 and sorted(request["seed"] for request in mock.requests) == list(range(12))


@pytest.mark.parametrize(
    ("reply", "error", "tries"),
    [
        (failure(401, "bad key s3cret"), UserError, 1),
        (failure(500), RunError, RETRIES + 1),
        ((200, {}, {}), RunError, 1),
    ],
)
def test_a_failure_names_the_server_and_never_the_key(reply, error, tries, monkeypatch):
    monkeypatch.setenv("KEY", "s3cret")
    with MockEndpoint(lambda _: reply) as mock, pytest.raises(error, match=mock.url) as raised:
        ask(mock.url, key_variable="KEY")
    assert "s3cret" not in str(raised.value)
    assert [request["authorization"] for request in mock.requests] == ["Bearer s3cret"] * tries


@pytest.mark.vllm
def test_a_real_vllm_server_answers_as_the_model_does(tiny, tmp_path):
    port = free_port()
    tokenizer = models.make_tokenizer()
    options = ["--host=127.0.0.1", f"--port={port}", "--served-model-name=m", "--max-model-len=256", "--dtype=float32"]
    loopback = {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "VLLM_CPU_KVCACHE_SPACE": "1"}
    loopback |= {"VLLM_NO_USAGE_STATS": "1", "PYTHONPATH": str(tmp_path)}
    # The command looks up the version of a package called vllm, and the CPU build has another name.
    info = tmp_path / "vllm.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Name: vllm\nVersion: {version('vllm-cpu')}+cpu\n")

    def ready():
        with contextlib.suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{port}/health"):
            return True

    command = ("serve", tiny, *options, "--enforce-eager")
    with Background(tmp_path, *command, module="vllm.entrypoints.cli.main", env=os.environ | loopback) as server:
        server.until(ready, 600)
        (answer,) = ask(f"http://127.0.0.1:{port}/v1")
        (overlong,) = ask(f"http://127.0.0.1:{port}/v1", messages=[{"role": "user", "content": "a" * 300}])
    prompt = tokenizer.apply_chat_template(MESSAGES, add_generation_prompt=True, return_tensors="pt")
    length = prompt["input_ids"].shape[1]
    expected = AutoModelForCausalLM.from_pretrained(tiny).generate(**prompt, max_new_tokens=8, do_sample=False)[0]
    assert CHAT.decode(answer.token_ids) == tokenizer.decode(expected[length:], skip_special_tokens=True)
    assert (answer.usage, answer.finish) == ((length, 8), "length")
    assert (overlong.token_ids, overlong.finish) == ([], "length")
