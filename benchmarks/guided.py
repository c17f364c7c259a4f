"""The Guided-ReST paper's comparison at desk scale: `python -m benchmarks.guided FOLDER [RUN...]`.

All runs share the warm start of the first, and finished ones are not repeated. Without names it makes every run, and
then prints the table and draws `FOLDER/budget.svg`.
"""

import json
import subprocess
import sys
from pathlib import Path

from benchmarks.seeds import JOBS, finished

JOB = JOBS / "desk/guided.yaml"
PPO = "ppo={steps: 8, tasks_per_step: 512, batch_size: 128, learning_rate: 5.0e-4, critic_learning_rate: 2.0e-3}"
# A run's label, the run and round that it begins from, and its settings.
RUNS = {
    "guided": ("Guided-ReST", None, []),
    "rest": ("ReST", ("guided", 0), ["method=rest"]),
    "warm-ppo": ("Warm start + PPO", ("guided", 0), ["rounds=0", PPO]),
    "rest-ppo": ("ReST + PPO", ("rest", 2), ["rounds=0", PPO]),
    "guided-ppo": ("Guided-ReST + PPO", ("guided", 2), ["rounds=0", PPO]),
    "guided-token-ppo": ("Guided-ReST + token-level PPO", ("guided", 2), ["rounds=0", PPO, "ppo.segment=token"]),
}


def run(folder, name):
    _, start, settings = RUNS[name]
    if start:
        model = folder / f"{start[0]}/models/generator/round-{start[1]:03d}"
        settings = ["architecture=null", "warm_start=null", f"model={model}", *settings]
    subprocess.run([sys.executable, "-m", "reasonray", "run", JOB, f"output={folder / name}", *settings], check=True)


def show(folder):
    import matplotlib.pyplot as plt

    rounds = {name: json.loads((folder / name / "summary.json").read_text())["rounds"] for name in RUNS}
    results = {"Warm start": rounds["guided"][0]} | {RUNS[name][0]: each[-1] for name, each in rounds.items()}
    plt.rcParams["svg.fonttype"] = "none"
    figure, panels = plt.subplots(1, 2, figsize=(9, 3.6), sharey=True, layout="constrained")
    for label, result in results.items():
        cells = [
            f"{s['accuracy']:.1%} ({100 * s['low']:.1f} to {100 * s['high']:.1f})" for s in result["eval"].values()
        ]
        print(f"| {label} | {' | '.join(cells)} |")
        for panel, (name, score) in zip(panels, result["eval"].items(), strict=True):
            points = [(int(row.split()[1]), 100 * m["accuracy"]) for row, m in score["measures"].items()]
            panel.plot(*zip(*points, strict=True), "o--" if "PPO" in label else "o-", label=label, markersize=3)
            panel.set(title=f"{name} targets", xlabel="token budget")
    panels[0].set_ylabel("accuracy, %")
    panels[0].legend(fontsize=8)
    figure.savefig(folder / "budget.svg", metadata={"Date": None})


if __name__ == "__main__":
    folder, names = Path(sys.argv[1]).resolve(), sys.argv[2:]
    for name in names or RUNS:
        if not finished(folder / name):
            run(folder, name)
    if not names:
        show(folder)
