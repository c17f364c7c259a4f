"""reasonray beside its peers on a CPU: `make bench`, or `python -m benchmarks.speed [ROW...] [--runs N]`.

Each side runs in a process of its own, on SmolLM2-135M with GSM8K's training set or the demo's word problems. All
sides get the number format that reasonray chooses on this CPU, and the allocator settings that it gives its own
workers. Use a quiet machine.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks import release
from benchmarks.measure import CPU_DTYPE, matmul_limit, paired
from benchmarks.seeds import JOBS, REASONRAY
from reasonray.backends.ray.actors import KEEP_MEMORY
from reasonray.models.devices import dtype_name

VLLM_PYTHON = Path(__file__).parents[1] / ".venv-vllm/bin/python"
ROWS = {
    "training": ("Training", ["trainer", "sft_trainer"]),
    "sampling": ("Sampling", ["engine", "vllm_alone", "vllm_pool"]),
    "short": ("Sampling short replies of even length", ["short_engine", "short_generate"]),
    "job": ("A whole two-round job", ["job", "script"]),
    "demo": ("The demo", ["demo", "released_demo"]),
    "orchestration": ("Orchestration alone", ["orchestration", "released_orchestration"]),
    "adaptive": ("Adaptive sampling", ["adaptive", "even"]),
}
RATIOS = {
    "sampling": [("engine", "vllm_alone", "tokens/s"), ("vllm_pool", "vllm_alone", "tokens/s")],
    "job": [("job", "script", "jobs/hour"), ("job", "script", "tokens/s")],
}


def run_side(name, folder, scale, limit):
    python = VLLM_PYTHON if name.startswith("vllm") else sys.executable
    command = [python, "-m", "benchmarks.sides", name.removeprefix("released_"), folder, str(scale)]
    # vLLM brings an allocator of its own.
    environment = os.environ | ({} if name.startswith("vllm") else KEEP_MEMORY["env_vars"])
    tree = release.tree_of(name, Path(folder))
    done = subprocess.run(command, cwd=tree, env=environment | {"PYTHONPATH": tree}, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{name} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    figures = json.loads(Path(folder, "figures.json").read_text())
    if "FLOP/s" in figures:
        figures["% of the limit"] = 100 * figures.pop("FLOP/s") / limit
    return figures


def run_demo(name, folder, seeds):
    """Today's job file on either side, so that both do the same work. Each pair has the next seed."""
    tree, output = release.tree_of(name, folder), Path(tempfile.mkdtemp(dir=folder))
    command = [*REASONRAY, "run", JOBS / "quickstart.yaml", f"seed={next(seeds)}", f"output={output}"]
    started = time.monotonic()
    done = subprocess.run(command, cwd=tree, env=os.environ | {"PYTHONPATH": tree}, capture_output=True, text=True)
    seconds = time.monotonic() - started
    if done.returncode:
        sys.exit(f"{name} failed:\n{done.stderr[-3000:]}")
    rounds = json.loads((output / "summary.json").read_text())["rounds"]
    stages = [stage for result in rounds for stage in result["stages"]]
    return {
        "runs/hour": 3600 / seconds,
        "s": seconds,
        "s training": sum(stage["seconds"] for stage in stages if stage["loss"] is not None),
        "tokens": sum(stage["completion_tokens"] for stage in stages),
        "% right in round 2": 100 * rounds[2]["eval"]["eval"]["accuracy"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS), metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of tasks")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"no such row: {unknown.pop()}")
    limit = matmul_limit()
    print(f"Matrix products in {dtype_name(CPU_DTYPE)} reach {limit / 1e9:.0f} GFLOP/s on {os.cpu_count()} cores.")
    with tempfile.TemporaryDirectory() as folder:
        side = partial(run_side, folder=folder, scale=options.scale, limit=limit)
        for row in options.rows:
            if row in ("sampling", "short") and not Path(folder, "adapter").exists():
                side("trainer")  # leaves the adapter
            title, names = ROWS[row]
            if row == "demo":
                sides = {name: partial(run_demo, name, Path(folder), itertools.count()) for name in names}
            else:
                sides = {name: partial(side, name) for name in names}
            paired(title, sides, options.runs, RATIOS.get(row))


if __name__ == "__main__":
    main()
