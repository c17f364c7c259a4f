"""`diagnose`: a verifier's MR-GSM8K scores, from a model's replies or from stored ones."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from reasonray.config.schema import Job, Source
from reasonray.core.errors import UserError, suggest
from reasonray.core.records import GENERATOR, VERIFIER, Task, eval_key
from reasonray.driver.prepare import prepare
from reasonray.envs.diagnosis import Diagnosing, as_label, truth, verifier
from reasonray.envs.runtime.read import read_for
from reasonray.evaluation.mr_score import MrScore, score_marks
from reasonray.inference.scoring import score_and_record
from reasonray.inference.target import Target
from reasonray.inference.workspace import Workspace
from reasonray.methods.diagnose import JUDGE, Marked
from reasonray.store.progress import describe_stage
from reasonray.store.tables import read_stage
from reasonray.tasks.columns import column_name
from reasonray.tasks.read import replies

JUDGEMENTS = ("reason_correct", "error_reason_correctness")  # the second is in the authors' grading files
# What the marking job takes over from the target's: how its model is loaded and prompted, and where it runs.
MODEL_KEYS = {"model", "revision", "quantization", "chat_template", "chat_template_args", "chat_history"}
INHERITED = MODEL_KEYS | {"gpus", "pip", "engine", "verifier", "limits"}


@dataclass(frozen=True)
class VerifierScores:
    overall: MrScore
    by_type: dict[str, MrScore]  # by the rows' `question_type`
    judge: str | None  # who judged the reasons, if anyone did


@dataclass(frozen=True)
class Markers:
    """Who marks, where that is not the target's own weights."""

    served_name: str  # under which `endpoint` serves the verifier
    endpoint: str | None = None
    judge: str | None = None  # the model that judges the verifier's reasons
    judge_endpoint: str | None = None


def diagnose_model(target: Target, markers: Markers, overrides: Sequence[str], address: str | None) -> VerifierScores:
    original = target.job()
    # A run that trains on the `diagnosis` environment has made its generator the verifier.
    role = GENERATOR if original.env.name == "diagnosis" and original.method.name != "diagnose" else VERIFIER
    workspace = Workspace()
    job = Target(_marking_job(original, role, markers)).job([workspace.override, *overrides])
    if list(job.tasks.eval) != ["eval"]:
        raise UserError("diagnose marks one set; name it with --tasks")
    target.approve(job)
    prepared = prepare(job, {VERIFIER: target.weights[role]} if role in target.weights else {})

    answers: defaultdict[tuple[str, str], str] = defaultdict(str)  # by task and role
    with workspace.open(prepared, address) as session:
        store = session.run.store
        result = session.complete(score_and_record(session.run))
        marking = next(stage for stage in result.stages if stage.scores == eval_key("eval"))
        for episode in read_stage(store, describe_stage(store, 0, marking.name)):
            # Without the reasoning: a verdict that was only drafted there is none.
            answers[episode.task_id, episode.role] = "\n".join(turn.reply["content"] for turn in episode.played)
    tasks = prepared.tasks.eval["eval"]
    marks = [
        Marked(truth(task), verifier.read(answers[task.id, VERIFIER]), verifier.judged(answers[task.id, JUDGE]))
        for task in tasks
    ]
    return _scores(tasks, marks, markers.judge)


def diagnose_replies(source: Source, judge_column: str | None) -> VerifierScores:
    """Rows that hold a verifier's `response`. `judge_column` says whether each reason was right."""
    tasks = read_for(_WithStoredReplies(), source, "test", graded=True)
    columns = {name for task in tasks for name in task.row}
    column = column_name(judge_column) if judge_column else next((name for name in JUDGEMENTS if name in columns), None)
    if column and column not in columns:
        raise UserError(f"--judge: {source.path} has no column '{column}'; {suggest(column, sorted(columns))}")
    marks = []
    for task in tasks:
        try:
            reason_correct = _stored_judgement(task, column) if column else None
        except ValueError as error:
            raise UserError(f"{source.path}, task '{task.id}': {error}") from None
        marks.append(Marked(truth(task), verifier.read(replies(task)[0]), reason_correct))
    return _scores(tasks, marks, f"column {column}" if column else None)


def _marking_job(original: Job, role: str, markers: Markers) -> dict[str, Any]:
    """A job in which the original's `role` is the verifier."""
    roles = {VERIFIER: original.role(role).model_dump(exclude={"template"}) | {"adapter": original.first_adapter(role)}}
    if markers.endpoint:  # every job has a generator, and this one needs no weights
        served = {"url": markers.endpoint, "model": markers.served_name}
        roles = {name: {"endpoint": served} for name in (GENERATOR, VERIFIER)}
    if markers.judge_endpoint:
        roles[JUDGE] = {"endpoint": {"url": markers.judge_endpoint, "model": markers.judge}}
    elif markers.judge:
        roles[JUDGE] = {"model": markers.judge}
    return original.model_dump(mode="json", include=INHERITED) | {
        "env": "diagnosis",
        "method": {"name": "diagnose", "judge": bool(markers.judge)},
        "roles": roles,
        "tasks": {},
        "train": {"lora": {"rank": original.train.lora.rank}},  # the engine must have room for the run's adapter
    }


class _WithStoredReplies(Diagnosing):
    """Also reads the authors' result files, in which a column named for the model holds its reply."""

    def read_row(self, row: dict[str, Any]) -> dict[str, Any]:
        outputs = [value for name, value in row.items() if name.endswith("_eval_output") and isinstance(value, dict)]
        row = super().read_row(row)
        return row | {"response": outputs[0].get("response")} if len(outputs) == 1 else row


def _stored_judgement(task: Task, column: str) -> bool | None:
    analysis = task.row.get(column)
    if isinstance(analysis, dict):
        return verifier.judged(f"Final Decision: {analysis.get('Final Decision')}")
    return as_label(task.row, column)


def _scores(tasks: Sequence[Task], marks: Sequence[Marked], judge: str | None) -> VerifierScores:
    by_type = defaultdict(list)
    for task, mark in zip(tasks, marks, strict=True):
        if kind := task.row.get(Diagnosing.breakdown):
            by_type[str(kind)].append(mark)
    parts = {kind: score_marks(by_type[kind], bool(judge)) for kind in sorted(by_type)}
    return VerifierScores(score_marks(marks, bool(judge)), parts, judge)
