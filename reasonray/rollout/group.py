"""One task in one stage: all that a method's programs see."""

import logging
from collections.abc import Iterable, Sequence
from functools import partial
from random import Random
from typing import Any

from reasonray.core.records import (
    GENERATOR,
    HINTED,
    Episode,
    Example,
    Guidance,
    Message,
    Outcome,
    Task,
    Turn,
    Verdict,
    derive_seed,
    digest,
)
from reasonray.envs.runtime.action import action_of
from reasonray.envs.runtime.worker import Move, Reply
from reasonray.models.renderer import Renderer, final_answer, join_turns
from reasonray.rollout.aside import Aside
from reasonray.rollout.brief import Brief
from reasonray.rollout.conversation import Conversation, recite, undeclared
from reasonray.rollout.requests import Services
from reasonray.store.manifests import Part, Tally

log = logging.getLogger(__name__)

SET_ASIDE = Verdict(0.0, Outcome.ERROR, "Set aside: this task crashed its worker every time.")
_PLAIN = Brief()


class Group:
    def __init__(self, task: Task, earlier: list[Episode], services: Services) -> None:
        self.task = task
        self.job, self.round = services.setup.job, services.order.stage.round
        # This task's episodes in the stages that this one builds on.
        self.earlier = [episode for episode in earlier if episode.outcome != Outcome.UNGRADED]
        self.asides = [episode for episode in earlier if episode.outcome == Outcome.UNGRADED]
        self.sampling = services.order.sampling
        self.samples = self.sampling.samples
        self.first_sample = 0  # adaptive sampling runs a program again, and numbers its episodes on
        self.most_examples = self.job.select.top_k or self.job.select.max_per_task
        self.reported = Tally()
        self._services, self._order, self._models = services, services.order, services.setup.models
        self._worded: dict[str, list[Message]] = {}
        self._openings: dict[str, list[int]] = {}

    async def play(
        self,
        role: str = GENERATOR,
        *,
        sample: int = 0,
        parent: Episode | None = None,
        prefill: str = "",
        script: Sequence[str] | None = None,
        brief: Brief = _PLAIN,
    ) -> Episode:
        """Play one episode to its verdict. `role` and `sample` set it apart from the group's others.

        The first reply continues `prefill`. With a `script`, those are the replies, and no model is asked.
        """
        conversation = self._conversation(role, sample, {"temperature": 0} if brief.greedy else {})
        renderer, episode_id = self.renderer(role), conversation.id
        actions: tuple[str, ...] = ()
        right_when_cut, way, notes = False, None, 0

        reply: Reply = SET_ASIDE
        if self.task.id not in self._order.set_aside:
            reply = await self._services.act(Move(episode_id, self.task))
        while not isinstance(reply, Verdict):
            if isinstance(reply, str):
                messages = [Message(role="user", content=reply)]
                ids, prefill = renderer.follow_up(messages), ""
            else:
                assert isinstance(reply, list)
                messages = brief.opening or self.word(role, reply)
                ids = self._opening(role, messages, brief.examples)
                if brief.note and await conversation.note(messages, ids, brief.note):
                    messages, notes = [Message(role="user", content=brief.note.then)], 1
                    ids = renderer.follow_up(messages)
                if brief.ways and not brief.may_pick:
                    way = brief.ways[await conversation.choose(ids, [way.prefill for way in brief.ways])]
                    prefill = way.prefill + prefill
            turn: Turn | None = None
            if script is not None:
                turn = (
                    conversation.add(recite(renderer, messages, ids, script[len(actions)]))
                    if script[len(actions) :]
                    else None
                )
            elif brief.guidance and parent and len(actions) < brief.guidance.keep:
                turn = conversation.add(parent.turns[len(actions)])
            elif brief.guidance and len(actions) == brief.guidance.keep:
                turn = await self._guided_turn(conversation, role, messages, ids, brief.guidance)
            else:
                turn = await conversation.reply(messages, ids, prefill)
            if turn is None:
                reply = _truncated("The context is full." if script is None else "The script ended early.")
                break
            if brief.form and not actions:
                turn = await conversation.fill(brief.form)
            if brief.may_pick and not actions:
                way = next((way for way in brief.ways if turn.text.startswith(way.prefill)), None)
            text = turn.text.removeprefix(way.prefill) if way and not actions else turn.text
            if (action := final_answer(text, opened=renderer.opens_reasoning and script is None)) is None:
                reply = _truncated("The reasoning was never closed.")
                break
            actions += (action_of(text, action),)
            reply = await self._services.act(Move(episode_id, self.task, actions, bool(way and way.executed)))
            if turn.finish == "length":
                right_when_cut = isinstance(reply, Verdict) and reply.outcome == Outcome.CORRECT
                reply = _truncated("The reply was cut off at the token limit.")

        label = way.label if way else HINTED if brief.guidance and brief.guidance.hint else None
        return conversation.episode(reply, parent, right_when_cut, label=label, notes=notes)

    def aside(self, role: str, name: str, sample: int = 0, *, greedy: bool = True, most: int | None = None) -> Aside:
        """A talk with a role that the environment has no part in. `name` and `sample` set it apart."""
        own = {"stop": [], "max_tokens": most or self.sampling.max_tokens} | ({"temperature": 0} if greedy else {})
        return Aside(self._conversation(role, sample, own, name), self.renderer(role), partial(self._opening, role))

    async def problem(self) -> list[Message]:
        """The environment's opening, as the generator gets it. Empty if there was an error."""
        if self.task.id in self._order.set_aside:
            return []
        reply = await self._services.act(Move(f"problem/{self.task.id}", self.task))
        return self.word(GENERATOR, reply) if isinstance(reply, list) else []

    def random(self, use: str) -> Random:
        """The same in every round, for this task and use."""
        return Random(derive_seed(self.job.seed, self.task.id, use))

    async def guidance(self, failure: Episode, depth: int) -> Guidance | None:
        """The environment's help for a failed episode, which has had `depth` - 1 passes of it."""
        seed, replies = self.job.seed, tuple(turn.text for turn in failure.turns)
        reply = await self._services.act(Move(f"{seed}/{failure.episode_id}", self.task, replies, depth=depth))
        if isinstance(reply, Verdict) and reply.outcome == Outcome.ERROR:
            log.warning("guiding task '%s' failed: %s", self.task.id, reply.feedback)
            self.count("errors of the environment's `guide`")
        return reply if isinstance(reply, Guidance) else None

    def select(self, episodes: Iterable[Episode]) -> list[Episode]:
        """The distinct episodes that the job's `select` settings accept, best first."""
        rule = self.job.select

        def accepted(episode: Episode) -> bool:
            if episode.outcome not in (Outcome.CORRECT, Outcome.WRONG):
                return False
            if rule.min_reward is not None:
                return episode.reward >= rule.min_reward
            return episode.reward > 0 if rule.top_k else episode.outcome == Outcome.CORRECT

        distinct: dict[str, Episode] = {}
        for episode in sorted(filter(accepted, episodes), key=lambda episode: -episode.reward):
            distinct.setdefault(" ".join(episode.text.split()), episode)
        return list(distinct.values())[: self.most_examples]

    def example(self, episode: Episode, opening: list[Message] | None = None) -> Example:
        """An episode as a training example of the role that is being trained, as played or behind another opening."""
        (role,) = self._order.policies
        renderer, turns, first = self.renderer(role), episode.played if opening else episode.turns, episode.turns[0]
        own = self._services.prompt(role if opening else episode.role).role
        prompt, foreign = first.prompt_ids, self._models[role] is not self._models[episode.role]
        if opening or foreign or (own.examples and not own.examples_in_training):
            prompt = self._opening(role, opening or first.messages, own=own.examples_in_training)
        if foreign:  # another model's tokens mean nothing to this one
            between = [prompt, *(renderer.follow_up(turn.messages) for turn in turns[1:])]
            turns = [recite(renderer, turn.messages, ids, turn.text) for turn, ids in zip(turns, between, strict=True)]
        ids, mask = join_turns(turns, prompt)
        return Example(
            # Without the prompt, which changes once worked examples are dropped.
            example_id=digest(episode.task_id, opening or first.messages, ids[len(prompt) :]),
            episode_id=episode.episode_id,
            task_id=episode.task_id,
            round=self.round,
            role=role,
            reward=episode.reward,
            input_ids=ids,
            loss_mask=mask,
            prefix_length=len(prompt),
        )

    def count(self, what: str, number: int = 1) -> None:
        """Add to a count that the round reports."""
        self.reported.counts[what] = self.reported.counts.get(what, 0) + number

    def measure(self, name: str, correct: float, spent: Sequence[Episode], share: float = 1) -> None:
        """Score this task under one way of answering, which costs that share of these episodes' tokens."""
        self.reported.measures[name] = Part(
            n=1,
            correct=correct,
            prompt_tokens=share * sum(episode.prompt_tokens for episode in spent),
            completion_tokens=share * sum(episode.completion_tokens for episode in spent),
        )

    def renderer(self, role: str) -> Renderer:
        return self._models[role].renderer

    def trained(self, role: str) -> bool:
        """By the method: a warm start does not count."""
        return self._services.trained(self._order.policies[role])

    def word(self, role: str, opening: list[Message]) -> list[Message]:
        """An opening, with the role's system prompt and through its template."""
        if (key := f"{role}{opening}") not in self._worded:
            self._worded[key] = self._services.prompt(role).ask(self.task, opening)
        return self._worded[key]

    def room(self, role: str, opening: list[Message], examples: Sequence[Message] = ()) -> int:
        """The tokens that an opening leaves for the rest of an episode that can still be trained on."""
        context = self._models[role].context
        limit = min(context, self.job.train.max_length or context)
        return limit - len(self._opening(role, opening, examples))

    def _conversation(self, role: str, sample: int, own: dict[str, Any], name: str = "") -> Conversation:
        if role not in self._models:
            raise undeclared(self._order.stage.name, role)
        sampling = self.sampling.model_copy(update=own) if own else self.sampling
        return Conversation(self._services, self.task.id, role, self.first_sample + sample, sampling, name)

    async def _guided_turn(
        self, conversation: Conversation, role: str, messages: list[Message], ids: list[int], guidance: Guidance
    ) -> Turn | None:
        renderer, shown = self.renderer(role), None
        if guidance.hint:
            hinted = [*messages[:-1], Message(role="user", content=f"{messages[-1]['content']}\n\n{guidance.hint}")]
            shown = renderer.follow_up(hinted) if conversation.turns else self._opening(role, hinted)
        begin = guidance.begin and renderer.as_reply(guidance.begin)
        # With its beginning, it must be a reply that the model could have written within the limit.
        return await conversation.reply(
            messages, ids, begin, self.sampling.max_tokens - len(renderer.encode(begin)), shown
        )

    def _opening(self, role: str, messages: list[Message], more: Sequence[Message] = (), own: bool = True) -> list[int]:
        prompt = self._services.prompt(role)
        untrained = role not in self._order.policies or not self._order.policies[role].trained
        messages = prompt.with_examples(messages, more, own and (prompt.role.examples_once_trained or untrained))
        if (key := f"{role}{messages}") not in self._openings:
            self._openings[key] = self.renderer(role).opening(messages)
        return self._openings[key]


def _truncated(reason: str) -> Verdict:
    return Verdict(0.0, Outcome.TRUNCATED, reason)
