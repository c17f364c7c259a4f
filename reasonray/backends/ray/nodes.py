"""What a cluster has, and what it could have."""

import asyncio
import contextlib
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import psutil
import ray
import yaml
from ray.core.generated.autoscaler_pb2 import AutoscalingState, GetClusterStatusReply
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from reasonray.backends.ray import gpus
from reasonray.core.errors import UserError
from reasonray.driver.resources import Card, PoolPlan, Resources

ACCELERATOR = "accelerator_type:"
UNBOUNDED = 10**6


@dataclass(frozen=True)
class NodeKind:
    cpus: float
    gpus: float
    accelerator: str | None

    @classmethod
    def of(cls, resources: dict[str, float]) -> "NodeKind":
        named = [key.removeprefix(ACCELERATOR) for key in resources if key.startswith(ACCELERATOR)]
        return cls(resources.get("CPU", 0), resources.get("GPU", 0), named[0] if named else None)

    def __str__(self) -> str:
        return f"({self.cpus:g} CPUs, {self.gpus:g} {self.accelerator + ' ' if self.accelerator else ''}GPUs)"


@dataclass(frozen=True)
class Cluster:
    now: Counter[NodeKind]
    most: Counter[NodeKind]  # empty if the cluster grows to nodes that are not known
    autoscales: bool = True

    @classmethod
    def look(cls, embedded: bool) -> "Cluster":
        now = _live_kinds()
        types = {} if embedded else ray.get(_node_types.remote(ray.get_runtime_context().gcs_address))
        most: Counter[NodeKind] = Counter()
        for kind in (types or {}).values():
            most[NodeKind.of(kind.get("resources") or {})] += kind.get("max_workers", UNBOUNDED)
        return cls(now, now, autoscales=False) if types == {} else cls(now, most)

    def refreshed(self) -> "Cluster":
        return replace(self, now=_live_kinds())

    @property
    def live_gpus(self) -> float:
        return sum(kind.gpus * count for kind, count in self.now.items())

    def card(self) -> Card | None:
        """The largest GPU that it has or can have: as a running node reports it, or else by its name."""
        running = {NodeKind.of(node["Resources"]): node["NodeID"] for node in ray.nodes() if node["Alive"]}
        cards = []
        for kind in {*running, *self.most}:
            seen = None
            if kind.accelerator and kind in running:
                with contextlib.suppress(ray.exceptions.RayError):  # the node is leaving
                    seen = ray.get(run_on(running[kind], gpus.node_card), timeout=60)
            if kind.gpus:
                cards.append(seen or Card.named(kind.accelerator))
        known = [card for card in cards if card]
        return max(known, key=lambda card: card.memory) if known and len(known) == len(cards) else None

    def total(self, resource: str) -> float:
        """The most that the cluster can ever have."""
        if not self.most:
            return UNBOUNDED
        return max(sum(getattr(kind, resource) * n for kind, n in nodes.items()) for nodes in (self.now, self.most))

    def room(self, need: PoolPlan) -> int:
        """How many such processes could ever be placed. Each must fit on one node."""
        # Before a node runs, its GPU's type may not be known.
        return max(
            sum(
                count * int(kind.gpus / need.gpus if need.gpus >= 1 else kind.gpus * int(1 / need.gpus))
                for kind, count in nodes.items()
                if need.accelerator in (None, kind.accelerator) or (unknown and not kind.accelerator)
            )
            for nodes, unknown in ((self.now, False), (self.most, self.autoscales))
        )

    def check(self, plan: Resources) -> None:
        if not self.most:
            return
        short = [str(need) for need in plan.needs if need.gpus and self.room(need) < (need.least or need.most)]
        if plan.trainer.least == plan.trainer.most and plan.gpus > self.total("gpus"):
            short.insert(0, f"{plan.gpus} GPUs")
        if not self.total("cpus"):
            short.append(f"{plan.cpus:g} CPUs")
        if short:
            raise UserError(f"the cluster can never meet this job. It asks for {'; '.join(short)}. {self}")

    def check_with_autoscaler(self, need: PoolPlan) -> None:
        """For a cluster that does not tell its node types, as under KubeRay: its autoscaler knows them."""
        if self.most or not need.gpus or self.room(need) >= max(1, need.least):
            return
        if is_infeasible(need, _autoscaling_state()):
            hint = ""
            if need.accelerator:
                hint = f" Under KubeRay, a worker group must list {ACCELERATOR}{need.accelerator} in its `resources`."
            raise UserError(
                f"the cluster can never meet this job: its autoscaler can add no node for {need}. {self}{hint}"
            )

    def __str__(self) -> str:
        def listed(nodes: Counter[NodeKind]) -> str:
            return ", ".join(f"{'any number' if n >= UNBOUNDED else n} x {kind}" for kind, n in nodes.items() if n)

        return f"The cluster has {listed(self.now)}" + (
            f", and grows to {listed(self.most)}." if self.autoscales and self.most else "."
        )


def is_infeasible(need: PoolPlan, state: AutoscalingState) -> bool:
    """Whether the autoscaler has given up on a request like this one, with no node on its way."""
    if state.pending_instances or state.pending_instance_requests:
        return False
    requests = list(state.infeasible_resource_requests)
    for gang in state.infeasible_gang_resource_requests:
        requests += gang.requests
    shapes = [NodeKind.of(dict(request.resources_bundle)) for request in requests]
    return any(
        math.ceil(shape.gpus) == math.ceil(need.gpus) and shape.accelerator == need.accelerator for shape in shapes
    )


def _autoscaling_state() -> AutoscalingState:
    reply = ray._private.worker.global_worker.gcs_client.get_cluster_status()
    return GetClusterStatusReply.FromString(reply).autoscaling_state


def _live_kinds() -> Counter[NodeKind]:
    return Counter(NodeKind.of(node["Resources"]) for node in ray.nodes() if node["Alive"])


@ray.remote(num_cpus=0, resources={"node:__internal_head__": 0.001})
def _node_types(gcs_address: str) -> dict[str, Any] | None:
    """The autoscaler's node types, which Ray has no API for, from the file that the head's monitor was given.

    A monitor without a file means a fixed cluster. None means that it runs elsewhere, as under KubeRay.
    """
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        if f"--gcs-address={gcs_address}" in words and any(word.endswith("/monitor.py") for word in words):
            files = [word.partition("=")[2] for word in words if word.startswith("--autoscaling-config=")]
            return yaml.safe_load(Path(files[0]).expanduser().read_bytes())["available_node_types"] if files else {}
    return None


def live_nodes() -> list[str]:
    return [node["NodeID"] for node in ray.nodes() if node["Alive"]]


@ray.remote(num_cpus=0, max_retries=0)
def _call(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)


def run_on(node: str, function: Callable[..., Any], *args: Any) -> Any:
    """A reference to the result of a quick call on that node."""
    return _call.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, False)).remote(function, *args)


async def node_is_lost(node: str) -> bool:
    """Ask the node itself: Ray's own table lags behind a sudden loss. One that has been given notice counts."""
    if node in ray._private.state.state.get_draining_nodes():
        return True
    try:
        async with asyncio.timeout(120):
            await run_on(node, int)
    except (ray.exceptions.RayError, TimeoutError):
        return True
    return False


def bundle(need: PoolPlan, gpus: float) -> dict[str, float]:
    """What one process of a GPU need asks Ray for."""
    return {"GPU": gpus} | ({ACCELERATOR + need.accelerator: 0.001} if need.accelerator else {})
