"""Runs each of some jobs with several seeds, one run to a core. Finished runs are not repeated, and others resume."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue

JOBS = Path(__file__).parents[1] / "jobs"
SEEDS = range(3)
REASONRAY = [sys.executable, "-m", "reasonray"]


def finished(output):
    return (summary := output / "summary.json").exists() and json.loads(summary.read_text())["finished"]


def run(output, settings, core=None):
    if finished(output):
        return
    pinned = [] if core is None else ["taskset", "-c", str(core), "env", "OMP_NUM_THREADS=1"]
    print(f"Running {output}", file=sys.stderr, flush=True)
    done = subprocess.run([*pinned, *REASONRAY, "run", *settings, f"output={output}"], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)


def run_seeds(folder, jobs):
    """`jobs` has the arguments of `reasonray run`, by name. Returns the run folders."""
    runs = {folder / f"{name}-{seed}": [*job, f"seed={seed}"] for seed in SEEDS for name, job in jobs.items()}
    run_all(runs)
    return list(runs)


def run_all(runs):
    """`runs` has the arguments of `reasonray run`, by run folder."""
    idle = SimpleQueue()
    for core in os.sched_getaffinity(0):
        idle.put(core)

    def on_a_core(output):
        core = idle.get()
        try:
            run(output, runs[output], core)
        finally:
            idle.put(core)

    with ThreadPoolExecutor(idle.qsize()) as threads:
        list(threads.map(on_a_core, runs))
