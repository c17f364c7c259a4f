"""What a cluster has, and what it could have."""

import asyncio
import contextlib
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import psutil
import ray
import yaml
from ray.core.generated.autoscaler_pb2 import AutoscalingState, GetClusterStatusReply
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from reasonray.backends import gpus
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
        unit = f"{self.accelerator} GPUs" if self.accelerator else "GPUs"
        return f"({self.cpus:g} CPUs, {self.gpus:g} {unit})"

    def room(self, gpus_each: float) -> int:
        """How many processes with that many GPUs fit on one such node. A fraction cannot straddle two GPUs."""
        if gpus_each >= 1:
            return int(self.gpus / gpus_each)
        return int(self.gpus * int(1 / gpus_each))


@dataclass(frozen=True)
class Cluster:
    now: Counter[NodeKind]
    largest: Counter[NodeKind]  # the nodes that it can grow to; empty if those are not known
    autoscales: bool = True

    @classmethod
    def look(cls, embedded: bool) -> "Cluster":
        now = _live_kinds()
        node_types = {} if embedded else ray.get(_node_types.remote(ray.get_runtime_context().gcs_address))
        if node_types is None:
            return cls(now, Counter())
        if not node_types:
            return cls(now, now, autoscales=False)
        largest: Counter[NodeKind] = Counter()
        for node_type in node_types.values():
            largest[NodeKind.of(node_type.get("resources") or {})] += node_type.get("max_workers", UNBOUNDED)
        return cls(now, largest)

    def refreshed(self) -> "Cluster":
        return replace(self, now=_live_kinds())

    @property
    def live_gpus(self) -> float:
        return _total(self.now, "gpus")

    def card(self) -> Card | None:
        """The largest GPU that it has or can have, or None if the size of any is unknown."""
        running = {NodeKind.of(node["Resources"]): node["NodeID"] for node in ray.nodes() if node["Alive"]}
        cards = []
        for kind in {*running, *self.largest}:
            if not kind.gpus:
                continue
            card = _card_of(kind, running.get(kind))
            if card is None:
                return None
            cards.append(card)
        return max(cards, key=lambda card: card.memory, default=None)

    def total(self, resource: Literal["cpus", "gpus"]) -> float:
        """The most that the cluster can ever have."""
        if not self.largest:
            return UNBOUNDED
        return max(_total(self.now, resource), _total(self.largest, resource))

    def room(self, pool: PoolPlan) -> int:
        """How many of the pool's processes could ever be placed. Each must fit on one node."""

        def room_on(nodes: Counter[NodeKind], unnamed_gpus_match: bool) -> int:
            room = 0
            for kind, count in nodes.items():
                if pool.accelerator in (None, kind.accelerator) or (unnamed_gpus_match and not kind.accelerator):
                    room += count * kind.room(pool.gpus)
            return room

        # Before a node runs, its GPU's type may not be known.
        return max(room_on(self.now, False), room_on(self.largest, self.autoscales))

    def check(self, plan: Resources) -> None:
        """Refuse a plan that the cluster can never meet."""
        if not self.largest:
            return
        lacking = []
        if plan.trainer.min_replicas == plan.trainer.max_replicas and plan.gpus > self.total("gpus"):
            lacking.append(f"{plan.gpus} GPUs")
        for pool in plan.all_pools:
            if pool.gpus and self.room(pool) < (pool.min_replicas or pool.max_replicas):
                lacking.append(str(pool))
        if not self.total("cpus"):
            lacking.append(f"{plan.cpus:g} CPUs")
        if lacking:
            raise UserError(f"the cluster can never meet this job. It asks for {'; '.join(lacking)}. {self}")

    def check_with_autoscaler(self, pool: PoolPlan) -> None:
        """For a cluster that does not tell its node types, as under KubeRay: its autoscaler knows them."""
        if self.largest or not pool.gpus or self.room(pool) >= max(1, pool.min_replicas):
            return
        if is_infeasible(pool, _autoscaling_state()):
            hint = ""
            if pool.accelerator:
                hint = f" Under KubeRay, a worker group must list {ACCELERATOR}{pool.accelerator} in its `resources`."
            raise UserError(
                f"the cluster can never meet this job: its autoscaler can add no node for {pool}. {self}{hint}"
            )

    def __str__(self) -> str:
        if self.autoscales and self.largest:
            return f"The cluster has {_listed(self.now)}, and grows to {_listed(self.largest)}."
        return f"The cluster has {_listed(self.now)}."


def _total(nodes: Counter[NodeKind], resource: Literal["cpus", "gpus"]) -> float:
    return sum(getattr(kind, resource) * count for kind, count in nodes.items())


def _listed(nodes: Counter[NodeKind]) -> str:
    parts = []
    for kind, count in nodes.items():
        if count:
            parts.append(f"{'any number' if count >= UNBOUNDED else count} x {kind}")
    return ", ".join(parts)


def _card_of(kind: NodeKind, running_node: str | None) -> Card | None:
    """As a running node of that kind reports it, or else by its name."""
    card = None
    if kind.accelerator and running_node:
        with contextlib.suppress(ray.exceptions.RayError):  # the node is leaving
            # By its index, since a task that holds no GPU is shown none.
            card = ray.get(run_on(running_node, gpus.card, ["0"]), timeout=60)
    return card or Card.named(kind.accelerator)


def is_infeasible(pool: PoolPlan, state: AutoscalingState) -> bool:
    """Whether the autoscaler has given up on a request like this one, with no node on its way."""
    if state.pending_instances or state.pending_instance_requests:
        return False
    requests = list(state.infeasible_resource_requests)
    for gang in state.infeasible_gang_resource_requests:
        requests += gang.requests
    shapes = [NodeKind.of(dict(request.resources_bundle)) for request in requests]
    return any(
        math.ceil(shape.gpus) == math.ceil(pool.gpus) and shape.accelerator == pool.accelerator for shape in shapes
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
            if not files:
                return {}
            return yaml.safe_load(Path(files[0]).expanduser().read_bytes())["available_node_types"]
    return None


def live_nodes() -> list[str]:
    return [node["NodeID"] for node in ray.nodes() if node["Alive"]]


@ray.remote(num_cpus=0, max_retries=0)
def _call(function: Callable[..., Any], *args: Any) -> Any:
    return function(*args)


def run_on(node: str, function: Callable[..., Any], *args: Any) -> Any:
    """A reference to the result of a quick call on that node."""
    on_node = NodeAffinitySchedulingStrategy(node, soft=False)
    return _call.options(scheduling_strategy=on_node).remote(function, *args)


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


def bundle(pool: PoolPlan, gpus_each: float) -> dict[str, float]:
    """What one process of a pool on GPUs asks Ray for."""
    resources = {"GPU": gpus_each}
    if pool.accelerator:
        resources[ACCELERATOR + pool.accelerator] = 0.001
    return resources
