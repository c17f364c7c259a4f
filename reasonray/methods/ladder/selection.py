"""Which of a task's successes, from all the rungs, the generator is trained on."""

from collections.abc import Mapping, Sequence

from reasonray.core.records import TEACHER, Example
from reasonray.methods.guided import without_hints
from reasonray.methods.ladder.adoption import ADOPTION
from reasonray.methods.retry import standalone
from reasonray.methods.smart import Smart
from reasonray.methods.teaching import lessons
from reasonray.rollout import Group
from reasonray.store.manifests import Stage


def best_successes(
    smart: Smart, success_rates: Mapping[str, float], adopted: str | None, group: Group
) -> list[Example]:
    """The examples of all the rungs. Guided and taught episodes have their own rules, and the rest have SMART's."""
    outranked = _outranked(group, smart, success_rates, adopted)
    guided = [episode for episode in group.earlier if episode.stage == "guidance"]
    taught = [episode for episode in group.earlier if episode.stage == TEACHER]
    unaided = [
        episode
        for episode in group.earlier
        if episode.stage not in ("guidance", TEACHER) and episode.episode_id not in outranked
    ]
    return smart.accepted(group, unaided) + without_hints(group, guided) + lessons(group, group.select(taught))


def strategy_success_rates(stages: Sequence[Stage]) -> dict[str, float]:
    """By name, the share of each strategy's tries on the strategy rung that were correct."""
    for stage in stages:
        if stage.name == "strategy":
            return {name: part.correct / part.n for name, part in stage.tally.labels.items()}
    return {}


def _outranked(group: Group, smart: Smart, success_rates: Mapping[str, float], adopted: str | None) -> set[str]:
    """The ids of the episodes that are not to be learned, since another strategy solved the task as well.

    Of equal rewards, an adopted strategy wins, over the first attempts too, and then the best success rate this round.
    To learn them all would leave the model no reason to choose the one that works most often.
    """
    stages = ("attempt", "strategy", ADOPTION) if adopted else ("strategy",)
    tries = [episode for episode in group.earlier if episode.stage in stages and smart.followed(episode)]
    ranks = {
        success.episode_id: (success.reward, success.label == adopted, success_rates.get(success.label or "", 0))
        for success in standalone(group, tries)
    }
    best_rank = max(ranks.values(), default=None)
    winners = {episode_id for episode_id, rank in ranks.items() if rank == best_rank}
    return {episode.episode_id for episode in tries} - winners
