"""How long a slow endpoint takes to judge 256 replies: `python -m benchmarks.judge MODEL [CRITERIA]`.

The job runs on Ray with the default settings. A mock on loopback serves both roles: the generator at once, and the
judge after a second for each call. The model is named only because a job needs one, and its weights are not loaded.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.endpoint import MockEndpoint, completion

REPLIES = 256
CALL_SECONDS = 1.0
REPLY = "Here is the poem that you asked for."


def respond(asked):
    if asked["model"] == "generator":
        return completion(REPLY)
    time.sleep(CALL_SECONDS)
    return completion("Verdict: yes" if REPLY in asked["messages"][-1]["content"] else "Verdict: no")


def measure(model, criteria, folder):
    tasks = folder / "tasks.jsonl"
    tasks.write_text("".join(json.dumps({"question": f"Write poem {number}."}) + "\n" for number in range(REPLIES)))
    with MockEndpoint(respond) as mock:
        job = {
            "model": model,
            "env": {"name": "judge", "rubric": [f"The reply meets wish {number}." for number in range(criteria)]},
            "tasks": {"eval": str(tasks)},
            "rounds": 0,
            "roles": {role: {"endpoint": {"url": mock.url, "model": role}} for role in ("generator", "judge")},
            "output": str(folder / "run"),
        }
        (folder / "job.yaml").write_text(json.dumps(job))
        started = time.monotonic()
        subprocess.run([sys.executable, "-m", "reasonray", "run", folder / "job.yaml"], check=True)
        whole = time.monotonic() - started

    stages = json.loads((folder / "run/summary.json").read_text())["rounds"][0]["stages"]
    stage = next(stage for stage in stages if stage["name"] == "eval")
    print(
        f"{stage['outcomes']['correct']} of {REPLIES} replies were written and passed in {stage['seconds']:.1f} s, "
        f"with {stage['roles']['judge']['n']} calls to the judge. The whole command took {whole:.0f} s."
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        measure(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 3, Path(folder))
