"""`solve`: an evaluation of one task, whose episodes are shown instead of its score."""

import json
import tempfile
from pathlib import Path

from reasonray.cli.evaluate import episodes_of, find_target, scratch_run, trust_check
from reasonray.cli.rows import values
from reasonray.core.errors import RunError, UserError
from reasonray.core.records import Episode, Outcome
from reasonray.driver.display import inert
from reasonray.launch import launch
from reasonray.methods.verify import pick, procedures
from reasonray.store.files import Store

NO_ANSWER = "A"  # environments refuse a task without one, and every one that asks for it takes this


def solve(
    target: str,
    question: str,
    overrides: list[str],
    columns: list[str],
    procedure: str | None,
    number: int | None,
    address: str | None,
    trusted: bool = False,
) -> str:
    with tempfile.TemporaryDirectory() as folder:
        row = {"question": question, "answer": NO_ANSWER} | values("--column", columns)
        (file := Path(folder, "question.jsonl")).write_text(json.dumps(row, default=str))
        own = [
            f"tasks.eval={json.dumps(str(file))}",
            f"evaluation.procedures={json.dumps([procedure] * bool(procedure))}",
        ]
        source, weights = find_target(target, number)
        with scratch_run(source, weights, [*own, *overrides], trust_check(target, source, trusted)) as prepared:
            if procedure and procedures(prepared.method)[procedure].needs_gold:
                raise UserError(f"--procedure: '{procedure}' needs the answer, so only `eval` can use it")
            launch(prepared, address, tables=False, scores=False)
            names = ["eval", *[f"eval.{procedure}"] * bool(procedure)]
            stages = [list(episodes_of(Store(prepared.job.output), 0, name)) for name in names]
    answers = [graded for stage in stages if (graded := [e for e in stage if e.outcome != Outcome.UNGRADED])][-1]
    if not (answers := [episode for episode in answers if episode.turns]):
        raise RunError(f"there is no answer: {stages[0][0].feedback}")
    chosen = pick(answers, stages[-1])
    steps = [episode for stage in stages for episode in stage if episode is not chosen and episode.turns]
    cut = "\n(cut off; raise evaluation.max_tokens)" * (chosen.outcome == Outcome.TRUNCATED)
    answer = f"\n\nAnswer: {chosen.answer}" if chosen.answer and not cut else ""
    return inert("\n\n".join(map(_shown, [*steps, chosen])) + cut + answer)


def _shown(episode: Episode) -> str:
    """Each reply, behind the last line of what it answers."""
    lines = [f"[{', '.join(filter(None, [episode.role, episode.label]))}]"]
    for turn in episode.turns:
        lines += ["> " + turn.messages[-1]["content"].strip().rpartition("\n")[2], turn.text.strip()]
    return "\n".join(lines)
