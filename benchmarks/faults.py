"""Strikes a run with seeded faults, and compares what it stored with an undisturbed run.

    python -m benchmarks.faults [--real-engine | --grpo] [--seed N]

The cluster is a CPU head and two nodes with one logical GPU each, and the output is on S3. The trainer is real,
on a tiny model. The full disk is a tmpfs, so that fault needs the right to mount one. With `--grpo`, one node
samples ahead while the other trains, and any fault may strike at any step.
"""

import argparse
import contextlib
import os
import random
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq

from reasonray import Task
from reasonray.store.claim import read_status
from reasonray.store.files import Store
from tests.support import models
from tests.support.cluster import S3, LocalCluster, kill_tree, wait_until
from tests.support.command import Background, alive, write_job
from tests.support.plugins import Paced
from tests.support.scripted_runs import PLUGINS, ScriptedRun, sum_rows, write_jsonl

FIFTY = {
    "engine": 12,
    "environment": 10,
    "rollout": 10,
    "hang": 4,
    "trainer": 2,
    "notice": 1,  # a training node is told that it will be taken, as a spot machine is
    "node": 4,
    "driver": 3,
    "storage": 2,
    "all nodes": 1,
    "disk": 1,
}
STEPS_PER_FAULT = 3
TITLES = {"engine": "Engine", "environment": "Environment", "rollout": "Rollout", "trainer": "RayTrainWorker"}
TITLES["hang"] = "Engine.generate"


class Storm:
    def __init__(self, folder, cluster, s3, real, seed, outage):
        self.folder = folder
        self.cluster = cluster
        self.s3 = s3
        self.real = real  # the Transformers engine, instead of the scripted one
        self.outage = outage  # seconds without any node
        self.rng = random.Random(seed)
        self.pace = folder / "pace"  # grading is slow while this file exists
        self.nodes = [cluster.add_node(), cluster.add_node()]
        self.struck = Counter()
        self.restarts = 0
        self.drivers = contextlib.ExitStack()

    def job(self, tasks, rounds):
        model = models.make_model(self.folder / "model")
        stop = list("aeiou") if self.real else []
        epochs = 2 if tasks < 100 else 1  # so that training lasts until it is struck
        return {
            "model": str(model),
            "env": {"name": f"{PLUGINS}:Paced", "pace": str(self.pace), "any_reply": self.real},
            "tasks": {
                "train": str(write_jsonl(self.folder / "train.jsonl", sum_rows(0, tasks))),
                "eval": str(write_jsonl(self.folder / "eval.jsonl", sum_rows(5000, 48))),
            },
            "rounds": rounds,
            "gpus": 2,
            "sampling": {"samples": 4, "max_tokens": 16, "temperature": 1.0, "stop": stop},
            "engine": {"kind": "transformers", "max_batch": 4},
            "env_workers": {"replicas": 1},
            "train": {"min_workers": 1, "checkpoint_seconds": 1, "batch_size": 4, "epochs": epochs},
            "limits": {"stall_seconds": 12, "step_seconds": 60},
            "output": str(self.folder / "undisturbed"),
        }

    def start(self, *arguments):
        self.arguments = arguments
        self.store = Store(arguments[1].removeprefix("output="))
        environment = self.cluster.environment | {"RAY_ADDRESS": self.cluster.address, "CHUNK_EPISODES": "8"}
        environment |= {"REAL_ENGINE": "1"} if self.real else {}
        self.run = Background(self.folder, "run", *arguments, env=environment, module="tests.support.scripted")
        self.drivers.enter_context(self.run)

    def finish(self):
        self.pace.unlink(missing_ok=True)
        assert self.run.process.wait(900) == 0, self.run.output

    def advance(self, stage):
        """Wait until the stage gets further, which shows that the run has got over the last fault."""

        def position():
            if stage.startswith("episodes"):
                return self.store.names(stage)
            if stage == "grpo":
                return [name for name in self.store.names("stages/round-001") if name.startswith("train-")]
            status = read_status(self.store)
            return status and status.position.stage.endswith(stage) and status.position.progress

        before = position()
        self.run.until(lambda: position() not in (before, False, "") or time.sleep(0.2), 600)

    def strike_rounds(self, faults, rounds):
        training = ["trainer"] * faults["trainer"] + ["notice"] * faults["notice"]
        sampling = [kind for kind in Counter(faults).elements() if kind not in (*training, "disk")]
        self.rng.shuffle(sampling)
        for number in range(1, rounds + 1):
            self.run.until(lambda n=number: f"round {n} attempt: started" in self.run.output, 600)
            self.pace.touch()
            for kind in sampling[number - 1 :: rounds]:
                self.advance(f"episodes/round-{number:03d}/attempt")
                self.strike(kind)
            self.pace.unlink()
            for kind in training[number - 1 :: rounds]:
                self.advance(f"{number} train-generator")
                self.strike(kind)

    def strike_steps(self, faults):
        kinds = [kind for kind in Counter(faults).elements() if kind != "disk"]
        self.rng.shuffle(kinds)
        self.run.until(lambda: "round 1 grpo: started" in self.run.output, 600)
        self.pace.touch()
        for kind in kinds:
            self.advance("grpo")
            self.strike(kind)

    def strike(self, kind):
        print(f"{time.strftime('%X')} fault {self.struck.total() + 1}: {kind}", flush=True)
        time.sleep(self.rng.random() / 2)
        if kind in TITLES:
            victims = wait_until(lambda: self.cluster.named(f"ray::{TITLES[kind]}"))
            victim = self.rng.choice(victims)
            if kind == "hang":
                victim.suspend()
            else:
                victim.kill()
            wait_until(lambda: not alive(victim), explain=lambda: self.run.output)
        elif kind in ("node", "all nodes"):
            lost = [self.rng.randrange(2)] if kind == "node" else [0, 1]
            for place in lost:
                kill_tree(self.nodes[place])
            if kind == "all nodes":
                time.sleep(self.outage)
                self.run.until(lambda: "Waiting for nodes" in self.run.output)
            for place in lost:
                self.nodes[place] = self.cluster.add_node()
            wait_until(lambda: len(self.cluster.nodes()) == 3)
        elif kind == "notice":
            worker = self.rng.choice(wait_until(lambda: self.cluster.named("ray::RayTrainWorker")))
            (place,) = (i for i, node in enumerate(self.nodes) if node.pid in [p.pid for p in worker.parents()])
            self.nodes[place].terminate()
            self.nodes[place].wait(120)
            self.nodes[place] = self.cluster.add_node()
        elif kind == "storage":
            self.s3.stop()
            time.sleep(20)
            self.s3.start()
        elif kind == "driver":
            self.run.process.kill()
            self.again()
        self.struck[kind] += 1

    def again(self):
        self.run.process.wait(120)
        self.restarts += 1
        self.start(*self.arguments)

    def fill_the_disk(self, path):
        (disk := self.folder / "disk").mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=20m", "tmpfs", disk], check=True)
        self.drivers.callback(subprocess.run, ["umount", "--lazy", disk])
        self.pace.touch()
        self.start(path, f"output={disk}/run", "rounds=0")
        self.advance("episodes/round-000/eval")
        with contextlib.suppress(OSError), (disk / "filler").open("wb", buffering=0) as filler:
            while True:
                filler.write(bytes(4096))
        assert self.run.process.wait(120) == 1 and "No space left" in self.run.output, self.run.output
        assert "Traceback" not in self.run.output, self.run.output
        (disk / "filler").unlink()
        self.struck["disk"] += 1
        self.again()
        self.finish()


def rows(store, kind):
    table = pq.read_table(store.path(kind), filesystem=store.fs)
    return sorted(table.to_pylist(), key=lambda row: row["episode_id"])


def compare(job, episodes, undisturbed, real):
    if not real:
        assert episodes == undisturbed
        return f"{len(episodes)} episodes equal the undisturbed run's"
    assert [e["episode_id"] for e in episodes] == [e["episode_id"] for e in undisturbed]
    grader = Paced(**{name: value for name, value in job["env"].items() if name != "name"})
    for episode in episodes:
        (turn,) = episode["turns"]
        regraded = grader.grade(Task("", ""), turn["text"].strip()).outcome
        assert (
            episode["outcome"] == ("truncated" if turn["finish"] == "length" else regraded) or "<think>" in turn["text"]
        )
    first = [(a["turns"][0], b["turns"][0]) for a, b in zip(episodes, undisturbed, strict=True)]
    first = [a["completion_ids"] == b["completion_ids"] for a, b in first if a["policy"] == "base"]
    return (
        f"{len(episodes)} episodes have the same ids; so have the tokens of {sum(first)} of {len(first)} first attempts"
    )


def weather(faults, *, real=False, grpo=False, seed=0, outage=180, tasks=240, rounds=2):
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        s3 = stack.enter_context(S3())
        cluster = stack.enter_context(
            LocalCluster(head_cpus=4, SCRIPT_DELAY="0.2", RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S="1")
        )
        storm = Storm(folder, cluster, s3, real, seed, outage)
        stack.enter_context(storm.drivers)
        job = storm.job(tasks, rounds)
        if grpo:
            steps = STEPS_PER_FAULT * (sum(faults.values()) + 2)
            job |= {"method": "grpo", "rounds": 1, "grpo": {"steps": steps, "tasks_per_step": 3}}
            job["train"]["checkpoint_seconds"] = 10  # so that a lost learner has updates to repeat
        path = write_job(folder / "job.yaml", job)
        if real:
            storm.start(path, f"output={job['output']}")
            storm.finish()
        else:
            ScriptedRun(job).go()
        undisturbed = Store(job["output"])

        storm.start(path, f"output={s3.uri('storm')}")
        if grpo:
            storm.strike_steps(faults)
        else:
            storm.strike_rounds(faults, rounds)
        storm.finish()
        print(compare(job, rows(storm.store, "episodes"), rows(undisturbed, "episodes"), real))
        assert real or rows(storm.store, "examples") == rows(undisturbed, "examples")
        assert storm.store.names("adapters/generator") == undisturbed.names("adapters/generator")

        if faults["disk"]:
            storm.fill_the_disk(path)
            first_round = [row for row in rows(undisturbed, "episodes") if row["round"] == 0]
            print(compare(job, rows(storm.store, "episodes"), first_round, real))
        assert storm.struck == +Counter(faults) and storm.restarts == faults["driver"] + faults["disk"]
        print(f"{storm.struck.total()} faults; the command was run again {storm.restarts} times")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    variant = parser.add_mutually_exclusive_group()
    variant.add_argument("--real-engine", action="store_true")
    variant.add_argument("--grpo", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    os.environ.pop("RAY_ADDRESS", None)
    weather(FIFTY, real=options.real_engine, grpo=options.grpo, seed=options.seed)
