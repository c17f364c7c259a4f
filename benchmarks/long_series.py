"""Whether memory and storage stay flat over a long series: `python -m benchmarks.long_series [--steps N] [--vllm]`.

A tiny model samples on one logical GPU while it trains on another, so adapters are swapped under running requests.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

from tests.support import models
from tests.support.cluster import LocalCluster
from tests.support.command import Background, write_job
from tests.support.scripted_runs import PLUGINS, sum_rows, write_jsonl

LOOKS = 10
MIB = 2**20


def job_in(folder, steps, engine):
    return {
        "model": str(models.make_model(folder / "model")),
        "env": {"name": f"{PLUGINS}:Paced", "pace": str(folder / "no-pace"), "any_reply": True},
        "tasks": {"train": str(write_jsonl(folder / "train.jsonl", sum_rows(0, 60)))},
        "method": "grpo",
        "rounds": 1,
        "grpo": {"steps": steps, "tasks_per_step": 2, "samples": 6, "learning_rate": 1e-5, "help": []},
        "sampling": {"max_tokens": 24, "stop": list("aeio")},
        "train": {"checkpoint_seconds": 30},
        "engine": {"kind": engine, "context": 128},
        "env_workers": {"replicas": 1},
        "gpus": 2,
        "output": str(folder / "run"),
    }


def resident(processes):
    return sum(process.memory_info().rss for process in processes) // MIB


def measure(steps, engine):
    with tempfile.TemporaryDirectory() as name, LocalCluster(head_cpus=2, head_gpus=2) as cluster:
        folder = Path(name)
        output = folder / "run"
        command = ("run", write_job(folder / "job.yaml", job_in(folder, steps, engine)), "--address", cluster.address)
        with Background(folder, *command, env=cluster.environment) as run:
            print("| Step | Adapters stored | Engine, MiB | Trainer, MiB | Driver, MiB |")
            for step in range(steps // LOOKS, steps, steps // LOOKS):
                run.until(lambda step=step: (output / f"stages/round-001/grpo-{step:04d}.json").exists(), 3600)
                engines = cluster.named("ray::Engine") + cluster.named("VLLM::")
                memory = [resident(each) for each in (engines, cluster.named("ray::RayTrainWorker"), [run.process])]
                adapters = len(list(output.glob("adapters/generator/*")))
                print(f"| {' | '.join(map(str, [step, adapters, *memory]))} |", flush=True)
            assert run.process.wait(3600) == 0, run.output
        done = json.loads((output / "summary.json").read_text())["rounds"][1]["steps"]
        mismatches = [step["mismatch"] for step in done if step["mismatch"] is not None]
        print(f"{len(done)} steps and {len(mismatches)} updates; the largest mismatch was {max(mismatches):.1e}")
        print(f"Left: {[path.name for path in output.glob('adapters/generator/*')]}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--vllm", action="store_true")
    options = parser.parse_args()
    started = time.monotonic()
    measure(options.steps, "vllm" if options.vllm else "transformers")
    print(f"{time.monotonic() - started:.0f} s")
