"""The commands that use a model without training it: `eval`, `solve` and `diagnose`."""

import json
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from reasonray import api
from reasonray.cli.jobs import Overrides
from reasonray.core.errors import Untrusted, UserError
from reasonray.core.records import Episode

T = TypeVar("T")

Target = Annotated[str, typer.Argument(help="A run folder, a job file or a model.")]
Number = Annotated[int | None, typer.Option("--round", help="A run's round, or -1 for its last. Default: its best.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the scores as JSON.")]
Address = Annotated[
    str | None, typer.Option(help="A Ray cluster to join. Default: this process, or Ray here for several GPUs.")
]
Trust = Annotated[bool, typer.Option("--trust", help="Run the code that someone else's run folder names.")]
SourceName = Annotated[
    str | None, typer.Option(metavar="NAME", help="In a job that mixes sources, the one whose env and prompt to use.")
]
PROCEDURES = "best, or the method's: reflection, strategies, plain or planted"


def evaluate(
    target: Target,
    overrides: Overrides = None,
    tasks: Annotated[str | None, typer.Option(metavar="FILE", help="Default: the job's eval sets.")] = None,
    env: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the job's, or math.")] = None,
    source: SourceName = None,
    number: Number = None,
    as_json: AsJson = False,
    address: Address = None,
    procedure: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help=f"Also answer this way: {PROCEDURES}.")
    ] = None,
    trust: Trust = False,
) -> None:
    """Score a model or a run on a task set. With output=DIR, the episodes are kept there."""
    call = partial(
        api.evaluate,
        target,
        *overrides or [],
        tasks=tasks,
        env=env,
        source=source,
        round=number,
        procedures=procedure or [],
        address=address,
        tables=not as_json,
    )
    scores = _asking_for_trust(call, trust)
    if as_json:
        print(json.dumps({name: score.model_dump(mode="json") for name, score in scores.items()}))


def solve(
    target: Target,
    question: str,
    overrides: Overrides = None,
    column: Annotated[list[str] | None, typer.Option(metavar="NAME=VALUE", help="More of the task's row.")] = None,
    procedure: Annotated[str | None, typer.Option(metavar="NAME", help="best, reflection or plain.")] = None,
    source: SourceName = None,
    number: Number = None,
    address: Address = None,
    trust: Trust = False,
) -> None:
    """Answer one question as the job's method does, and show the steps."""
    from reasonray.cli.rows import values
    from reasonray.driver.display import inert

    call = partial(
        api.solve,
        target,
        question,
        *overrides or [],
        columns=values("--column", column or []),
        procedure=procedure,
        source=source,
        round=number,
        address=address,
    )
    solution = _asking_for_trust(call, trust)
    text = "\n\n".join(_transcript(episode) for episode in (*solution.steps, solution.chosen))
    if solution.cut_off:
        text += "\n(cut off; raise evaluation.max_tokens)"
    elif solution.answer:
        text += f"\n\nAnswer: {solution.answer}"
    print(inert(text))


def diagnose(
    target: Annotated[str | None, typer.Argument(help="The verifier: a run folder, a job file or a model.")] = None,
    overrides: Overrides = None,
    tasks: Annotated[str | None, typer.Option(metavar="FILE", help="Solutions to mark, in MR-GSM8K's format.")] = None,
    shots: Annotated[int, typer.Option(min=0, max=3, help="Worked examples to show.")] = 0,
    judge: Annotated[
        str | None, typer.Option(metavar="NAME", help="The model that judges reasons; with --replies, their column.")
    ] = None,
    endpoint: Annotated[str | None, typer.Option(metavar="URL", help="Where the verifier is served.")] = None,
    judge_endpoint: Annotated[str | None, typer.Option(metavar="URL", help="Where the judge is served.")] = None,
    replies: Annotated[str | None, typer.Option(metavar="FILE", help="Score stored replies, with no model.")] = None,
    build: Annotated[Path | None, typer.Option(metavar="DIR", help="Write a set from the run's episodes.")] = None,
    number: Number = None,
    as_json: AsJson = False,
    address: Address = None,
    trust: Trust = False,
) -> None:
    """Measure a verifier as MR-GSM8K does, or build a set to measure one on."""
    modes = [mode for mode in (tasks, replies, build) if mode]
    if len(modes) != 1 or bool(target) == bool(replies):
        raise UserError("diagnose takes one of: TARGET --tasks FILE; --replies FILE; RUN --build DIR")
    if target and build:
        from reasonray.results.diagnostic_set import write_set

        print(write_set(target, build))
        return

    from reasonray.cli import verifier_scores
    from reasonray.cli.rows import source_of
    from reasonray.inference.diagnosing import diagnose_replies

    if target and tasks:
        call = partial(
            api.diagnose,
            target,
            *overrides or [],
            tasks=tasks,
            shots=shots,
            judge=judge,
            endpoint=endpoint,
            judge_endpoint=judge_endpoint,
            round=number,
            address=address,
        )
        scores = _asking_for_trust(call, trust)
    else:
        scores = diagnose_replies(source_of(str(replies)), judge)
    if as_json:
        verifier_scores.print_json(scores)
    else:
        verifier_scores.print_table(scores)


def _asking_for_trust(call: Callable[..., T], trust: bool) -> T:
    """At a terminal, a run folder that is not trusted gets a question instead of a refusal."""
    from reasonray.driver.display import inert

    try:
        return call(trust=trust)
    except Untrusted as refusal:
        if not (sys.stdin.isatty() and sys.stderr.isatty()):
            raise
        if not typer.confirm(inert(f"{refusal.problem}. Do you trust whoever made the folder?"), err=True):
            raise UserError("the run folder is not trusted, so nothing was run") from None
    return call(trust=True)


def _transcript(episode: Episode) -> str:
    """Each reply, behind the last line of what it answers."""
    heading = f"{episode.role}, {episode.label}" if episode.label else episode.role
    lines = [f"[{heading}]"]
    for turn in episode.turns:
        last_line = turn.messages[-1]["content"].strip().rpartition("\n")[2]
        lines += [f"> {last_line}", turn.text.strip()]
    return "\n".join(lines)


COMMANDS: dict[str, Callable[..., None]] = {"eval": evaluate, "solve": solve, "diagnose": diagnose}
