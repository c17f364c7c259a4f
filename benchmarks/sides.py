"""One side of one row of `benchmarks.speed`. Each returns its figures, the rate that is compared first."""

import asyncio
import json
import os
import re
import resource
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from datetime import datetime
from pathlib import Path

import peft
import psutil
import torch
from accelerate.utils import extract_model_from_parallel
from transformers import AutoConfig

from benchmarks import peers, scale
from benchmarks.measure import CPU_DTYPE, flops, now
from reasonray.backends.choose import choose_backend
from reasonray.config.load import load_job
from reasonray.core.records import Example, derive_seed
from reasonray.core.requests import Request
from reasonray.driver.prepare import prepare
from reasonray.driver.rounds import run_rounds
from reasonray.driver.session import open_run
from reasonray.engines.base import EngineSpec
from reasonray.engines.start import start_engine
from reasonray.engines.vllm import engine_args
from reasonray.envs.math import Math
from reasonray.models.devices import dtype_name
from reasonray.store.files import Store
from reasonray.training.trainer import Trainer
from tests.support.command import reasonray, write_job
from tests.support.examples import train
from tests.support.models import plain_logprobs

DEMO = Path(__file__).parents[1] / "jobs/quickstart.yaml"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SAMPLES, MAX_TOKENS, TEMPERATURE = 8, 512, 0.8  # as in jobs/gsm8k.yaml
SAMPLING_TASKS, TRAINING_TASKS, JOB_TASKS, EVAL_TASKS = 4, 8, 10, 4
BATCH = 80  # sequences that the script writes at once, which is all that a round has
SHORT_TASKS, SHORT_SAMPLES, SHORT_TOKENS, SHORT_BATCH = 64, 3, 40, 64  # a round of the demo, whose replies never end
KEPT = 2  # finished answers of each task, whatever their grade: this model solves too few to train on
VLLM_ARGS = {"enable_lora": False, "dtype": dtype_name(CPU_DTYPE)}


class Sides:
    def __init__(self, folder, scale):
        self.folder, self.adapter, self.scale = folder, folder / "adapter", scale
        self.data = Path(os.environ["REASONRAY_TEST_DATA"]).resolve() / "gsm8k"

    def settings(self, tasks, **more):
        source = {"path": str(self.data / "train.jsonl"), "limit": max(1, round(tasks * self.scale))}
        sampling = {"samples": SAMPLES, "max_tokens": MAX_TOKENS, "temperature": TEMPERATURE}
        output = tempfile.mkdtemp(dir=self.folder)
        return {"model": MODEL, "tasks": {"train": source}, "sampling": sampling, "gpus": 0, "output": output} | more

    def read(self, settings):
        prepared = prepare(load_job(settings))
        self.model, self.renderer = prepared.models["generator"], prepared.models["generator"].renderer
        return prepared.tasks

    def prompt(self, task):
        return self.renderer.opening(Math().open(task).messages)

    def prompts(self):
        return [self.prompt(task) for task in self.read(self.settings(SAMPLING_TASKS)).train]

    def sampled(self, read, written, seconds):
        work = flops(AutoConfig.from_pretrained(MODEL), read + written, written, 1)
        return {"tokens/s": written / seconds, "tokens": written, "FLOP/s": work / seconds}

    def engine(self):
        prompts = self.prompts()
        return self.on_engine(prompts, SAMPLES, MAX_TOKENS, self.renderer.stop_ids)

    def on_engine(self, prompts, samples, max_tokens, stop_ids, **spec):
        engine = start_engine(EngineSpec("transformers", self.model.weights, self.model.context, **spec))
        requests = [Request(tuple(p), max_tokens, TEMPERATURE, stop_ids=stop_ids, adapter="a") for p in prompts]
        seeds = [list(range(i * samples, (i + 1) * samples)) for i in range(len(prompts))]

        async def sample():
            await engine.load("a", self.adapter)
            started = now()
            groups = await asyncio.gather(*map(engine.generate, requests, seeds))
            written = sum(len(answer.token_ids) for answers in groups for answer in answers)
            return self.sampled(length(prompts), written, now() - started)

        return asyncio.run(sample())

    def short_prompts(self):
        tasks = self.read(DEMO).train[: max(1, round(SHORT_TASKS * self.scale))]
        system = {"role": "system", "content": load_job(DEMO).role("generator").system}
        return [self.renderer.opening([system, {"role": "user", "content": task.question}]) for task in tasks]

    def short_engine(self):
        return self.on_engine(self.short_prompts(), SHORT_SAMPLES, SHORT_TOKENS, (), max_batch=SHORT_BATCH)

    def short_generate(self):
        prompts = self.short_prompts()
        model, tokenizer = self.tuned()
        copies = [prompt for prompt in prompts for _ in range(SHORT_SAMPLES)]
        started = now()
        answers = peers.generate(model, tokenizer, copies, SHORT_TOKENS, TEMPERATURE, SHORT_BATCH, SHORT_TOKENS)
        return self.sampled(length(prompts), length(answers), now() - started)

    def tuned(self, dtype=CPU_DTYPE):
        model, tokenizer = peers.load(MODEL, dtype)
        return peft.PeftModel.from_pretrained(model, self.adapter).merge_and_unload(), tokenizer

    def merged(self, **more):
        """Settings for the model with its adapter merged: vLLM's CPU build is several times slower with a LoRA."""
        os.environ["VLLM_CPU_NUM_OF_RESERVED_CPU"] = "0"  # or it would compute on one core of two
        if not (self.folder / "merged").exists():
            for part in self.tuned():
                part.save_pretrained(self.folder / "merged")
        engine = {"kind": "vllm", "vllm_args": VLLM_ARGS}
        return self.settings(SAMPLING_TASKS, model=str(self.folder / "merged"), engine=engine, **more)

    def vllm_alone(self):
        os.environ.setdefault("VLLM_CPU_KVCACHE_SPACE", "2")
        tasks = self.read(self.merged()).train
        from vllm import LLM, SamplingParams

        spec = EngineSpec("vllm", self.model.weights, self.model.context, lora_rank=None, vllm_args=VLLM_ARGS)
        llm = LLM(**engine_args(spec))
        llm.generate({"prompt_token_ids": [1]}, SamplingParams(max_tokens=1))
        # The pool's own seeds, so that both write about the same text.
        seeds = [derive_seed(0, f"round-001/attempt/{t.id}/generator/{n}", 0) for t in tasks for n in range(SAMPLES)]
        settings = [SamplingParams(temperature=TEMPERATURE, max_tokens=MAX_TOKENS, seed=seed) for seed in seeds]
        prompts, started = list(map(self.prompt, tasks)), now()
        outputs = llm.generate([{"prompt_token_ids": prompt} for prompt in prompts for _ in range(SAMPLES)], settings)
        return self.sampled(length(prompts), length(output.outputs[0].token_ids for output in outputs), now() - started)

    def vllm_pool(self):
        # The evaluation before it pays for the engine's start, which vLLM alone is not charged either.
        stage = self.attempt(self.merged(evaluation={"max_tokens": 1}))
        return self.sampled(length(self.prompts()), stage.completion_tokens, stage.seconds)

    def attempt(self, settings):
        """The summary of a stage that samples the training tasks, with no training after it."""
        settings["tasks"]["eval"] = {"path": str(self.data / "test.jsonl"), "limit": 1}
        job = load_job(settings | {"rounds": 1, "method": f"{Path(__file__).with_name('only.py')}:SampleOnly"})
        with open_run(prepare(job), choose_backend()) as session:
            return session.complete(run_rounds(replace(session.run, times_stages=True))).rounds[1].stages[0]

    def pairs(self):
        """Four answers for each task: the solutions that GSM8K's authors published from four models."""
        self.prompts()
        with (self.data / "example_model_solutions.jsonl").open() as file:
            rows = list(map(json.loads, file))[: max(2, round(TRAINING_TASKS * self.scale))]
        system = {"role": "system", "content": Math.system}
        return [
            (
                self.renderer.opening([system, {"role": "user", "content": row["question"]}]),
                [*self.renderer.encode(re.sub(r"<<.*?>>", "", answer["solution"])), self.renderer.end_of_turn],
            )
            for row in rows
            for answer in row.values()
            if isinstance(answer, dict)
        ]

    def trained(self, pairs, seconds, load):
        peak, model = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, load()
        with torch.no_grad():
            loss = -torch.cat([plain_logprobs(model, p + a)[-len(a) :] for p, a in pairs[::5]]).mean().item()
        answers, prompts = sum(len(a) for _, a in pairs), sum(len(p) for p, _ in pairs)
        distinct = {tuple((p + a)[:end]) for p, a in pairs for end in range(1, len(p + a))}  # beginnings count once
        work = flops(model.config, len(distinct), answers, 2)
        return {"tokens/s": (prompts + answers) / seconds, "loss after": loss, "GiB": peak, "FLOP/s": work / seconds}

    def trainer(self):
        """As for the peer, the clock starts with the first step."""
        pairs, began, ended = self.pairs(), {}, []
        trainer = Trainer(Store(str(self.folder)), torch.device("cpu"), lambda phase: began.setdefault(phase, now()))
        examples = [
            Example(str(i), str(i), str(i // 4), 1, "generator", 1, p + a, [False] * len(p) + [True] * len(a), len(p))
            for i, (p, a) in enumerate(pairs)
        ]
        settings = {"batch_size": 8, "epochs": 1, "report": lambda _: ended.append(now())}
        train(MODEL, self.folder, "adapter", examples, trainer=trainer, **settings)
        return self.trained(pairs, ended[-1] - began["computing"], lambda: self.tuned(torch.float32)[0])

    def sft_trainer(self):
        pairs = self.pairs()
        model, seconds = peers.fine_tune(*peers.load(MODEL), pairs, 8, 1)
        # Without the autocast that the trainer leaves on the model, so that both sides' loss is measured in float32.
        return self.trained(pairs, seconds, lambda: extract_model_from_parallel(model, keep_fp32_wrapper=False).float())

    def job_settings(self):
        settings = self.settings(JOB_TASKS, train={"batch_size": 4, "epochs": 1})
        settings["select"] = {"max_per_task": KEPT, "min_reward": 0}
        settings["tasks"]["eval"] = {"path": str(self.data / "test.jsonl"), "limit": EVAL_TASKS}
        return settings

    def job(self):
        settings, started = self.job_settings(), now()
        done = reasonray("run", write_job(self.folder / "job.yaml", settings), timeout=None)
        assert done.returncode == 0, done.stderr
        rounds = json.loads(Path(settings["output"], "summary.json").read_text())["rounds"]
        seconds = now() - started
        assert rounds[1]["examples"], "round 2 sampled without an adapter"
        stages = [stage for result in rounds for stage in result["stages"]]
        examples = max(stage["examples"] for stage in stages)
        last = with_second_attempts(rounds)
        written, last_written = (sum(stage["completion_tokens"] for stage in each) for each in (stages, last))
        last_prompts = sum(stage["prompt_tokens"] / (SAMPLES if stage["name"] == "attempt" else 1) for stage in last)
        figures = self.finished(seconds, written, examples, last_prompts, last_written, total_seconds(last))
        training = [stage for stage in stages if stage["loss"] is not None]
        return figures | {"s training": total_seconds(training), "s sampling in round 2": total_seconds(last)}

    def script(self):
        sets = self.read(self.job_settings())
        tasks = [[(self.prompt(task), task.answer) for task in each] for each in (sets.train, sets.eval["eval"])]
        written, examples, *last = peers.rest(MODEL, *tasks, 2, SAMPLES, MAX_TOKENS, BATCH, KEPT)
        seconds = time.time() - psutil.Process().create_time()
        return self.finished(seconds, written, examples, sum(len(prompt) for prompt, _ in tasks[0]), *last)

    def finished(self, seconds, written, examples, *second_round):
        """The second round's attempts are also the measure of sampling with an adapter."""
        last = self.sampled(*second_round)
        return {"jobs/hour": 3600 / seconds, "s": seconds, "examples": examples} | last | {"tokens": written}

    def orchestration(self):
        episodes = round(2000 * self.scale) * SAMPLES
        with scale.scripted_run(episodes, rounds=2) as (folder, _, _):
            stages = with_second_attempts(json.loads((folder / "summary.json").read_text())["rounds"])
            played = sum(sum(stage["outcomes"].values()) for stage in stages)
            return {"episodes/s": played / total_seconds(stages), "s idle between rounds": idle_seconds(folder, 2)}

    def adaptive(self, enough=1):
        """On the demo's word problems: this model solves too little of GSM8K."""
        job = load_job(DEMO).model_dump(mode="json")
        job |= {"output": tempfile.mkdtemp(dir=self.folder), "tasks_per_round": None}
        job["tasks"]["train"]["limit"] = round(96 * self.scale)
        job["sampling"] |= {"samples": 4, "enough": enough}
        stage = self.attempt(job)
        solved, written = stage.solved, stage.completion_tokens
        return {"solved per 1,000 tokens": 1000 * solved / written, "solved": solved, "tokens": written}

    def even(self):
        return self.adaptive(None)


def length(sequences):
    return sum(map(len, sequences))


def with_second_attempts(rounds):
    """Round 2's attempts, and the stages that score round 1 in the same batches."""
    return [rounds[2]["stages"][0], *(stage for stage in rounds[1]["stages"] if stage["scores"])]


def total_seconds(stages):
    return sum(stage["seconds"] for stage in stages)


def idle_seconds(folder, number):
    """From a round's last episode to its first training step, and from its last step to the sealed adapter."""
    name = f"round-{number:03d}"
    logged = re.findall(rf"^(\S+ \S+) \S+ adapters/generator/{name}: step", (folder / "run.log").read_text(), re.M)
    steps = [datetime.strptime(stamp, "%Y-%m-%d %H:%M:%S,%f").timestamp() for stamp in logged]
    sampled = max(file.stat().st_mtime for file in folder.glob(f"episodes/{name}/attempt/*"))
    sealed = (folder / f"stages/{name}/train-generator.json").stat().st_mtime
    return steps[0] - sampled - statistics.median(map(float.__sub__, steps[1:], steps)) + sealed - steps[-1]


if __name__ == "__main__":
    name, folder = sys.argv[1], Path(sys.argv[2])
    torch.manual_seed(0)
    (folder / "figures.json").write_text(json.dumps(getattr(Sides(folder, float(sys.argv[3])), name)()))
