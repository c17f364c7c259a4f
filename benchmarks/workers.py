"""Which process limits grading and storing, and what a second rollout worker adds: `python -m benchmarks.workers`.

The engine answers at once. The second of two rounds is timed, since processes are still starting during the first.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from benchmarks.scale import scripted_job
from tests.support.command import write_job

EPISODES = 64_000
KINDS = {"ray::Rollout": "rollout", "ray::Environment": "environment", "ray::Engine": "engine"}


def cpu_seconds(driver):
    seconds = Counter(driver=sum(driver.cpu_times()[:2]))
    for process in driver.children(recursive=True):
        names = [process.name(), process.parent().name()]  # a grader runs in a child of its worker
        kind = next((kind for prefix, kind in KINDS.items() for name in names if name.startswith(prefix)), "Ray")
        seconds[kind] += sum(process.cpu_times()[:2])
    return seconds


def measure(folder, workers):
    job = scripted_job(folder, EPISODES) | {"rounds": 2, "method": f"{Path(__file__).with_name('only.py')}:SampleOnly"}
    command = [sys.executable, "-m", "tests.support.scripted", "run", write_job(folder / "job.yaml", job)]
    environment = os.environ | {"ROLLOUT_WORKERS": str(workers)}
    with psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as driver:
        looks = [(time.monotonic(), cpu_seconds(driver)) for line in driver.stderr if "round 2 attempt" in line]
    (began, before), *_, (ended, after) = looks
    each = ", ".join(f"{kind} {1e6 * seconds / EPISODES:.0f}" for kind, seconds in (after - before).items())
    print(f"{workers} rollout workers: {EPISODES / (ended - began):,.0f} episodes a second; µs of CPU for each: {each}")


if __name__ == "__main__":
    for workers in (1, 2):
        with tempfile.TemporaryDirectory() as scratch:
            measure(Path(scratch), workers)
