"""Kills `generate` halfway and resumes it, and sets the run's stored replies against `vllm serve`'s own count.

python -m benchmarks.generate http://127.0.0.1:8000 SERVED_NAME SVAMP.json
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import pyarrow.parquet as pq
from prometheus_client.parser import text_string_to_metric_families

TASKS = 64
SAMPLES = 2
CONCURRENCY = 8


def server_count(url: str, name: str) -> int:
    """A figure of vLLM's, summed over its labels."""
    with urllib.request.urlopen(f"{url}/metrics") as answer:
        families = text_string_to_metric_families(answer.read().decode())
    return round(sum(sample.value for family in families for sample in family.samples if sample.name == name))


def answered(url: str) -> int:
    return server_count(url, "vllm:request_success_total")


def stored_replies(run: Path) -> tuple[int, int]:
    """Those in committed chunks, and those of unfinished chunks in `calls/`."""
    chunks = list(run.glob("episodes/*/*/*.parquet"))
    committed = {f"{file.parts[-3]}.{file.parts[-2]}.{file.stem}" for file in chunks}
    loose = [file for file in run.glob("calls/*/*.json") if file.parent.name not in committed]
    return sum(pq.read_metadata(file).num_rows for file in chunks), len(loose)


def main(url: str, model: str, tasks: Path, folder: Path) -> None:
    run = folder / "run"
    job = {
        "tasks": {"train": {"path": str(tasks.resolve()), "limit": TASKS}},
        "sampling": {"samples": SAMPLES, "max_tokens": 48},
        "roles": {"generator": {"endpoint": {"url": f"{url}/v1", "model": model, "concurrency": CONCURRENCY}}},
        "output": str(run),
    }
    (folder / "job.yaml").write_text(json.dumps(job))
    command = [sys.executable, "-m", "reasonray", "generate", str(folder / "job.yaml")]
    before = answered(url)
    with subprocess.Popen(command) as driver:
        while answered(url) - before < TASKS * SAMPLES // 2:
            if driver.poll() is not None:
                raise SystemExit("generate ended before it could be killed")
            time.sleep(0.5)
        driver.kill()
    time.sleep(15)  # for Ray's workers to notice, and for the server to finish what they had asked
    at_kill = answered(url) - before
    in_chunks, in_calls = stored_replies(run)

    subprocess.run(command, check=True)
    on_resume = answered(url) - before - at_kill
    subprocess.run(command, check=True, capture_output=True)
    print(f"The job takes {TASKS * SAMPLES} replies, and the run has stored {sum(stored_replies(run))}.")
    print(f"Until the kill, the server answered {at_kill}: {in_chunks} were in chunks, and {in_calls} in calls/.")
    print(f"That left {TASKS * SAMPLES - in_chunks - in_calls}, and on resume the server answered {on_resume}.")
    print(f"Run a third time, it answered {answered(url) - before - at_kill - on_resume}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="of the server, without /v1")
    parser.add_argument("model")
    parser.add_argument("tasks", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        main(arguments.url, arguments.model, arguments.tasks, Path(scratch))
