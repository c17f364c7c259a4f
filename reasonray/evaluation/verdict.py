"""A run's result in words, the same in the terminal and in the report."""

from reasonray.core.records import Outcome
from reasonray.evaluation.gains import Gain, gap_to_teacher
from reasonray.evaluation.paired import Difference
from reasonray.evaluation.sides import teaching_cost
from reasonray.evaluation.summary import Summary
from reasonray.store.files import Store

VISIBLE = 0.0005  # the smallest share that shows when it is printed in points


def choice(summary: Summary) -> str:
    """Which round stands, and why."""
    tasks = "the validation set"
    if summary.chosen_by == "training":
        tasks = "the training tasks, which were too few to hold any out"
    if not summary.start.validation:
        return _choice_without_validation(summary)
    if summary.helped is False:
        start = "the base model" if summary.base else "round 0"
        so_far = "" if summary.finished else " so far"
        sound = " that did not collapse" if summary.rounds[-1].collapse else ""
        return f"No round{sound} beat {start} on {tasks}, so training did not help{so_far}."
    best = f"Round {summary.best_round} is the best on {tasks}."
    if summary.best_round == 0 and len(summary.rounds) > 1:
        return f"{best} That is the warm start, and self-training added nothing to it."
    return best


def _choice_without_validation(summary: Summary) -> str:
    if summary.format == 1:
        return f"Round {summary.best_round} stands as the last, since the run began without validation tasks."
    if summary.helped is False:
        return "The first round collapsed, so training did not help."
    which = "the last before the collapse" if summary.rounds[-1].collapse else "the last"
    return f"Round {summary.best_round} stands as {which}, since no validation task has an answer to choose by."


def weights(summary: Summary, store: Store) -> list[str]:
    """Which weights to use."""
    if summary.helped is False:
        return ["Keep the model that the run began with. `export` writes a round's weights only with --round."]
    lines = []
    for role, policy in summary.best.policies.items():
        if policy.trained:
            base = f", on {store.location(policy.base)}" if policy.base and policy.adapter else ""
            lines.append(f"The {role}'s weights: {store.location(policy.name)}{base}")
    return lines


def headline(gain: Gain) -> str:
    """An eval set's change and its verdict, in one sentence."""
    before, after = gain.scores
    if gain.reward and after.fields:
        return (
            f"{gain.label}: field accuracy {_shares(gain, before.reward, after.reward, gain.reward)}: {gain.verdict}."
        )
    if gain.reward:
        scores = f"mean reward {before.reward:.3f} {gain.before.when}, {after.reward:.3f} {gain.after.when}"
        change = f"{gain.reward.difference:+.3f} (95% interval {gain.reward.low:+.3f} to {gain.reward.high:+.3f})"
        return f"{gain.label}: {scores}: {change}: {gain.verdict}."
    return f"{gain.label}: {_accuracy(gain)}: {gain.verdict}."


def account(summary: Summary, gain: Gain) -> list[str]:
    """What else the headline needs beside it to be read rightly."""
    before, after = gain.scores
    lines = []
    if gain.reward and gain.has_accuracy:
        measure = "The share of answers with every field right" if after.fields else "Accuracy"
        lines.append(f"{measure} was {_accuracy(gain)}.")
    if after.too_long:
        lines.append(f"{after.too_long} of {after.n} prompts are too long for the context, and score 0.")
    errors_before = before.outcomes[Outcome.ERROR]
    errors_after = after.outcomes[Outcome.ERROR]
    if errors_before or errors_after:
        counts = f"{errors_before} {gain.before.when} and {errors_after} {gain.after.when}"
        lines.append(f"Episodes that ended in an error, and score 0: {counts}. Their tasks count as unchanged.")
    if abs(after.truncated - before.truncated) >= VISIBLE:
        lines += _truncation(gain)
    return lines + _missed_by_validation(summary, gain)


def _missed_by_validation(summary: Summary, gain: Gain) -> list[str]:
    """What to do if an eval set shows a gain in a round that validation turned down. The choice is the user's."""
    validation = summary.start.validation
    is_sound = not gain.after.collapse and gain.after.policies != gain.before.policies
    if not (validation and summary.helped is False and is_sound and gain.verdict == "better"):
        return []
    number = gain.after.round
    return [
        f"Round {number} is better here beyond chance, but not on the {validation.n} {summary.chosen_by} tasks that "
        f"choose the round. A small set can miss a gain; to use the round all the same, give --round {number}."
    ]


def against_teacher(summary: Summary, store: Store, name: str) -> str:
    """How far the student is from its teacher on a set, and what the teaching cost."""
    gap = gap_to_teacher(store, summary, name)
    change = f"{_points(gap.difference)} points (95% interval {_points(gap.low)} to {_points(gap.high)})"
    if summary.is_graded(name):
        change = f"{gap.difference:+.3f} in reward (95% interval {gap.low:+.3f} to {gap.high:+.3f})"
    return f"The student against the teacher: {change}: {gap.verdict}. {teaching_cost(summary)}"


def _truncation(gain: Gain) -> list[str]:
    """How much of a change in accuracy comes from a change in how many replies are cut off."""
    before, after = gain.scores
    lines = [f"Cut-off replies went from {before.truncated:.1%} to {after.truncated:.1%}."]
    if not gain.has_accuracy:
        return lines
    change = gain.accuracy.difference
    change_with_cut_off = after.accuracy_with_cut_off - before.accuracy_with_cut_off
    if after.truncated < before.truncated and min(change, gain.finishing) >= VISIBLE:
        remainder = change - gain.finishing
        parts = [f"{_points(gain.finishing)} from finishing answers that were right but cut off"]
        if remainder >= VISIBLE and abs(remainder - change_with_cut_off) < VISIBLE:
            parts.append(f"{_points(remainder)} from reaching the right answer more often")
        elif abs(remainder) >= VISIBLE:
            parts.append(f"{_points(remainder)} from the other answers")
        lines.append(f"Of the change in accuracy, {', and '.join(parts)}.")
    elif abs(change_with_cut_off - change) >= VISIBLE:
        lines.append(
            f"Counting those that were right so far, accuracy went from {before.accuracy_with_cut_off:.1%} "
            f"to {after.accuracy_with_cut_off:.1%}."
        )
    return lines


def _accuracy(gain: Gain) -> str:
    before, after = gain.scores
    return _shares(gain, before.accuracy, after.accuracy, gain.accuracy)


def _shares(gain: Gain, before: float, after: float, change: Difference) -> str:
    scores = f"{before:.1%} {gain.before.when}, {after:.1%} {gain.after.when}"
    interval = f"95% interval {_points(change.low)} to {_points(change.high)}"
    return f"{scores}: {_points(change.difference)} points ({interval})"


def _points(share: float) -> str:
    return f"{100 * share:+.1f}"
