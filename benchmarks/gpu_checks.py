"""Everything that needs a GPU, within eight minutes and with no download: `python -m benchmarks.gpu_checks`.

The CUDA tests, a pilot and a short run of a model built from a config, and the GPU benchmark. The job uses vLLM if that
is installed, and every GPU of this machine.
"""

import argparse
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from tests.support import models
from tests.support.command import write_job
from tests.support.scripted_runs import sum_rows, write_jsonl

ROOT = Path(__file__).parents[1]
SECONDS = 460  # for all parts, which leaves time for the last to be stopped
STOP_SECONDS = 15
REWARD = "def odd(row, response):\n    return len(response) % 2\n"  # so that a random model is sometimes right


def small_job(folder, on_gpu):
    sizes = {"hidden_size": 256, "intermediate_size": 512, "num_attention_heads": 4, "head_dim": 64}
    (folder / "reward.py").write_text(REWARD)
    job = {
        "model": str(models.make_model(folder / "model", "qwen3", **sizes, initializer_range=0.05)),
        "env": "reward.py:odd",
        "tasks": {
            "train": str(write_jsonl(folder / "train.jsonl", sum_rows(0, 64))),
            "eval": str(write_jsonl(folder / "eval.jsonl", sum_rows(1000, 16))),
        },
        "rounds": 1,
        "sampling": {"samples": 4, "max_tokens": 32, "temperature": 1.0, "stop": list("aeio")},
        "engine": {"kind": "vllm" if on_gpu and importlib.util.find_spec("vllm") else "transformers"},
        "output": str(folder / "run"),
    }
    return write_job(folder / "job.yaml", job)


def attempt(arguments, seconds):
    """Whether `python -m` with these arguments succeeded in time."""
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])}
    with subprocess.Popen([sys.executable, "-m", *map(str, arguments)], cwd=ROOT, env=environment) as process:
        try:
            return "passed" if process.wait(max(0, seconds)) == 0 else "FAILED"
        except subprocess.TimeoutExpired:
            process.terminate()
            try:
                process.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
            return "FAILED: out of time"


def trained_and_served(run):
    policies = json.loads((run / "summary.json").read_text())["rounds"][1]["policies"]
    return bool(policies["generator"]["adapter"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rehearse", action="store_true", help="without a GPU, run only the pilot and the short run")
    on_gpu = torch.cuda.is_available()
    if not (parser.parse_args().rehearse or on_gpu):
        parser.error("torch finds no CUDA GPU")

    deadline, results = time.monotonic() + SECONDS, {}
    with tempfile.TemporaryDirectory() as folder:
        job = small_job(Path(folder), on_gpu)
        parts = {"pilot": ["reasonray", "pilot", job], "run": ["reasonray", "run", job]}
        if on_gpu:  # the benchmark comes last, so that it is what a slow machine loses
            parts = {"CUDA tests": ["pytest", "-q", "tests/training/test_cuda.py"], **parts}
            parts["benchmark"] = ["benchmarks.gpu", "0.6B", "--runs=1"]
        for name, arguments in parts.items():
            print(f"\n== {name}", flush=True)
            started = time.monotonic()
            result = attempt(arguments, deadline - started)
            if name == "run" and result == "passed" and not trained_and_served(Path(folder, "run")):
                result = "FAILED: nothing was trained"
            results[name] = f"{result}, {time.monotonic() - started:.0f} s"
    print("", torch.cuda.get_device_name() if on_gpu else "No GPU: this was a rehearsal.", sep="\n")
    for name, result in results.items():
        print(f"{name}: {result}")
    sys.exit(any("FAILED" in result for result in results.values()))


if __name__ == "__main__":
    main()
