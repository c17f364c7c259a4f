"""An example whose chat template rewrote earlier turns, as one sequence for each context that the model saw.

Qwen3's template, for one, drops a reply's reasoning once the user has spoken again. The first reply is then trained
with its reasoning, and the second in a sequence of its own, behind the first one's answer alone.
"""

from dataclasses import replace
from itertools import accumulate, groupby, pairwise

from reasonray.core.records import Example, SegmentedExample


def pieces(example: Example, discount: float) -> list[Example]:
    """Each reply is under the loss in exactly one piece. `discount` is PPO's, for each segment."""
    if not example.rewinds:
        return [example]
    starts = [(0, 0), *example.rewinds, (len(example.input_ids), 0)]
    made = []
    context: list[int] = []
    prefix_length = example.prefix_length
    for number, ((start, rewound), (end, _)) in enumerate(pairwise(starts)):
        context = context[: len(context) - rewound]
        if number > 0:
            prefix_length = max(1, min(prefix_length, len(context)))
        piece = replace(_span(example, context, start, end), prefix_length=prefix_length)
        if isinstance(piece, SegmentedExample):
            piece = _with_own_segments(piece, sum(example.loss_mask[:start]), discount)
        made.append(replace(piece, example_id=f"{example.example_id}.{number}"))
        context = piece.input_ids
    return made


def _span(example: Example, context: list[int], start: int, end: int) -> Example:
    """The example's tokens from `start` to `end`, behind a context that is not trained on."""
    untrained = [False] * len(context)
    sampled_mask, logprobs = example.sampled_mask, example.logprobs
    if sampled_mask and logprobs:
        logprobs = logprobs[sum(sampled_mask[:start]) : sum(sampled_mask[:end])]

    messages = example.messages
    if messages:
        later_replies = sum(trained for trained, _ in groupby(example.loss_mask[end:]))
        replies = [place for place, message in enumerate(messages) if message["role"] == "assistant"]
        messages = messages[: replies[-1 - later_replies] + 1]
    return replace(
        example,
        input_ids=context + example.input_ids[start:end],
        loss_mask=untrained + example.loss_mask[start:end],
        sampled_mask=sampled_mask and untrained + sampled_mask[start:end],
        logprobs=logprobs,
        messages=messages,
        rewinds=(),
    )


def _with_own_segments(piece: SegmentedExample, trained_before: int, discount: float) -> SegmentedExample:
    """Keep the segments that lie in a piece. The last one also earns all later rewards, so no return changes."""
    ends = [0, *accumulate(piece.segments)]
    first = ends.index(trained_before)
    last = ends.index(trained_before + sum(piece.loss_mask)) - 1
    to_come = sum(reward * discount**steps for steps, reward in enumerate(piece.rewards[last:]))
    return replace(piece, segments=piece.segments[first : last + 1], rewards=[*piece.rewards[first:last], to_come])
