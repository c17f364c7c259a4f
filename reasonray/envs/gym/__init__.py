"""The `reasoning-gym` environment: that library's generated tasks, and its scorers. `program` calls it."""

import importlib.util
import itertools
import json
import re
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from reasonray.config.locations import GENERATED
from reasonray.config.schema import Source
from reasonray.core.errors import suggest
from reasonray.core.records import Outcome, Task, Verdict
from reasonray.envs.base import Extended, OneAnswer
from reasonray.sandbox.checker import shorten
from reasonray.sandbox.client import PATIENCE, Result, Sandbox
from reasonray.tasks.cells import decoded

DEFAULT_LIMIT = 1000
# A generator makes row i from its seed plus i. These are further apart than a source can be long.
SEEDS = {"train": 100_000_000, "validation": 200_000_000, "test": 300_000_000}
ROWS_AT_ONCE = 100
GENERATE_SECONDS = 600.0
SCORE_SECONDS = 10.0
MEMORY_MB = 2048

_ANSWER = re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", re.DOTALL)

Config = dict[str, Any]


class Gym(OneAnswer, Extended):
    system = "Solve the problem. End your reply with the final answer alone, between <answer> and </answer>."

    def __init__(
        self, kinds: str | list[str] | dict[str, Config | None] | None = None, run_without_isolation: bool = False
    ) -> None:
        if importlib.util.find_spec("reasoning_gym") is None:
            raise ValueError("its library is not installed: pip install 'reasonray[reasoning-gym]'")
        if not isinstance(kinds, dict):
            kinds = dict.fromkeys([kinds] if isinstance(kinds, str) else kinds or [])
        self._configs = {kind: config or {} for kind, config in kinds.items()}
        self._isolated = not run_without_isolation
        self.breakdown = None if len(kinds) == 1 else "kind"

    def rows(self, source: Source, split: str) -> Iterator[dict[str, Any]] | None:
        if source.path != GENERATED:
            return None
        if split not in SEEDS:
            raise ValueError(f"no split '{split}'; {suggest(split, SEEDS)}")
        return self._generated(split, source.limit or DEFAULT_LIMIT)

    def read_row(self, row: dict[str, Any]) -> dict[str, Any]:
        metadata = decoded(row.get("metadata"))
        kind = metadata.get("source_dataset") if isinstance(metadata, dict) else None
        return row | {"metadata": metadata, "kind": kind}

    def prepare(self, task: Task) -> Task:
        """The answer in its tags is what a warm start imitates. Some kinds have many answers, and name none."""
        if not task.row["kind"] and not task.unlabelled:
            raise ValueError("a row of reasoning-gym has `metadata`, with the kind of its task as `source_dataset`")
        if task.solution or task.answer is None:
            return task
        return replace(task, solution=f"<answer>{task.answer}</answer>")

    def identity(self, task: Task) -> tuple[str, str]:
        """To the letter, since many kinds are about case, spacing or punctuation."""
        return "reasoning-gym", task.question

    def start(self) -> None:
        self._sandbox = self._open_sandbox()

    def grade(self, task: Task, response: str) -> Verdict:
        tagged = _ANSWER.findall(response)
        answer = (tagged[-1] if tagged else response).strip()  # a reply that is only the answer needs no tags
        kind = task.row["kind"]
        entry = {"question": task.question, "answer": task.answer, "metadata": task.row["metadata"]}
        config = self._configs.get(kind, {})
        result = _run(self._sandbox, SCORE_SECONDS, "is_right", kind=kind, config=config, entry=entry, answer=answer)
        if result.limit == "time":
            return Verdict(0.0, Outcome.TIMEOUT, "Checking the answer took too long.")
        if result.exit_code > 0 and not result.limit:
            raise RuntimeError(f"reasoning-gym cannot score this task of '{kind}': {shorten(result.stderr.strip())}")
        if result.stdout == "true":
            return Verdict(1.0, Outcome.CORRECT)
        if tagged:
            return Verdict(0.0, Outcome.WRONG, "The answer is not right.")
        return Verdict(0.0, Outcome.UNPARSED, "The reply has no answer between <answer> and </answer>.")

    def _open_sandbox(self) -> Sandbox:
        return Sandbox(MEMORY_MB, isolated=self._isolated, patience=PATIENCE, preload=["reasoning_gym"])

    def _generated(self, split: str, limit: int) -> Iterator[dict[str, Any]]:
        """The kinds take turns."""
        with closing(self._open_sandbox()) as sandbox:
            self._check_kinds(_result(_run(sandbox, GENERATE_SECONDS, "settings"), "listing its kinds"))
            rows_of_each = -(-limit // len(self._configs))
            by_kind = [self._rows_of(sandbox, kind, split, rows_of_each) for kind in self._configs]
            yield from itertools.islice(itertools.chain.from_iterable(zip(*by_kind, strict=True)), limit)

    def _check_kinds(self, settings: dict[str, list[str]]) -> None:
        if not self._configs:
            raise ValueError(f"set env.kinds to the kinds of task to make, from: {', '.join(sorted(settings))}")
        for kind, config in self._configs.items():
            if kind not in settings:
                raise ValueError(f"env.kinds: reasoning-gym has no '{kind}'; {suggest(kind, sorted(settings))}")
            for name in config:
                if name not in settings[kind]:
                    raise ValueError(f"env.kinds.{kind} has no setting '{name}'; {suggest(name, settings[kind])}")

    def _rows_of(self, sandbox: Sandbox, kind: str, split: str, count: int) -> Iterator[dict[str, Any]]:
        for start in range(0, count, ROWS_AT_ONCE):
            request = {"kind": kind, "config": self._configs[kind], "seed": SEEDS[split]}
            stop = min(count, start + ROWS_AT_ONCE)
            made = _run(sandbox, GENERATE_SECONDS, "generate", **request, start=start, stop=stop)
            for number, entry in enumerate(_result(made, f"env.kinds.{kind}"), start + 1):
                yield {"id": f"{kind}-{split}-{number}", **entry}


def _run(sandbox: Sandbox, seconds: float, function: str, **arguments: Any) -> Result:
    """Calls a function of `program`, in a process of its own."""
    source = Path(__file__).with_name("program.py").read_text(encoding="utf-8")
    return sandbox.run(source, seconds, json.dumps({"function": function, "arguments": arguments}))


def _result(result: Result, what: str) -> Any:
    if result.limit:
        raise ValueError(f"{what}: reasoning-gym broke the sandbox's {result.limit} limit")
    if result.exit_code:
        last_line = result.stderr.strip().rpartition("\n")[2]
        raise ValueError(f"{what}: reasoning-gym raised {last_line.partition(' (at `')[0]}")
    return json.loads(result.stdout)
