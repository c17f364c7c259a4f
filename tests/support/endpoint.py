"""A mock of an OpenAI-compatible chat API, on loopback."""

import functools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def ask_endpoints(monkeypatch):
    """Has a scripted run send the requests of a role on an endpoint to its server, and not to the script."""
    from reasonray.engines.endpoint import EndpointEngine
    from tests.support.scripted_runs import ScriptedBackend

    @functools.cache
    def engine(backend, role):
        endpoint = backend.prepared.models[role].endpoint
        return EndpointEngine(endpoint).generate if endpoint else backend._generate

    monkeypatch.setattr(ScriptedBackend, "_engine", engine)


def completion(text, finish="stop", **fields):
    choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": text, **fields}}
    return 200, {"choices": [choice], "usage": {"prompt_tokens": 11, "completion_tokens": 3, "total_tokens": 14}}, {}


def failure(status, message="no", wait_ms=1):
    return status, {"error": {"message": message}}, {"retry-after-ms": str(wait_ms)}


class MockEndpoint:
    """`respond` takes a request's body, and returns a status, a body and headers."""

    def __init__(self, respond):
        self.requests = requests = []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
                requests.append(asked | {"authorization": self.headers["authorization"]})
                status, body, headers = respond(asked)
                self.send_response(status)
                for name, value in (headers | {"content-type": "application/json"}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

            def log_message(self, *_): ...

        class Server(ThreadingHTTPServer):
            request_queue_size = 128  # as a real server's; a client that connects beyond it waits for a second

        self._server = Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
