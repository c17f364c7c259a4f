"""A run's result in words, the same in the terminal and in the report."""

from reasonray.core.records import Outcome
from reasonray.evaluation.gains import Gain
from reasonray.evaluation.summary import Summary
from reasonray.store.files import Store

SEEN = 0.0005  # a share that shows when it is printed in points


def choice(summary: Summary) -> str:
    """Which round stands, and why."""
    tasks = "the validation set"
    if summary.chosen_by == "training":
        tasks = "the training tasks, which were too few to hold any out"
    if not summary.start.validation:
        return f"Round {summary.best_round} stands as the last, since the run began without validation tasks."
    if summary.helped is False:
        start = "the base model" if summary.base else "round 0"
        so_far = "" if summary.finished else " so far"
        return f"No round beat {start} on {tasks}, so training did not help{so_far}."
    best = f"Round {summary.best_round} is the best on {tasks}."
    if summary.best_round == 0 and len(summary.rounds) > 1:
        return f"{best} That is the warm start, and self-training added nothing to it."
    return best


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
    before, after = gain.before.eval[gain.name], gain.after.eval[gain.name]
    if gain.reward:
        scores = f"mean reward {before.reward:.3f} {gain.before.when}, {after.reward:.3f} {gain.after.when}"
        change = f"{gain.reward.difference:+.3f} (95% interval {gain.reward.low:+.3f} to {gain.reward.high:+.3f})"
        return f"{gain.name}: {scores}: {change}: {gain.verdict}."
    return f"{gain.name}: {_accuracy(gain)}: {gain.verdict}."


def account(gain: Gain) -> list[str]:
    """What else the headline needs beside it to be read rightly."""
    before, after = gain.before.eval[gain.name], gain.after.eval[gain.name]
    lines = [f"Accuracy was {_accuracy(gain)}."] if gain.reward else []
    if after.too_long:
        lines.append(f"{after.too_long} of {after.n} prompts are too long for the context, and score 0.")
    errors = [score.outcomes[Outcome.ERROR] for score in (before, after)]
    if any(errors):
        counts = f"{errors[0]} {gain.before.when} and {errors[1]} {gain.after.when}"
        lines.append(f"Episodes that ended in an error, and score 0: {counts}. Their tasks count as unchanged.")
    if abs(after.truncated - before.truncated) < SEEN:
        return lines
    lines.append(f"Cut-off replies went from {before.truncated:.1%} to {after.truncated:.1%}.")
    change = gain.accuracy.difference
    reached = after.accuracy_with_cut_off - before.accuracy_with_cut_off
    if after.truncated < before.truncated and min(change, gain.finishing) >= SEEN:
        rest = change - gain.finishing
        parts = [f"{_points(gain.finishing)} from finishing answers that were right but cut off"]
        if rest >= SEEN and abs(rest - reached) < SEEN:
            parts.append(f"{_points(rest)} from reaching the right answer more often")
        elif abs(rest) >= SEEN:
            parts.append(f"{_points(rest)} from the other answers")
        lines.append(f"Of the change in accuracy, {', and '.join(parts)}.")
    elif abs(reached - change) >= SEEN:
        lines.append(
            f"Counting those that were right so far, accuracy went from {before.accuracy_with_cut_off:.1%} "
            f"to {after.accuracy_with_cut_off:.1%}."
        )
    return lines


def _accuracy(gain: Gain) -> str:
    before, after = gain.before.eval[gain.name], gain.after.eval[gain.name]
    scores = f"{before.accuracy:.1%} {gain.before.when}, {after.accuracy:.1%} {gain.after.when}"
    interval = f"95% interval {_points(gain.accuracy.low)} to {_points(gain.accuracy.high)}"
    return f"{scores}: {_points(gain.accuracy.difference)} points ({interval})"


def _points(share: float) -> str:
    return f"{100 * share:+.1f}"
