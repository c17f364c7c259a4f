"""`diagnose`: a verifier's scores, from a model's replies or from stored ones."""

import json
from collections import defaultdict
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from reasonray.cli.evaluate import NO_TRAINING, episodes_of, find_target, scratch_run, trust_check
from reasonray.cli.rows import source_of
from reasonray.config.load import load_job
from reasonray.core.errors import UserError, suggest
from reasonray.core.records import GENERATOR, VERIFIER, Task
from reasonray.driver.display import inert
from reasonray.envs.diagnosis import Diagnosing, as_label, truth, verifier
from reasonray.envs.runtime.read import read_for
from reasonray.evaluation.mr_score import MrScore, score_marks
from reasonray.launch import launch
from reasonray.methods.diagnose import JUDGE, Marked
from reasonray.models.renderer import final_answer
from reasonray.store.files import Store
from reasonray.tasks.columns import column_name
from reasonray.tasks.read import replies

Marks = list[tuple[Task, Marked]]
JUDGEMENTS = ("reason_correct", "error_reason_correctness")  # the second is in the authors' grading files
KEPT = {"model", "revision", "chat_template_args", "gpus", "pip", "engine", "verifier", "limits"}  # of the target's job


def by_model(
    target: str,
    number: int | None,
    endpoint: str | None,
    judge: str | None,
    judge_endpoint: str | None,
    overrides: list[str],
    address: str | None,
    trusted: bool = False,
) -> Marks:
    source, weights = find_target(target, number)
    old = load_job(source, NO_TRAINING)
    role = GENERATOR if old.env.name == "diagnosis" and old.method.name != "diagnose" else VERIFIER
    roles = {VERIFIER: old.role(role).model_dump(exclude={"template"}) | {"adapter": old.first_adapter(role)}}
    if endpoint:  # every job has a generator, and this one needs no weights
        roles = {name: {"endpoint": {"url": endpoint, "model": target}} for name in (GENERATOR, VERIFIER)}
    if judge:
        roles[JUDGE] = {"endpoint": {"url": judge_endpoint, "model": judge}} if judge_endpoint else {"model": judge}
    job = old.model_dump(mode="json", include=KEPT) | {"env": "diagnosis", "roles": roles, "tasks": {}}
    job |= {"method": {"name": "diagnose", "judge": bool(judge)}, "train": {"lora": {"rank": old.train.lora.rank}}}
    first_weights = {VERIFIER: weights[role]} if role in weights else {}
    with scratch_run(job, first_weights, overrides, trust_check(target, source, trusted)) as prepared:
        if list(prepared.tasks.eval) != ["eval"]:
            raise UserError("diagnose marks one set; name it with --tasks")
        launch(prepared, address, tables=False)
        said: defaultdict[tuple[str, str], str] = defaultdict(str)
        for episode in episodes_of(Store(prepared.job.output), 0, "eval"):
            # A verdict that was only drafted, in reasoning that never ended, is none.
            opened = prepared.models[episode.role].renderer.opens_reasoning
            said[episode.task_id, episode.role] = final_answer(episode.text, opened=opened) or ""
    return [
        (task, Marked(truth(task), verifier.read(said[task.id, VERIFIER]), verifier.judged(said[task.id, JUDGE])))
        for task in prepared.tasks.eval["eval"]
    ]


class _Stored(Diagnosing):
    def read_row(self, row: dict[str, Any]) -> dict[str, Any]:
        outputs = [value for name, value in row.items() if name.endswith("_eval_output") and isinstance(value, dict)]
        return super().read_row(row) | ({"response": outputs[0].get("response")} if len(outputs) == 1 else {})


def stored(file: str, column: str | None) -> tuple[Marks, str | None]:
    """The marks, and who judged their reasons."""
    tasks = read_for(_Stored(), source_of(file, None, None, [], None), "test", graded=True)
    columns = {name for task in tasks for name in task.row}
    if column and (column := column_name(column)) not in columns:
        raise UserError(f"--judge: {file} has no column '{column}'; {suggest(column, sorted(columns))}")
    column = column or next((name for name in JUDGEMENTS if name in columns), None)

    def judgement(task: Task) -> bool | None:
        if isinstance(analysis := task.row.get(column or ""), dict):
            return verifier.judged(f"Final Decision: {analysis.get('Final Decision')}")
        try:
            return as_label(task.row, column or "")
        except ValueError as error:
            raise UserError(f"{file}, task '{task.id}': {error}") from None

    marks = [(task, Marked(truth(task), verifier.read(replies(task)[0]), judgement(task))) for task in tasks]
    return marks, column and f"column {column}"


def show(marks: Marks, judge: str | None, as_json: bool) -> None:
    kinds: dict[str, list[Marked]] = {}
    for task, mark in marks:
        if kind := task.row.get(Diagnosing.breakdown):
            kinds.setdefault(str(kind), []).append(mark)
    overall = score_marks([mark for _, mark in marks], bool(judge))
    parts = {kind: score_marks(kinds[kind], bool(judge)) for kind in sorted(kinds)}
    if as_json:
        print(json.dumps(vars(overall) | {"judge": judge, "by_type": {kind: vars(s) for kind, s in parts.items()}}))
        return
    table = Table("", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name in ("all", *parts):
        table.add_column(inert(name), justify="right")
    columns = [_cells(score) for score in (overall, *parts.values())]
    for name in columns[0]:
        table.add_row(name, *(column[name] for column in columns))
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(table)
    console.print(
        inert(f"Reasons judged by {judge}.") if judge else "No one judged the reasons; --judge names a judge."
    )


def _cells(score: MrScore) -> dict[str, str]:
    def share(value: float | None) -> str:
        return "unknown" if value is None else f"{value:.1%}"

    bounds = f"{score.mr_score_low:.3f} to {score.mr_score_high:.3f}"
    return {
        "solutions": str(score.n),
        "unparsed": str(score.unparsed),
        "MCC": f"{score.mcc:.3f}",
        "  95% interval": f"{score.low:.2f} to {score.high:.2f}",
        "true-positive rate": share(score.tpr),
        "true-negative rate": share(score.tnr),
        "step hits": str(score.step_hits),
        "step accuracy": share(score.acc_step),
        "reason hits": "unknown" if score.reason_hits is None else str(score.reason_hits),
        "reason accuracy": share(score.acc_reason),
        "MR-Score": bounds if score.mr_score is None else f"{score.mr_score:.3f}",
    }
