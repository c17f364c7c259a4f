"""Clusters of several Ray nodes, and an S3 server, all on this machine's loopback."""

import contextlib
import json
import logging
import os
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
import uuid
from pathlib import Path

import psutil
import yaml

from reasonray.backends.ray.connect import LOOPBACK
from tests.support.command import alive

ROOT = Path(__file__).parents[2]
# Ray's command. The setting that keeps it on loopback also forbids joining a cluster, so that check is lifted.
RAY = """
from ray._private import ray_constants, services
ray_constants.ENABLE_RAY_CLUSTER = True
services.get_node_ip_address = lambda *_: "127.0.0.1"
from ray.scripts.scripts import main
main()
"""
HEAD_ID = "f" * 51 + "0" * 5  # what Ray's local node provider calls its head


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, seconds=240, explain=lambda: ""):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s\n{explain()}"
        time.sleep(0.2)
    return result


def kill_tree(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in [process, *process.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()


class S3:
    """moto's server. Its objects outlive `stop`, as they would an outage."""

    def __init__(self):
        self._port = free_port()
        self.environment = {
            "AWS_ACCESS_KEY_ID": "local",
            "AWS_SECRET_ACCESS_KEY": "local",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        logging.getLogger("werkzeug").setLevel(logging.ERROR)

    def uri(self, name):
        return f"s3://runs/{name}?endpoint_override=127.0.0.1:{self._port}&scheme=http&region=us-east-1"

    def start(self):
        from moto.server import ThreadedMotoServer

        self._server = ThreadedMotoServer("127.0.0.1", self._port, verbose=False)
        self._server.start()

    def stop(self):
        self._server.stop()
        self._server._server.server_close()

    def __enter__(self):
        self.start()
        urllib.request.urlopen(urllib.request.Request(f"http://127.0.0.1:{self._port}/runs", method="PUT")).close()
        self._before = dict(os.environ)
        os.environ.update(self.environment)
        return self

    def __exit__(self, *_):
        os.environ.clear()
        os.environ.update(self._before)
        self.stop()


class LocalCluster:
    """A head and nodes with logical GPUs. With `grows_to`, Ray's real autoscaler adds and removes the nodes."""

    def __init__(self, head_cpus=0, head_gpus=0, grows_to=0, **environment):
        self._scratch = tempfile.TemporaryDirectory(prefix="rr-")  # short: socket paths are limited
        self.folder = Path(self._scratch.name)
        self._roots = []  # the process of `ray start` for each node
        (self.folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")  # no metadata requests
        port, dashboard = free_port(), free_port()
        self.address = f"127.0.0.1:{port}"
        self.dashboard = f"http://127.0.0.1:{dashboard}"
        self.environment = os.environ | LOOPBACK | environment
        self.environment |= {
            "HOME": str(self.folder),
            "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface")),
            "XDG_CACHE_HOME": str(self.folder / "cache"),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTHONPATH": os.pathsep.join(map(str, [ROOT, ROOT / "tests/support/startup"])),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": uuid.uuid4().hex,
            "RAY_TMPDIR": str(self.folder),
            "RAY_health_check_period_ms": "1000",
            "RAY_enable_worker_prestart": "0",
        }
        self._head = [
            f"--port={port}",
            f"--dashboard-port={dashboard}",
            "--head",
            f"--ray-client-server-port={free_port()}",
        ]
        self._head += [f"--num-cpus={head_cpus}", f"--num-gpus={head_gpus}"]
        if grows_to:
            self._head.append(f"--autoscaling-config={self._autoscaler(grows_to)}")

    def __enter__(self):
        self._start(*self._head)
        wait_until(self.nodes, explain=(self.folder / "ray.log").read_text)
        return self

    def __exit__(self, *_):
        for root in self._roots:
            kill_tree(root)
        time.sleep(0.5)
        self._scratch.cleanup()

    def add_node(self, cpus=1, gpus=1):
        known = {node["node_id"] for node in self.listed("nodes")}
        root = self._start(f"--address={self.address}", f"--num-cpus={cpus}", f"--num-gpus={gpus}")
        # One at a time: nodes that start together take the same socket names.
        wait_until(lambda: {node["node_id"] for node in self.nodes()} - known)
        return root

    def get(self, path):
        token = {"Authorization": f"Bearer {self.environment['RAY_AUTH_TOKEN']}"}
        url = path if "://" in path else self.dashboard + path
        with urllib.request.urlopen(urllib.request.Request(url, headers=token), timeout=30) as response:
            return response.read().decode()

    def listed(self, kind, **where):
        try:
            rows = json.loads(self.get(f"/api/v0/{kind}?limit=1000"))["data"]["result"]["result"]
        except (OSError, KeyError, TypeError):
            return []
        return [row for row in rows if all(row[key] == value for key, value in where.items())]

    def nodes(self):
        return self.listed("nodes", state="ALIVE")

    def named(self, title):
        found = []
        for root in filter(alive, self._roots):
            for process in root.children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    if " ".join(process.cmdline()).startswith(title) and process.status() != psutil.STATUS_STOPPED:
                        found.append(process)
        return found

    def _start(self, *options):
        command = [
            sys.executable,
            "-c",
            RAY,
            "start",
            "--block",
            "--disable-usage-stats",
            "--object-store-memory=200000000",
            *options,
        ]
        command += [f"--dashboard-agent-listen-port={free_port()}", "--min-worker-port=0", "--max-worker-port=0"]
        with (self.folder / "ray.log").open("a") as log:
            self._roots.append(psutil.Popen(command, env=self.environment, stdout=log, stderr=subprocess.STDOUT))
        return self._roots[-1]

    def _autoscaler(self, max_workers):
        self.environment |= {
            "RAY_FAKE_CLUSTER": "1",
            "RAY_enable_autoscaler_v2": "1",
            "AUTOSCALER_UPDATE_INTERVAL_S": "1",
            "RAY_CLOUD_INSTANCE_ID": HEAD_ID,
            "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD_ID,
        }
        provider = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
        switches = ("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check", "launch_multiple")
        worker = {"CPU": 4, "GPU": 1, "object_store_memory": 200_000_000}
        config = {
            "cluster_name": "local",
            "max_workers": max_workers,
            "idle_timeout_minutes": 0.4,
            "provider": {"type": "external", "module": provider, "head_node_id": HEAD_ID, "gcs_address": self.address}
            | dict.fromkeys(switches, True),
            "head_node_type": "ray.head.default",
            "available_node_types": {
                "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
                "gpu": {"resources": worker, "node_config": {}, "min_workers": 0, "max_workers": max_workers},
            },
        }
        config |= {key: {} for key in ("auth", "docker", "file_mounts")}
        config |= {"cluster_synced_files": [], "file_mounts_sync_continuously": False}
        steps = ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")
        config |= {f"{step}_commands": [] for step in steps}
        path = self.folder / "autoscaler.yaml"
        path.write_text(yaml.safe_dump(config))
        return path
