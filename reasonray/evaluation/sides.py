"""Base model, student and teacher side by side, for `summary.json`, the terminal and the report."""

from collections.abc import Iterator

from reasonray.core.records import GENERATOR, TEACHER, VALIDATION_KEY, Outcome, eval_key
from reasonray.core.tally import Part
from reasonray.evaluation.summary import VALIDATION, Side, SideBySide, StageSummary, Summary


def side_by_side(summary: Summary) -> dict[str, SideBySide]:
    """By the name of each set that the teacher was scored on."""
    found = {}
    for name, teacher in teacher_stages(summary).items():
        student = None
        if summary.judged is not summary.start:
            student = _side(summary.stage_of(summary.judged, name), GENERATOR)
        found[name] = SideBySide(
            base=_side(summary.stage_of(summary.start, name), GENERATOR),
            student=student,
            teacher=_side(teacher, TEACHER),
        )
    return found


def teacher_stages(summary: Summary) -> dict[str, StageSummary]:
    """By the set's name, the stages that scored the teacher. They are all in round 0."""
    names = {VALIDATION_KEY: VALIDATION} | {eval_key(name): name for name in summary.start.eval}
    return {names[stage.scores]: stage for stage in summary.rounds[0].stages if stage.scores and stage.role == TEACHER}


def teaching_cost(summary: Summary) -> str:
    """In words, what the teacher has read and written for training."""
    stages = [stage for result in summary.rounds for stage in result.stages if not stage.evaluates]
    spent = sum((stage.roles.get(TEACHER, Part()) for stage in stages), Part())
    tokens = f"{spent.prompt_tokens:,.0f} prompt + {spent.completion_tokens:,.0f} new tokens"
    return f"Training took {tokens} of the teacher."


def table(sides: SideBySide, graded: bool) -> Iterator[str]:
    """A line for each model. `graded` says that rewards say more than right or wrong."""
    for name, side in sides.by_name.items():
        figures = []
        if side.has_accuracy:
            figures.append(f"{side.accuracy:6.1%} ({side.low:.1%} - {side.high:.1%})")
        if graded:
            figures.append(f"reward {side.reward:.3f}")
        figures.append(f"{side.prompt_tokens:,.0f} prompt + {side.completion_tokens:,.0f} new tokens a task")
        yield f"{name:<8}{', '.join(figures)}"


def _side(stage: StageSummary, role: str) -> Side:
    """Its tokens are the role's own, without any judge's."""
    judged = max(1, stage.episodes - stage.outcomes.get(Outcome.UNKNOWN, 0))
    spent = stage.roles[role]
    return Side.of(
        stage.outcomes[Outcome.CORRECT] / judged,
        stage.tasks,
        has_accuracy=stage.has_accuracy,
        reward=stage.reward,
        prompt_tokens=spent.prompt_tokens / spent.n,
        completion_tokens=spent.completion_tokens / spent.n,
    )
