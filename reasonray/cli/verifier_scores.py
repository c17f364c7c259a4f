"""What `diagnose` prints: a verifier's scores, as a table or as JSON."""

import json

from rich import box
from rich.console import Console
from rich.table import Table

from reasonray.driver.display import inert
from reasonray.evaluation.mr_score import MrScore
from reasonray.inference.diagnosing import VerifierScores


def print_json(scores: VerifierScores) -> None:
    by_type = {kind: score.model_dump() for kind, score in scores.by_type.items()}
    print(json.dumps(scores.overall.model_dump() | {"judge": scores.judge, "by_type": by_type}))


def print_table(scores: VerifierScores) -> None:
    table = Table("", box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name in ("all", *scores.by_type):
        table.add_column(inert(name), justify="right")
    columns = [_cells(score) for score in (scores.overall, *scores.by_type.values())]
    for name in columns[0]:
        table.add_row(name, *(column[name] for column in columns))
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(table)
    if scores.judge:
        console.print(inert(f"Reasons judged by {scores.judge}."))
    else:
        console.print("No one judged the reasons; --judge names a judge.")


def _cells(score: MrScore) -> dict[str, str]:
    bounds = f"{score.mr_score_low:.3f} to {score.mr_score_high:.3f}"
    return {
        "solutions": str(score.n),
        "unparsed": str(score.unparsed),
        "MCC": f"{score.mcc:.3f}",
        "  95% interval": f"{score.low:.2f} to {score.high:.2f}",
        "true-positive rate": _percent(score.tpr),
        "true-negative rate": _percent(score.tnr),
        "step hits": str(score.step_hits),
        "step accuracy": _percent(score.acc_step),
        "reason hits": "unknown" if score.reason_hits is None else str(score.reason_hits),
        "reason accuracy": _percent(score.acc_reason),
        "MR-Score": bounds if score.mr_score is None else f"{score.mr_score:.3f}",
    }


def _percent(share: float | None) -> str:
    return "unknown" if share is None else f"{share:.1%}"
