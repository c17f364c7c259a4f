"""reasonray beside its peers on a CPU: `make bench`, or `python -m benchmarks.speed [ROW...] [--runs N]`.

Each side runs in a process of its own, on SmolLM2-135M with GSM8K's training set or the demo's word problems. All
sides get the number format that reasonray chooses on this CPU, and the allocator settings that it gives its own
workers. Use a quiet machine.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.measure import CPU_DTYPE, matmul_limit, paired
from reasonray.backends.ray.actors import KEEP_MEMORY
from reasonray.models.devices import dtype_name

VLLM_PYTHON = Path(__file__).parents[1] / ".venv-vllm/bin/python"
ROWS = {
    "training": ("Training", ["trainer", "sft_trainer"]),
    "sampling": ("Sampling", ["engine", "vllm_alone", "vllm_pool"]),
    "short": ("Sampling short replies of even length", ["short_engine", "short_generate"]),
    "job": ("A whole two-round job", ["job", "script"]),
    "orchestration": ("Orchestration alone", ["orchestration"]),
    "adaptive": ("Adaptive sampling", ["adaptive", "even"]),
}
RATIOS = {
    "sampling": [("engine", "vllm_alone", "tokens/s"), ("vllm_pool", "vllm_alone", "tokens/s")],
    "job": [("job", "script", "jobs/hour"), ("job", "script", "tokens/s")],
}


def run_side(name, folder, scale, limit):
    python = VLLM_PYTHON if name.startswith("vllm") else sys.executable
    command = [python, "-m", "benchmarks.sides", name, folder, str(scale)]
    # vLLM brings an allocator of its own.
    environment = os.environ | ({} if name.startswith("vllm") else KEEP_MEMORY["env_vars"])
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{name} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    figures = json.loads(Path(folder, "figures.json").read_text())
    if "FLOP/s" in figures:
        figures["% of the limit"] = 100 * figures.pop("FLOP/s") / limit
    return figures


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
            paired(title, {name: partial(side, name) for name in names}, options.runs, RATIOS.get(row))


if __name__ == "__main__":
    main()
