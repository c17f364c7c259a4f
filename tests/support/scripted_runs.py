"""The real stages, store and rollout worker in one process, with a scripted engine and trainer."""

import asyncio
import contextlib
import io
import itertools
import json
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from rich.console import Console

from reasonray.config.load import load_job
from reasonray.core.records import Policy, TrainResult
from reasonray.core.requests import Completion
from reasonray.driver.display import Display
from reasonray.driver.prepare import Prepared, prepare
from reasonray.driver.resources import plan_resources
from reasonray.driver.rounds import run_rounds
from reasonray.driver.run import Run
from reasonray.rollout.worker import RolloutWorker
from reasonray.store.files import Store
from reasonray.store.identity import open_folder
from tests.support.environments import worker_for
from tests.support.plugins import sums

PLUGINS = Path(__file__).with_name("plugins.py")


class ScriptedBackend:
    chunks_at_once = 3
    trackers = ()

    def __init__(self, prepared, script, env):
        self.renderer, self._script, self._env = prepared.models["generator"].renderer, script, env
        self._store, self._worker = Store(prepared.job.output), RolloutWorker(prepared.setup)
        self.requests, self.chunks, self.orders = [], [], []
        self.prepared = prepared
        self.dropped = []
        self._learner_at = None  # the step of a series

    @contextlib.asynccontextmanager
    async def attach(self, display, marker):
        with contextlib.closing(self._env):
            yield

    async def go_online(self):
        return plan_resources(self.prepared.job, self.prepared.models, 0, online=True)

    async def drop(self, adapter):
        self.dropped.append(adapter)

    async def run_chunk(self, order):
        tally = await self._worker.run(order, {role: self._engine(role) for role in order.policies}, self._play)
        self.chunks.append(order.stage.file(order.chunk))
        return tally

    async def train(self, order, report):
        self.orders.append(order)
        rows = sum(pq.read_metadata(self._store.path(file)).num_rows for file in order.files)
        self._store.write(f"{order.output}/adapter_config.json", b'{"r": 16}')
        policy = Policy(order.output) if order.settings.full else Policy(order.start.base, order.output)
        saved = bool(order.step) and self._take_step(order)
        return TrainResult(policy, rows, 4, 1, 0, [1.0], saved=saved)

    def _take_step(self, order):
        """As the learner does, it must find its way from the checkpoint, which it takes at every third step."""
        step = order.step
        if self._learner_at != step.after:
            has_checkpoint = self._store.exists(order.checkpoint)
            self._learner_at = int(self._store.read(order.checkpoint)) if has_checkpoint else 0
            for earlier in step.unsaved:
                if earlier.step.after == self._learner_at:
                    self._learner_at = earlier.step.number
        assert self._learner_at in (step.after, step.number)
        self._learner_at = step.number
        saves = step.ends_round or step.number % 3 == 0
        if saves:
            self._store.write(order.checkpoint, str(step.number).encode())
        return saves

    def _engine(self, role):
        return self._generate

    async def _play(self, moves):
        return self._env.play(moves)

    async def _generate(self, request, seeds):
        self.requests.append((request, seeds))
        await asyncio.sleep(0)
        assert request.adapter not in self.dropped
        return [self._complete(request, seed) for seed in seeds]

    def _complete(self, request, seed):
        text = self._script(self.renderer.decode(request.prompt_ids), request.adapter, random.Random(seed))
        ids, finish = [*self.renderer.encode(text), self.renderer.end_of_turn], "end"
        if request.allowed_ids:  # the script lists what it would like to write, best first
            return Completion([next(i for i in ids if i in request.allowed_ids)], [-1.0], "length")
        for stop in request.stop:
            if stop in text:
                ids, finish = self.renderer.encode(text[: text.index(stop) + len(stop)]), "stop"
        if len(ids) > request.max_tokens:
            ids, finish = ids[: request.max_tokens], "length"
        return Completion(ids, [-1.0] * len(ids), finish)


class ScriptedRun:
    """One invocation of a job. `go` may raise, and leaves what it did on the object."""

    def __init__(self, job, *overrides, script=sums, others=None):
        self.prepared = job if isinstance(job, Prepared) else prepare(load_job(job, overrides), others)
        self._script = script
        self.folder, self._text = Path(self.prepared.job.output), io.StringIO()

    def go(self, env=None):
        job, store = self.prepared.job, Store(self.prepared.job.output)
        open_folder(store, job, self.prepared.fingerprints())
        worker, console = env or worker_for(job), Console(file=self._text, width=200)
        self.backend, display = ScriptedBackend(self.prepared, self._script, worker), Display(console, console)
        try:
            self.summary = asyncio.run(run_rounds(Run(self.prepared, store, self.backend, display)))
        finally:
            if env is None:
                worker.close()
        display.conclusion(self.summary, store)
        return self

    @property
    def shown(self):
        return self._text.getvalue()

    def rows(self, kind, **where):
        """Validation may play the training tasks again, so its episodes come only when their `stage` is named."""
        rows = [row for row in read_rows(self.folder, kind) if all(row[k] == v for k, v in where.items())]
        return [row for row in rows if "stage" in where or not row.get("stage", "").startswith("validation")]


def script_inference(monkeypatch, script=sums):
    """Gives `evaluate`, `solve` and `diagnose` a scripted engine. Returns the list that their back ends go to."""
    backends = []

    def make_backend(prepared, store):
        backends.append(ScriptedBackend(prepared, script, worker_for(prepared.job)))
        return backends[-1]

    monkeypatch.setattr("reasonray.inference.workspace.choose_backend", lambda address, local: make_backend)
    return backends


def trained_text(run, example):
    """The example with its tokens under the loss in brackets."""
    marked = "".join(
        f"[{run.backend.renderer.decode([token])}]" if trained else run.backend.renderer.decode([token])
        for token, trained in zip(example["input_ids"], example["loss_mask"], strict=True)
    )
    return marked.replace("][", "").replace("<|im_start|>", "<").replace("<|im_end|>", ">")


def in_turn(replies):
    """Gives the replies for whichever question a prompt holds, one after another and round again."""
    cycles = {question: itertools.cycle(texts) for question, texts in replies.items()}
    return lambda prompt: next(next(texts for question, texts in cycles.items() if question in prompt))


def read_rows(folder, kind):
    """As a user would: by globbing."""
    tables = [pq.ParquetFile(file).read() for file in sorted(Path(folder).glob(f"{kind}/**/*.parquet"))]
    return pa.concat_tables(tables).to_pylist() if tables else []


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def sum_rows(start, count):
    return [{"id": f"t{n}", "question": f"{n} + {n % 7}?", "answer": n + n % 7} for n in range(start, start + count)]
