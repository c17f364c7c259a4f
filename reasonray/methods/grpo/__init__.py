"""Group RL: each answer is weighed by how its reward stands to those of the task's other answers.

The advantage is the reward less the group's mean, as in Dr. GRPO (Liu et al. 2025), and the loss is CISPO's. A group
whose rewards are all equal teaches nothing, so a task that the model always fails gets `help`.
"""

from collections import defaultdict
from itertools import accumulate
from statistics import fmean

from reasonray.config.schema import Job
from reasonray.config.training import GROUP_SIZE, GroupRl
from reasonray.core.errors import UserError
from reasonray.core.records import GENERATOR, Episode, Example
from reasonray.core.tally import StepCounts
from reasonray.methods.base import Method, Round
from reasonray.methods.grpo.groups import REPAIR, is_helped, is_mixed, rewarded
from reasonray.methods.grpo.help import help_if_all_wrong
from reasonray.rollout import Group


class Grpo(Method):
    async def round(self, r: Round) -> None:
        await group_rl(self, r)

    def configure(self, job: Job, guides: bool) -> Job:
        grpo = job.grpo or GroupRl()
        if job.rounds and job.sampling.samples == 1 and not grpo.samples:
            raise UserError("sampling.samples: grpo sets a task's answers against one another, so it needs 2 or more")
        sampling = job.sampling.model_copy(update={"samples": GROUP_SIZE, "temperature": 1.0})
        return job.model_copy(update={"sampling": sampling, "grpo": grpo})


async def group_rl(method: Method, r: Round) -> None:
    """A round that rewards the generator's answers as the method would be scored on them."""
    await r.reinforce(
        GENERATOR, method.eval_program, weighted, method.eval_roles, series="grpo", help=help_if_all_wrong
    )


def weighted(group: Group) -> list[Example]:
    """The task's first attempts are one group, and so are those behind each beginning that help gave."""
    by_group: dict[str | None, list[Episode]] = defaultdict(list)
    for episode in rewarded(group.earlier):
        if _is_too_long(group, episode):  # it leaves before the mean is taken, as an error does
            group.count("episodes longer than train.max_length")
        elif episode.label != REPAIR:
            by_group[episode.label if is_helped(episode) else None].append(episode)

    examples = []
    counts = StepCounts()
    for label, episodes in by_group.items():
        mixed = is_mixed(episodes)
        counts.tokens += sum(len(turn.logprobs) for episode in episodes for turn in episode.turns)
        if label:
            counts.helped += mixed
        else:
            counts.groups += 1
            counts.uniform += not mixed
        if mixed:
            mean = fmean(episode.reward for episode in episodes)
            examples += [group.weighted_example(episode, episode.reward - mean) for episode in episodes]
    group.report().step += counts
    return examples


def _is_too_long(group: Group, episode: Episode) -> bool:
    limit = group.job.train.max_length
    growth = (len(turn.prompt_ids) + len(turn.completion_ids) - turn.rewound for turn in episode.turns)
    return limit is not None and max(accumulate(growth)) > limit
