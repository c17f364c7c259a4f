"""Group RL beside TRL's, and beside ReST: `python -m benchmarks.grpo FOLDER [SIDE...]`.

Each side's learning rate is chosen on the validation tasks with the first seed. TRL takes a fixed number of steps,
and reasonray then gets a third of TRL's time, from its command's start to its end. Finished runs are not repeated.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

import reasonray

JOBS = Path(__file__).parents[1] / "jobs"
SEEDS = (0, 1, 2)
RATES = (1e-4, 3e-4, 1e-3)


def remembered(file, measure):
    if not file.exists():
        file.write_text(json.dumps(measure()))
    return json.loads(file.read_text())


def timed(*arguments):
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", *map(str, arguments)], check=True)
    return time.perf_counter() - started


def accuracy(run, split):
    """Every side's adapter is scored by the same code, outside its time."""

    def measure():
        adapter = json.loads((run / "result.json").read_text())["adapter"]
        tasks = JOBS / f"data/word_problems_{split}.jsonl"
        overrides = [f"adapter={adapter}"] if adapter else []
        return reasonray.evaluate(JOBS / "quickstart.yaml", *overrides, tasks=tasks, tables=False)["eval"].accuracy

    return remembered(run / f"{split}.json", measure)


def run_trl(run, rate, seed):
    seconds = timed("benchmarks.trl_grpo", run, rate, seed)
    pace = json.loads((run / "pace.json").read_text())
    return {"seconds": seconds, "pace": pace["episodes"] / pace["seconds"], "adapter": str(run / "adapter")}


def runs_of(folder, side, train, rates):
    """The folder of each seed's run, at the learning rate that does best on the validation tasks."""

    def run(rate, seed):
        output = folder / f"{side}-{rate:g}-{seed}"
        output.mkdir(parents=True, exist_ok=True)
        remembered(output / "result.json", lambda: train(output, rate, seed))
        return output

    best = max(rates, key=lambda rate: accuracy(run(rate, SEEDS[0]), "validation"))
    return [run(best, seed) for seed in SEEDS]


if __name__ == "__main__":
    runs_of(Path(sys.argv[1]).resolve(), "trl", run_trl, RATES)
