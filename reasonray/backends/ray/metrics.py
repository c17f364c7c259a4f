"""What Prometheus scrapes from Ray, as `ray_reasonray_*`. `docker/grafana` draws it."""

from typing import Any

import ray
from ray.util.metrics import Counter, Gauge

from reasonray.driver.trackers import Metric

# Each metric's kind, description and labels.
METRICS = {
    "tokens": (Counter, "Tokens read and written by the engines.", ("role", "kind")),
    "episodes": (Counter, "Episodes committed.", ("stage", "outcome")),
    "retries": (Counter, "Work done again after a fault.", ("cause",)),
    "queue_depth": (Gauge, "Episodes running on a pool or waiting for it.", ("pool",)),
    "replicas": (Gauge, "Replicas that are ready.", ("pool",)),
    "acceptance": (Gauge, "Examples kept for each episode of the last round.", ("role",)),
    "loss": (Gauge, "The last training step's loss.", ("role",)),
    "rl": (Gauge, "The last step of PPO or group RL: its reward, entropy, length and shares.", ("figure",)),
    "accuracy": (Gauge, "The last round's accuracy.", ("set",)),
    "reward": (Gauge, "The last round's mean reward, where it is graded, and that of each part.", ("set",)),
}


class Metrics:
    """Also a `Tracker`, for the run's curves."""

    def __init__(self, run: str) -> None:
        self._run = run
        self._instruments: dict[str, Any] = {}

    def record(self, name: str, value: float, *labels: str) -> None:
        kind, description, label_names = METRICS[name]
        if not ray.is_initialized():  # a resumed run, still passing through what is done
            return
        if name not in self._instruments:
            self._instruments[name] = kind(f"reasonray_{name}", description, ("run", *label_names))
        tags = {"run": self._run, **dict(zip(label_names, labels, strict=True))}
        if kind is Gauge:
            self._instruments[name].set(value, tags)
        elif value:
            self._instruments[name].inc(value, tags)

    def log(self, metric: Metric, label: str, value: float, step: int) -> None:
        self.record(metric, value, label)
