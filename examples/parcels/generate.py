"""Writes tasks.csv, and a few demonstrations about other parcels in shown.jsonl."""

import csv
import json
import random
from pathlib import Path

from tools import find_depot, find_van

from reasonray.envs import Call, write_calls

FOLDER = Path(__file__).parent
SHOWN = 8
ABOUT_PARCELS = ("Where is parcel {}?", "Which depot has parcel {}?", "I am waiting for {}. Where is it now?")
ABOUT_VANS = ("Where is van {}?", "At which depot is van {}?")


def make_task(rng, number):
    """One task in four asks about a van, which takes only the second tool."""
    if number % 4 == 0:
        van = f"V{100 + number}"
        question = rng.choice(ABOUT_VANS).format(van)
        calls = []
    else:
        parcel = f"P{1000 + 17 * number}"
        van = find_van(parcel)
        question = rng.choice(ABOUT_PARCELS).format(parcel)
        calls = [Call("find_van", {"parcel": parcel})]
    calls.append(Call("find_depot", {"van": van}))
    depot = find_depot(van)
    return {
        "question": question,
        "answer": depot,
        "actions": [*(write_calls([call]) for call in calls), f"In {depot}."],
    }


def main():
    rng = random.Random(0)
    tasks = [make_task(rng, number) for number in range(SHOWN + 240)]
    (FOLDER / "shown.jsonl").write_text("".join(json.dumps(task) + "\n" for task in tasks[:SHOWN]))
    with (FOLDER / "tasks.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, ["question", "answer"], extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        writer.writerows(tasks[SHOWN:])


if __name__ == "__main__":
    main()
