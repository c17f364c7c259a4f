"""Group RL beside TRL's, and beside ReST: `python -m benchmarks.grpo FOLDER [SIDE...]`.

Both take steps of the same size, each at the learning rate that does best on the validation tasks with the
first seed. A run's time is that of its whole command. Finished runs are not repeated.
"""

import json
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from statistics import fmean

import reasonray
from benchmarks.trl_grpo import SAMPLES, TASKS_PER_STEP

JOBS = Path(__file__).parents[1] / "jobs"
SEEDS = (0, 1, 2)
STEPS = 20  # about as many as fit in a third of TRL's time
RATES = (3e-4, 1e-4, 1e-3)
# Like TRL's, these runs only train. A run needs a validation set, so it gets one task.
UNSCORED = ("tasks.eval=null", "tasks.validation.limit=1")
# Without help, which TRL lacks, so that both sides play the same episodes in a step.
GRPO = (
    "method=grpo",
    "rounds=1",
    f"sampling.samples={SAMPLES}",
    f"grpo={{steps: {STEPS}, tasks_per_step: {TASKS_PER_STEP}, help: []}}",
)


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


def run_ours(settings, run, rate, seed):
    output = run / "run"
    shutil.rmtree(output, ignore_errors=True)  # or a resumed run would seem quick
    overrides = [*UNSCORED, *settings, f"train.learning_rate={rate}", f"seed={seed}", f"output={output}"]
    seconds = timed("reasonray", "run", JOBS / "quickstart.yaml", *overrides)
    result = json.loads((output / "summary.json").read_text())["rounds"][1]
    adapter = output / result["policies"]["generator"]["adapter"]
    return {"seconds": seconds, "pace": pace_of(output), "adapter": str(adapter)}


def pace_of(output):
    """Episodes a second. Like TRL's it leaves out the start, which a series' first update waits for."""
    manifests = sorted(output.glob("stages/round-001/*"), key=lambda file: file.stat().st_mtime)
    updates = [file for file in manifests if file.name.startswith("train-")]
    if len(updates) < 2:
        return None
    began, ended = updates[0].stat().st_mtime, updates[-1].stat().st_mtime
    between = [json.loads(file.read_text()) for file in manifests if began < file.stat().st_mtime < ended]
    return sum(sum(stage["tally"]["outcomes"].values()) for stage in between) / (ended - began)


def runs_of(folder, side, train, rates):
    """The learning rate that does best on the validation tasks, and the folder of each seed's run with it."""

    def run(rate, seed):
        output = folder / f"{side}-{rate:g}-{seed}"
        output.mkdir(parents=True, exist_ok=True)
        remembered(output / "result.json", lambda: train(output, rate, seed))
        return output

    best = rates[0]
    if len(rates) > 1:
        scores = {rate: accuracy(run(rate, SEEDS[0]), "validation") for rate in rates}
        print(f"{side}, validation accuracy by learning rate: {scores}", flush=True)
        best = max(scores, key=scores.get)
    return best, [run(best, seed) for seed in SEEDS]


SIDES = {
    "trl": (run_trl, RATES),
    "grpo": (partial(run_ours, GRPO), RATES[:2]),  # its rate is constant, where TRL's decays
    "rest": (partial(run_ours, ["rounds=1"]), (5e-4,)),  # a round of the demo, at the default rate
}


def show(folder, side):
    rate, runs = runs_of(folder, side, *SIDES[side])
    results = [json.loads((run / "result.json").read_text()) for run in runs]
    seconds = fmean(result["seconds"] for result in results)
    pace = f"{fmean(result['pace'] for result in results):.2f} episodes/s" if results[0]["pace"] else ""
    scores = [accuracy(run, "eval") for run in runs]
    by_seed = ", ".join(f"{100 * score:.1f}" for score in scores)
    print(f"| {side} | {rate:g} | {pace} | {seconds:.0f} s | {fmean(scores):.1%} | {by_seed} |", flush=True)


if __name__ == "__main__":
    for side in sys.argv[2:] or SIDES:
        show(Path(sys.argv[1]).resolve(), side)
