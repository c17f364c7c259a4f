"""Whether the job is likely to learn, from the small run's first attempts, and what to change if not."""

from dataclasses import dataclass, replace
from typing import Self

from reasonray.config.schema import Job
from reasonray.config.task_sources import for_source, prompt_key, task_sources
from reasonray.core.records import GENERATOR, Episode, Outcome, Task
from reasonray.core.tally import Tally
from reasonray.driver.method_checks import has_guidance
from reasonray.driver.prepare import Prepared
from reasonray.methods.ladder.rungs import CLIMBED
from reasonray.methods.warm_start import demonstration
from reasonray.pilot.measurements import PlayedStage

OFTEN = 0.2  # a share of replies that deserves advice
FEW_SOLVED = 0.15  # a share of tasks, below which there is little to learn from
MOSTLY_SOLVED = 0.8  # and above which help has little to add
FAIR_TRIAL = 8  # unsolved tasks, on which the ladder's rungs have had their chance
NEARLY_ALL = 0.95  # an accuracy, above which there is little to gain
SHOWN_CHARACTERS = 600


@dataclass(frozen=True)
class Sample:
    task_id: str
    question: str
    reply: str
    outcome: Outcome

    @classmethod
    def of(cls, episode: Episode) -> Self:
        question = episode.played[0].messages[-1]["content"]
        return cls(episode.task_id, _shortened(question), _shortened(episode.text), episode.outcome)


@dataclass(frozen=True)
class Outlook:
    attempts: Tally  # of first attempts, with no help
    examples: int  # that the round kept, with whatever help the method gives
    climbed: int  # the most tasks that one of the ladder's rungs took
    rescued: int  # tasks that only the method's help solved
    samples: list[Sample]

    @classmethod
    def of(cls, stages: list[PlayedStage]) -> Self | None:
        """The outlook on the training tasks, or for a job with no rounds on those of its evaluation."""
        unaided = [played for played in stages if _has_unaided_first_attempts(played)]
        if not unaided:
            return None
        attempts = next((played for played in unaided if not played.stage.evaluates), unaided[0])
        examples = sum(played.stage.tally.examples for played in stages if _selects_for_a_round(played))
        explored = [played.stage.tally for played in stages if not played.stage.evaluates]
        climbed = max((tally.counts.get(CLIMBED, 0) for tally in explored), default=0)
        rescued = sum(tally.rescued for tally in explored)
        samples = [Sample.of(episode) for episode in _two_to_show(attempts.episodes)]
        return cls(attempts.stage.tally, examples, climbed, rescued, samples)

    def share(self, outcome: Outcome) -> float:
        return self.attempts.count(outcome) / self.attempts.episodes

    @property
    def has_accuracy(self) -> bool:
        return not (self.attempts.count(Outcome.SCORED) or self.attempts.unlabelled)

    @property
    def solved(self) -> float:
        """The share of tasks with at least one success."""
        return self.attempts.solved / self.attempts.tasks

    @property
    def sources(self) -> dict[str, "Outlook"]:
        """By name, where the job mixes several."""
        return {name: replace(self, attempts=own) for name, own in sorted(self.attempts.sources.items())}

    def advice(self, whole: Prepared) -> list[str]:
        return self._by_source(whole) + self._on_the_method(whole.job)

    def _on_the_method(self, job: Job) -> list[str]:
        """Only for a job on one of the two general methods. Any other was chosen for a reason."""
        method = job.method.name
        if method not in ("rest", "ladder") or not job.rounds or job.generate:
            return []
        if self.attempts.count(Outcome.SCORED):
            return ["The rewards are scores, so try `method: grpo`, which learns from how far each is from the rest."]
        if not self.has_accuracy or job.warm_start:  # of which the pilot has done only a small part
            return []
        unsolved = self.attempts.tasks - self.attempts.solved
        if method == "rest" and self.solved < MOSTLY_SOLVED:
            return [f"No attempt solved {unsolved} of the tasks. Try `method: ladder`, which helps with such tasks."]
        if self.climbed >= FAIR_TRIAL and not self.rescued:
            return [f"The rungs solved none of {self.climbed} tasks. Try `method: rest`, which spends nothing on them."]
        return []

    def _by_source(self, whole: Prepared) -> list[str]:
        """For each source apart, since what one needs may harm another."""
        tasks = whole.tasks.train or next(iter(whole.tasks.by_key().values()))
        if not self.sources:
            return self._advice(whole, tasks)
        advice = []
        for name, outlook in self.sources.items():
            own = [task for task in tasks if task.source_name == name] or tasks
            advice += [f"{name}: {line}" for line in outlook._advice(whole, own)]
        return advice

    def _advice(self, whole: Prepared, tasks: list[Task]) -> list[str]:
        """`tasks` are those of the source that the attempts were on."""
        job = whole.job
        key = str(tasks[0].source)
        advice = []
        truncated = self.share(Outcome.TRUNCATED)
        if truncated > OFTEN:
            owner = key if task_sources(job)[key].max_tokens else "sampling"
            max_tokens = for_source(job, key).sampling.max_tokens
            advice.append(
                f"{truncated:.0%} of replies are cut off. Raise {owner}.max_tokens from {max_tokens}, "
                "or much of a gain will only be learning to finish."
            )
        unparsed = self.share(Outcome.UNPARSED)
        if unparsed > OFTEN:
            owner = key if tasks[0].source_name else prompt_key(job, key, GENERATOR, "system").removesuffix(".system")
            advice.append(
                f"{unparsed:.0%} of replies hold no answer that the grader can find. Ask for the format in "
                f"{owner}.system, or show it in {owner}.examples."
            )
        if self.attempts.duplicates > self.attempts.episodes / 2:
            advice.append("Most of a task's samples are the same. Raise sampling.temperature.")
        if self.attempts.unlabelled and self.solved < FEW_SOLVED:
            advice.append("Few tasks found a majority, which leaves little to learn from. Raise sampling.samples.")
        if not self.has_accuracy:
            return advice
        if self.solved < FEW_SOLVED:
            advice += self._when_seldom_right(whole, tasks[:100] if whole.tasks.train else [])
        elif self.share(Outcome.CORRECT) > NEARLY_ALL:
            advice.append("The model is nearly always right already, so there is little to gain. Use harder tasks.")
        return advice

    def _when_seldom_right(self, whole: Prepared, tasks: list[Task]) -> list[str]:
        if whole.job.warm_start:
            return ["Few tasks were solved, but the pilot's warm start was only a small part of the job's."]
        if any(demonstration(task) for task in tasks):
            warm_start = "The rows have worked solutions, so warm-start on them: `warm_start: {}`."
        else:
            warm_start = "Warm-start on rows that have a `response` to imitate, with `warm_start.tasks`."
        advice = [f"Few tasks were solved, which leaves little to learn from. {warm_start}"]
        is_sent_to_the_ladder = whole.job.method.name == "rest"  # which has guidance as a rung
        if not (whole.method.needs_guidance or is_sent_to_the_ladder) and has_guidance(whole.envs, tasks):
            advice.append("These tasks have guidance, so try `method: guided`, which also learns from unsolved tasks.")
        return [*advice, "More sampling.samples, or a larger model, also solve more tasks."]


def _has_unaided_first_attempts(played: PlayedStage) -> bool:
    stage = played.stage
    was_sampled = stage.tally.episodes > 0 and played.timed.work.completion_tokens > 0
    return was_sampled and not stage.over and not stage.assisted


def _two_to_show(episodes: list[Episode]) -> list[Episode]:
    """A right answer and another if there are both, and otherwise the first and the last."""
    answered = [episode for episode in episodes if episode.played and episode.outcome != Outcome.UNGRADED]
    right = [episode for episode in answered if episode.outcome.is_success]
    others = [episode for episode in answered if not episode.outcome.is_success]
    if right and others:
        return [right[0], others[0]]
    if len(answered) > 1:
        return [answered[0], answered[-1]]
    return answered


def _selects_for_a_round(played: PlayedStage) -> bool:
    return played.stage.kind == "select" and played.stage.round > 0


def _shortened(text: str) -> str:
    text = text.strip()
    half = SHOWN_CHARACTERS // 2
    return text if len(text) <= SHOWN_CHARACTERS else f"{text[:half]} [...] {text[-half:]}"
