"""One task in one stage: all that a method's programs see."""

import asyncio
import logging
from collections.abc import Iterable, Sequence
from random import Random
from typing import Any

from reasonray.core.records import (
    GENERATOR,
    Episode,
    Example,
    Guidance,
    Message,
    Outcome,
    Task,
    Verdict,
    derive_seed,
)
from reasonray.core.tally import Confusion, Part, Tally
from reasonray.envs.runtime.worker import Move
from reasonray.models.reasoning import split_reply
from reasonray.models.renderer import Renderer
from reasonray.rollout.aside import Aside
from reasonray.rollout.brief import Brief
from reasonray.rollout.conversation import Conversation
from reasonray.rollout.examples import make_example, make_weighted_example
from reasonray.rollout.player import Player, ScriptedPlayer
from reasonray.rollout.prompts import TaskPrompts
from reasonray.rollout.ranking import FINISHED, beats_another, is_best
from reasonray.rollout.requests import Services
from reasonray.rollout.scoring import GroupScorer
from reasonray.rollout.transcripts import Transcript
from reasonray.tasks.chats import Chat

log = logging.getLogger(__name__)


class Group:
    """A task, its episodes so far, and the means to play more of them and to make examples of them."""

    def __init__(
        self, task: Task, earlier: list[Episode], services: Services, recalled: Sequence[Episode] = ()
    ) -> None:
        self.task = task
        self.job = services.setup.job
        self.round = services.request.stage.round
        self.sampling = services.request.sampling
        self.samples = self.sampling.samples
        self.first_sample = 0  # adaptive sampling runs a program again, and numbers its episodes on
        # This task's episodes in the stages that this one builds on: those with a verdict, and those without.
        self.earlier = [episode for episode in earlier if episode.outcome != Outcome.UNGRADED]
        ungraded = [episode for episode in earlier if episode.outcome == Outcome.UNGRADED]
        self.asides = [episode for episode in ungraded if episode.role not in services.setup.judges]
        self.recalled = recalled  # its episodes in the same stage of earlier rounds, if the stage asks for those
        self.max_examples = self.job.select.top_k or self.job.select.max_per_task
        self.reported: Tally | None = None  # what the program has counted and measured, if anything
        self._services = services
        self._prompts = TaskPrompts(task, services)
        self.scorer = GroupScorer(self, services)

    # Playing

    async def play(
        self,
        role: str = GENERATOR,
        *,
        sample: int = 0,
        parent: Episode | None = None,
        prefill: str = "",
        script: Sequence[str] | None = None,
        brief: Brief | None = None,
    ) -> Episode:
        """Play one episode to its verdict. `role` and `sample` set it apart from the group's others.

        The first reply continues `prefill`. With a `script`, those are the replies, and no model is asked.
        """
        conversation = self.conversation(role, sample)
        if script is not None:
            return await ScriptedPlayer(conversation, script, brief).play(parent)
        return await Player(conversation, brief, prefill).play(parent)

    async def play_samples(self) -> list[Episode]:
        """The generator's `samples` plain attempts, scored as one group."""
        return await asyncio.gather(*(self.play(sample=sample) for sample in range(self.samples)))

    def conversation(self, role: str = GENERATOR, sample: int = 0, name: str = "", **sampling: Any) -> Conversation:
        """A new conversation, for a `Player` of the method's own. `sampling` overrides the stage's settings."""
        settings = self.sampling.model_copy(update=sampling) if sampling else self.sampling
        number = self.first_sample + sample
        return Conversation(self._services, self._prompts, self.scorer, self.task, role, number, settings, name)

    def aside(
        self, role: str, name: str, sample: int = 0, *, greedy: bool = True, max_tokens: int | None = None
    ) -> Aside:
        """A conversation with a role that the environment has no part in. `name` and `sample` set it apart."""
        conversation = self.conversation(
            role,
            sample,
            name,
            stop=[],
            max_tokens=max_tokens or self.sampling.max_tokens,
            temperature=0 if greedy else self.sampling.temperature,
        )
        return Aside(conversation)

    def transcript(self) -> Transcript:
        """In a warm start, the chat that is the group's task."""
        assert isinstance(self.task, Chat)
        return Transcript(self.task, self._services, self.scorer)

    async def earlier_successes(self) -> list[Episode]:
        """In a series' stage of help, the task's correct episodes from the last step that had any."""
        return [episode for episode in await self._services.recall(self.task.id) if episode.outcome == Outcome.CORRECT]

    # Asking the environment

    async def problem(self) -> list[Message]:
        """The environment's opening, as the generator gets it. Empty if there was an error."""
        if self.task.id in self._services.request.set_aside:
            return []
        reply = await self._services.act(Move(f"problem/{self.task.id}", self.task))
        return self.word(GENERATOR, reply) if isinstance(reply, list) else []

    async def guidance(self, failure: Episode, depth: int) -> Guidance | None:
        """The environment's help for a failed episode, which has had `depth` - 1 passes of it."""
        replies = tuple(split_reply(turn.text)[1] or "" for turn in failure.turns)
        reply = await self._services.act(Move(f"{self.job.seed}/{failure.episode_id}", self.task, replies, depth=depth))
        if isinstance(reply, Verdict) and reply.outcome == Outcome.ERROR:
            log.warning("guiding task '%s' failed: %s", self.task.id, reply.feedback)
            self.count("errors of the environment's `guide`")
        return reply if isinstance(reply, Guidance) else None

    # Making examples

    def accepts(self, episode: Episode, peers: Iterable[Episode] = ()) -> bool:
        """Whether the job's `select` settings accept an episode.

        Where the rewards do not say what is right, it is set against the task's `earlier` episodes. A first stage has
        none, so its program passes the `peers` that it has played.
        """
        rule = self.job.select
        if episode.outcome not in FINISHED:
            return False
        if rule.min_reward is not None:
            return episode.reward >= rule.min_reward
        others = [*self.earlier, *peers]
        if any(each.outcome == Outcome.SCORED for each in (episode, *others)):
            return beats_another(episode, others) if rule.top_k else is_best(episode, others)
        if rule.top_k:
            return episode.reward > 0
        return episode.outcome.is_success

    def select(self, episodes: Iterable[Episode]) -> list[Episode]:
        """The distinct episodes that are accepted, best first, and no more than a task may have."""
        candidates = list(episodes)
        peers = [] if self.earlier else candidates
        return self._distinct(episode for episode in candidates if self.accepts(episode, peers))

    def select_best(self, episodes: Sequence[Episode]) -> list[Episode]:
        """As `select`. If that has none and the job sets no rule, the best of the episodes, when they beat another."""
        selected = self.select(episodes)
        rule = self.job.select
        if selected or rule.min_reward is not None or rule.top_k or not rule.partial_credit:
            return selected
        return self._distinct(episode for episode in episodes if is_best(episode, episodes))

    def _distinct(self, episodes: Iterable[Episode]) -> list[Episode]:
        distinct: dict[str, Episode] = {}
        for episode in sorted(episodes, key=lambda episode: -episode.reward):
            distinct.setdefault(" ".join(episode.text.split()), episode)
        return list(distinct.values())[: self.max_examples]

    def example(self, episode: Episode, opening: list[Message] | None = None) -> Example:
        """An episode as a training example of the role that is being trained, as played or behind another opening."""
        return make_example(self._services, self._prompts, episode, opening)

    def weighted_example(self, episode: Episode, advantage: float) -> Example:
        """An episode as an example for group RL, which trains on the tokens that were sampled and on no others."""
        return make_weighted_example(self._services, episode, advantage)

    # Reporting

    def count(self, what: str, number: int = 1) -> None:
        """Add to a count that the round reports."""
        counts = self.report().counts
        counts[what] = counts.get(what, 0) + number

    def measure(self, name: str, correct: float, episodes: Sequence[Episode], share: float = 1) -> None:
        """Score this task under one way of answering, which costs that share of these episodes' tokens."""
        self.report().measures[name] = Part(
            n=1,
            correct=correct,
            prompt_tokens=share * sum(episode.prompt_tokens for episode in episodes),
            completion_tokens=share * sum(episode.completion_tokens for episode in episodes),
        )

    def record_judgement(self, truth: bool, judged: bool | None) -> None:
        """Set a model's judgement of an answer against the truth. The round reports how well they agree."""
        self.report().confusion += Confusion.of(truth, judged)

    def report(self) -> Tally:
        if self.reported is None:
            self.reported = Tally()
        return self.reported

    # Roles and their prompts

    def renderer(self, role: str) -> Renderer:
        return self._services.setup.models[role].renderer

    def trained(self, role: str) -> bool:
        """Whether a method has trained the role. A warm start does not count."""
        return self._services.trained(self._services.request.policies[role])

    def word(self, role: str, opening: list[Message]) -> list[Message]:
        """An opening, with the role's system prompt and through its template."""
        return self._prompts.word(role, opening)

    def room(self, role: str, opening: list[Message], examples: Sequence[Message] = ()) -> int:
        """The tokens that an opening leaves for the rest of an episode that can still be trained on."""
        context = self._services.setup.models[role].context
        limit = min(context, self.job.train.max_length or context)
        return limit - len(self._prompts.opening(role, opening, examples).ids)

    def random(self, use: str) -> Random:
        """A generator that is the same in every round, for this task and use."""
        return Random(derive_seed(self.job.seed, self.task.id, use))
