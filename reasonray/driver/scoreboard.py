"""The wording of a run's results in the terminal: each round's table and notes, and the conclusion."""

from collections.abc import Iterator
from dataclasses import dataclass

from reasonray.core.records import Outcome
from reasonray.evaluation import sides
from reasonray.evaluation.summary import Accuracy, RoundSummary, Score, StageSummary, Summary
from reasonray.store.files import Store


@dataclass(frozen=True)
class TableRow:
    name: str
    figures: dict[str, str]  # by column; a row need not have them all
    other_outcomes: str = ""


@dataclass(frozen=True)
class RoundTable:
    title: str
    columns: list[str]  # of the figures
    rows: list[TableRow]


def round_table(result: RoundSummary, summary: Summary, title: str | None = None) -> RoundTable:
    """The round's score on each set, and then its accuracy in each stage that played training tasks without help."""
    scores = [each for score in result.scores.values() for each in (score, *score.sources.values())]
    columns = ["n"]
    if any(score.has_accuracy for score in scores) or any(stage.has_accuracy for stage in _unaided_stages(result)):
        columns += ["accuracy", "95% interval", "with cut-off"]
    if summary.graded or any(stage.metrics or not stage.has_accuracy for stage in result.stages):
        columns.append("reward")

    rows: list[TableRow] = []
    for name, score in result.scores.items():
        label = "training tasks" if summary.is_trained_on(name) else name
        rows += _score_rows(label, score, summary.stage_of(result, name))
    rows += [_stage_row(stage.name, stage) for stage in result.stages if stage.evaluates and stage.role]
    for stage in _unaided_stages(result):
        rows.append(_stage_row(stage.name, stage))
        rows += [_stage_row(f"  {name}", own) for name, own in stage.sources.items() if own.episodes]
        rows += _metric_rows(stage.metrics)
        rows += _label_rows(stage)

    if title is None:
        title = "Base model" if result.before_warm_start else f"Round {result.round}"
    return RoundTable(title, columns, rows)


def round_notes(result: RoundSummary) -> Iterator[str]:
    """The lines below a round's table."""
    if result.steps:
        for step in {step.step: step for step in (result.steps[0], result.steps[-1])}.values():
            yield f"step {step.step}: {step}"
    for stage in result.stages:
        for note in _stage_notes(stage):
            yield f"{stage.name}, {note}"
    if commonest := result.commonest_answer:
        yield f"spread, the commonest answer's share of different tasks: {commonest.count} of {commonest.answers}"
    for name, score in result.scores.items():
        if score.too_long:
            yield f"{name}: {score.too_long} of {score.n} prompts are too long for the context, and score 0"


def round_totals(result: RoundSummary) -> Iterator[str]:
    """What a round solved and kept, and the tokens that it spent."""
    for stage in _unaided_stages(result):
        if stage.rescued is None:  # it made first attempts
            duplicates = stage.duplicates / stage.episodes
            solved = f"{stage.solved} of {stage.tasks} tasks solved, " if stage.has_accuracy else ""
            yield f"{solved}{duplicates:.0%} duplicates"
    if result.round or result.examples:
        yield f"{result.examples} examples kept{_examples_by_source(result)}"
    prompt_tokens = sum(stage.prompt_tokens for stage in result.stages)
    completion_tokens = sum(stage.completion_tokens for stage in result.stages)
    yield f"{prompt_tokens:,} prompt + {completion_tokens:,} new tokens"


def conclusion(summary: Summary, store: Store) -> Iterator[str]:
    """Which weights to use, and last the verdict of each eval set, as the report has it."""
    if summary.rounds[-1] is summary.start:
        return
    from reasonray.evaluation import gains, verdict  # SciPy is slow to import, and `status` has no use for it

    if summary.collapse:
        yield f"Stopped, since the policy collapsed: {summary.collapse}."
    yield verdict.choice(summary)
    yield from verdict.weights(summary, store)
    for name, models in summary.side_by_side.items():
        yield f"{name}, with the student of round {summary.judged.round}:"
        yield from (f"  {line}" for line in sides.table(models, summary.is_graded(name)))
        yield f"  {verdict.against_teacher(summary, store, name)}"
    if summary.sources:
        tasks = "training" if summary.chosen_by == "training" else "validation"
        yield f"By source, on the {tasks} tasks, which chose the round and so flatter it:"
        for gain in gains.measure_sources(store, summary):
            yield f"  {verdict.headline(gain)}"
        if summary.start.eval:
            yield "On the eval sets:"
    for name in summary.start.eval:
        if summary.base and summary.judged.round:
            since_warm_start = gains.measure(store, summary, name, since=summary.rounds[0])
            yield verdict.headline(since_warm_start)
        gain = gains.measure(store, summary, name)
        for line in verdict.account(summary, gain):
            yield f"{name}: {line}"
        headline = verdict.headline(gain)
        # An eval set may well show no difference, or a gain, in a round that validation has turned down.
        if summary.helped is False:
            headline += " That round is not chosen: training did not help."
        yield headline


def _score_rows(label: str, score: Score, stage: StageSummary) -> Iterator[TableRow]:
    """A set's row, and indented below it one for each source, metric, field, kind of task, label and way to answer."""
    yield _score_row(label, score)
    for name, own in score.sources.items():
        yield _score_row(f"  {name}", own)
    yield from _metric_rows(score.metrics)
    if not score.has_accuracy:
        return

    for field, accuracy in score.fields.items():
        yield TableRow(f"  {field}", _figures(accuracy))
    for kind, accuracy in score.breakdown.items():
        yield TableRow(f"  {kind}", _figures(accuracy))
    yield from _label_rows(stage)
    for way, measure in score.measures.items():
        cost = f"{measure.prompt_tokens / measure.n:,.0f} + {measure.completion_tokens / measure.n:,.0f}"
        yield TableRow(f"  {way}", _figures(measure), f"{cost} tokens a task")


def _score_row(label: str, score: Score) -> TableRow:
    figures = {"n": str(score.n), "reward": f"{score.reward:.3f}"}
    if score.has_accuracy:
        figures |= _figures(score) | {"with cut-off": f"{score.accuracy_with_cut_off:.1%}"}
    return TableRow(label, figures, _other_outcomes(score.outcomes))


def _stage_row(label: str, stage: StageSummary) -> TableRow:
    figures = {"n": str(stage.episodes)}
    if stage.has_accuracy:
        figures["accuracy"] = f"{stage.share(Outcome.CORRECT):.1%}"
    if stage.reward is not None:
        figures["reward"] = f"{stage.reward:.3f}"
    return TableRow(label, figures, _other_outcomes(stage.outcomes))


def _examples_by_source(result: RoundSummary) -> str:
    """Such as " (30 sums, 0 programs)". Weights share out the tasks, and a source that is never solved gives none."""
    kept: dict[str, int] = {}
    for stage in result.stages:
        for name, own in stage.sources.items():
            kept[name] = kept.get(name, 0) + own.examples
    counts = ", ".join(f"{count} {name}" for name, count in kept.items())
    return f" ({counts})" if counts else ""


def _metric_rows(metrics: dict[str, float]) -> Iterator[TableRow]:
    for name, mean in metrics.items():
        yield TableRow(f"  {name}", {"reward": f"{mean:.3f}"})


def _label_rows(stage: StageSummary) -> Iterator[TableRow]:
    if not stage.has_accuracy:
        return
    for label, part in sorted(stage.labels.items()):
        figures = {"n": str(part.n), "accuracy": f"{part.correct / part.n:.1%}"}
        yield TableRow(f"  {label} ({part.n / stage.episodes:.0%})", figures)


def _stage_notes(stage: StageSummary) -> Iterator[str]:
    failures = stage.counts.get("failures")
    if stage.assisted and failures:
        yield f"yield (not accuracy): {stage.outcomes[Outcome.CORRECT] / failures:.1%}"
    elif stage.rescued is not None and not stage.evaluates and stage.episodes and stage.has_accuracy:
        what = "that found a majority only now" if stage.unlabelled else "solved that no first attempt did"
        yield f"tasks {what}: {stage.rescued}"

    tokens_by_role = [
        f"{role} {part.prompt_tokens:,.0f} + {part.completion_tokens:,.0f}"
        for role, part in stage.roles.items()
        if part.prompt_tokens
    ]
    if len(tokens_by_role) > 1:
        yield f"tokens: {'; '.join(tokens_by_role)}"

    if stage.agreement:
        yield f"the verifier: {stage.agreement.with_warning}"
    if stage.judge_agreement:
        yield f"the judge: {stage.judge_agreement.with_warning}"
    for name, count in sorted(stage.counts.items()):
        if count:
            yield f"{name}: {count}"


def _unaided_stages(result: RoundSummary) -> list[StageSummary]:
    """The stages that played training tasks without help."""
    return [stage for stage in result.stages if stage.episodes and not (stage.evaluates or stage.assisted)]


def _figures(score: Accuracy) -> dict[str, str]:
    return {
        "n": str(score.n),
        "accuracy": f"{score.accuracy:.1%}",
        "95% interval": f"{score.low:.1%} - {score.high:.1%}",
    }


def _other_outcomes(outcomes: dict[Outcome, int]) -> str:
    """The share of each outcome but `correct` and `scored`, such as "12% wrong, <1% truncated"."""
    total = sum(outcomes.values())
    parts = []
    for outcome, count in outcomes.items():
        if count and outcome not in (Outcome.CORRECT, Outcome.SCORED):
            share = count / total
            percent = f"{share:.0%}" if share >= 0.01 else "<1%"
            parts.append(f"{percent}\u00a0{outcome}")  # a narrow column does not break the line at this space
    return ", ".join(parts)
