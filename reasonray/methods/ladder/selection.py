"""Which of a task's successes, from all the rungs, the generator is trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from reasonray.core.records import TEACHER, Example
from reasonray.core.tally import Tally
from reasonray.methods.guided import without_hints
from reasonray.methods.ladder.adoption import ADOPTION
from reasonray.methods.retry import standalone
from reasonray.methods.smart import Smart
from reasonray.methods.teaching import lessons
from reasonray.rollout import Group
from reasonray.store.manifests import Stage

# A strategy's successes in a round, below which it is not taught. From fewer, a model learns to write "Strategy:", and
# then makes one up.
MIN_SUCCESSES = 16
_WITH_STRATEGIES = ("attempt", "strategy", ADOPTION)  # the stages


@dataclass(frozen=True)
class Standings:
    """How the strategies did in a round."""

    success_rates: Mapping[str, float]  # on the strategy rung
    too_rare: frozenset[str]
    adopted: str | None

    @classmethod
    def of(cls, stages: Sequence[Stage], adopted: str | None) -> Self:
        tallies = {stage.name: stage.tally for stage in stages if stage.name in _WITH_STRATEGIES}
        rates = {name: tries.correct / tries.n for name, tries in tallies.get("strategy", Tally()).labels.items()}
        # Of a trial that was lost, few successes are taught.
        in_all = sum((tally for name, tally in tallies.items() if adopted or name != ADOPTION), Tally()).labels
        too_rare = frozenset(name for name, tries in in_all.items() if tries.correct < MIN_SUCCESSES)
        return cls(rates, too_rare, None if adopted in too_rare else adopted)


def best_successes(smart: Smart, standings: Standings, group: Group) -> list[Example]:
    """The examples of all the rungs. Guided and taught episodes have their own rules, and the rest have SMART's."""
    outranked = _outranked(group, smart, standings)
    guided = [episode for episode in group.earlier if episode.stage == "guidance"]
    taught = [episode for episode in group.earlier if episode.stage == TEACHER]
    unaided = [
        episode
        for episode in group.earlier
        if episode.stage not in ("guidance", TEACHER) and episode.episode_id not in outranked
    ]
    return smart.accepted(group, unaided) + without_hints(group, guided) + lessons(group, group.select(taught))


def _outranked(group: Group, smart: Smart, standings: Standings) -> set[str]:
    """The ids of the episodes that are not to be learned, since their strategy is too rare or another did as well.

    Of equal rewards, an adopted strategy wins, over the first attempts too, and then the best success rate this round.
    To learn them all would leave the model no reason to choose the one that works most often.
    """
    stages = _WITH_STRATEGIES if standings.adopted else ("strategy", ADOPTION)
    tries = [episode for episode in group.earlier if episode.stage in stages and smart.followed(episode)]
    was_solved = any(episode.stage == "attempt" and episode.outcome.is_success for episode in group.earlier)
    if was_solved and not standings.adopted:
        return {episode.episode_id for episode in tries}

    successes = standalone(group, tries)
    if not group.job.generate:  # whose batches are small, and whose data is the user's to judge
        teachable = [success for success in successes if success.label not in standings.too_rare]
        group.count("successes left out, since their strategy has too few", len(successes) - len(teachable))
        successes = teachable
    ranks = {
        success.episode_id: (
            success.reward,
            success.label == standings.adopted,
            standings.success_rates.get(success.label or "", 0),
        )
        for success in successes
    }
    best_rank = max(ranks.values(), default=None)
    winners = {episode_id for episode_id, rank in ranks.items() if rank == best_rank}
    return {episode.episode_id for episode in tries} - winners
