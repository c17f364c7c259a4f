"""One ReST round with an engine that answers at once, at two sizes: `python -m benchmarks.scale`.

One answer in a thousand is right, so that training on the tiny model grows with the rest and does not drown it.
"""

import contextlib
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import psutil

from tests.support import models
from tests.support.command import Background, write_job
from tests.support.scripted_runs import PLUGINS, sum_rows, write_jsonl

SAMPLES = 8


def scripted_job(folder, episodes):
    train = write_jsonl(folder / "train.jsonl", sum_rows(0, episodes // SAMPLES))
    validation = write_jsonl(folder / "validation.jsonl", sum_rows(episodes, 1))
    return {
        "model": str(models.make_model(folder / "model")),
        "env": f"{PLUGINS}:LastNumber",
        "tasks": {"train": str(train), "validation": str(validation)},
        "sampling": {"samples": SAMPLES, "max_tokens": 32},
        "gpus": 0,
        "output": str(folder / "run"),
    }


@contextlib.contextmanager
def scripted_run(episodes, rounds=1):
    """Yields the finished run's folder, its seconds, and the driver's peak memory."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        job = scripted_job(folder, episodes) | {"rounds": rounds}
        path, started, peak = write_job(folder / "job.yaml", job), time.monotonic(), 0
        environment = os.environ | {"SCRIPT_SKILL": "0.002"}
        with Background(folder, "run", path, env=environment, module="tests.support.scripted") as run:
            while run.process.poll() is None:
                with contextlib.suppress(psutil.Error):
                    peak = max(peak, run.process.memory_info().rss)
                time.sleep(0.2)
            assert run.process.returncode == 0, run.output
        yield folder / "run", time.monotonic() - started, peak


def measure(episodes):
    with scripted_run(episodes) as (folder, seconds, peak):
        stages = json.loads((folder / "summary.json").read_text())["rounds"][1]["stages"]
        assert sum(stages[0]["outcomes"].values()) == episodes
        each = ", ".join(f"{stage['name']} {stage['seconds']:.0f} s" for stage in stages)
        report = (folder / "report.html").stat().st_size / 1e6
        sizes = f"the driver peaked at {peak / 2**20:.0f} MiB, and the report has {report:.1f} MB"
        print(f"{episodes:,} episodes: {seconds:.0f} s ({each}); {sizes}", flush=True)
        return seconds, peak


if __name__ == "__main__":
    size = int(sys.argv[1]) if sys.argv[1:] else 100_000
    small, large = measure(size), measure(10 * size)
    print(
        f"ten times the episodes: {large[0] / small[0]:.2f} times the time, {large[1] / small[1]:.2f} times the memory"
    )
