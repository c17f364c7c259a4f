"""One task in one stage: all that a method's programs see."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass

from reasonray.chat import Chat, final_answer, join_turns
from reasonray.engines.base import Completion, Request
from reasonray.envs.worker import Move, Reply
from reasonray.errors import UserError
from reasonray.records import (
    GENERATOR,
    Episode,
    Example,
    Message,
    Outcome,
    Task,
    Turn,
    Verdict,
    derive_seed,
    digest,
)
from reasonray.roles.prompt import Prompt
from reasonray.rollout.order import ChunkOrder, Setup
from reasonray.store.manifests import round_name

SET_ASIDE = Verdict(0.0, Outcome.ERROR, "Set aside: this task crashed its worker every time.")


@dataclass(frozen=True)
class Services:
    """What the groups of one chunk share."""

    setup: Setup
    order: ChunkOrder
    prompt: Callable[[str], Prompt]
    sample: Callable[[tuple[str, Request], int], Awaitable[Completion]]
    act: Callable[[Move], Awaitable[Reply]]


class Group:
    def __init__(self, task: Task, earlier: list[Episode], services: Services) -> None:
        self.task = task
        self.earlier = earlier  # this task's episodes in the stages that this one builds on
        self.samples = services.order.sampling.samples
        self.first_sample = 0  # adaptive sampling runs a program again, and numbers its episodes on
        self._services, self._order, self._models = services, services.order, services.setup.models
        self._asked: dict[str, list[Message]] = {}
        self._openings: dict[str, list[int]] = {}

    async def play(
        self,
        role: str = GENERATOR,
        *,
        sample: int = 0,
        parent: Episode | None = None,
        prefill: str = "",
        script: Sequence[str] | None = None,
    ) -> Episode:
        """Play one episode to its verdict. `role` and `sample` set it apart from the group's others.

        The first reply continues `prefill`. With a `script`, those are the replies, and no model is asked.
        """
        stage, prompt, sample = self._order.stage, self._services.prompt(role), self.first_sample + sample
        if script is None and role not in self._order.policies:
            raise UserError(f"method: stage '{stage.name}' plays the role '{role}', which it does not declare")
        episode_id = f"{round_name(stage.round)}/{stage.name}/{self.task.id}/{role}/{sample}"
        chat, talk = self._models[role].chat, _Talk(episode_id, role, [], [])
        actions: tuple[str, ...] = ()
        right_when_cut = False

        reply: Reply = SET_ASIDE
        if self.task.id not in self._order.set_aside:
            reply = await self._services.act(Move(episode_id, self.task))
        while not isinstance(reply, Verdict):
            if isinstance(reply, str):
                messages = [Message(role="user", content=reply)]
                ids = chat.follow_up(messages)
            else:
                if (key := f"{role}{reply}") not in self._asked:
                    self._asked[key] = prompt.ask(self.task, reply)
                messages = self._asked[key]
                trained = role in self._order.policies and self._order.policies[role].trained
                ids = self._opening(role, messages, examples=prompt.role.examples_once_trained or not trained)
            if script is None:
                turn = await self._sample(talk, messages, ids, "" if actions else prefill)
            else:
                turn = _recite(chat, messages, ids, script[len(actions)]) if len(actions) < len(script) else None
            if turn is None:
                reply = _truncated("The context is full." if script is None else "The script ended early.")
                break
            talk.turns.append(turn)
            action = final_answer(turn.text, opened=chat.opens_reasoning and script is None)
            if action is None:
                reply = _truncated("The reasoning was never closed.")
                break
            actions += (action,)
            reply = await self._services.act(Move(episode_id, self.task, actions))
            if turn.finish == "length":
                right_when_cut = isinstance(reply, Verdict) and reply.outcome == Outcome.CORRECT
                reply = _truncated("The reply was cut off at the token limit.")

        return Episode(
            episode_id=episode_id,
            task_id=self.task.id,
            round=stage.round,
            stage=stage.name,
            role=role,
            sample=sample,
            parent_id=parent.episode_id if parent else None,
            reward=reply.reward,
            outcome=reply.outcome,
            feedback=reply.feedback,
            right_when_cut=right_when_cut,
            prompt_tokens=talk.prompt_tokens,
            completion_tokens=talk.completion_tokens,
            turns=talk.turns,
        )

    def select(self, episodes: Iterable[Episode]) -> list[Episode]:
        """The distinct episodes that the job's `select` settings accept, best first."""
        rule = self._services.setup.job.select

        def accepted(episode: Episode) -> bool:
            if episode.outcome not in (Outcome.CORRECT, Outcome.WRONG):
                return False
            if rule.min_reward is not None:
                return episode.reward >= rule.min_reward
            return episode.reward > 0 if rule.top_k else episode.outcome == Outcome.CORRECT

        distinct: dict[str, Episode] = {}
        for episode in sorted(filter(accepted, episodes), key=lambda episode: -episode.reward):
            distinct.setdefault(" ".join(episode.text.split()), episode)
        return list(distinct.values())[: rule.top_k or rule.max_per_task]

    def example(self, episode: Episode) -> Example:
        """An episode as a training example of the role that is being trained."""
        (role,) = self._order.policies
        if self._models[role] is not self._models[episode.role]:
            raise UserError(f"method: the {role} cannot train on the tokens of the {episode.role}'s other model")
        prompt, first = self._services.prompt(episode.role), episode.turns[0]
        opening = first.prompt_ids
        if prompt.role.examples and not prompt.role.examples_in_training:
            opening = self._opening(episode.role, first.messages, examples=False)
        ids, mask = join_turns(episode.turns, opening)
        return Example(
            # Without the prompt, which changes once worked examples are dropped.
            example_id=digest(episode.task_id, first.messages, ids[len(opening) :]),
            episode_id=episode.episode_id,
            task_id=episode.task_id,
            round=self._order.stage.round,
            role=role,
            reward=episode.reward,
            input_ids=ids,
            loss_mask=mask,
            prefix_length=len(opening),
        )

    def _opening(self, role: str, messages: list[Message], examples: bool) -> list[int]:
        messages = self._services.prompt(role).with_examples(messages) if examples else messages
        if (key := f"{role}{messages}") not in self._openings:
            self._openings[key] = self._models[role].chat.opening(messages)
        return self._openings[key]

    async def _sample(self, talk: "_Talk", messages: list[Message], ids: list[int], prefill: str) -> Turn | None:
        sampling, policy, model = self._order.sampling, self._order.policies[talk.role], self._models[talk.role]
        given = model.chat.encode(prefill) if prefill else []
        context = talk.ids + ids + given
        if (room := model.context - len(context)) < 1:
            return None
        request = Request(
            prompt_ids=tuple(context),
            max_tokens=min(sampling.max_tokens, room),
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            top_k=sampling.top_k,
            stop=tuple(sampling.stop),
            stop_ids=model.chat.stop_ids,
            adapter=policy.adapter,
        )
        seed = derive_seed(self._services.setup.job.seed, talk.episode_id, len(talk.turns))
        completion = await self._services.sample((talk.role, request), seed)
        kept, text = model.chat.close(given + completion.token_ids, completion.finish, sampling.stop, len(given))
        talk.ids += ids + kept
        talk.prompt_tokens += len(context)
        talk.completion_tokens += len(completion.token_ids)
        sampled = len(kept) - len(given) - (completion.finish == "stop")
        return Turn(
            policy.name,
            messages,
            ids,
            kept,
            len(given),
            completion.logprobs[:sampled],
            text,
            completion.finish,
        )


def _recite(chat: Chat, messages: list[Message], ids: list[int], text: str) -> Turn:
    tokens = [*chat.recite(text), chat.end_of_turn]
    return Turn("script", messages, ids, tokens, len(tokens), [], text, "end")


@dataclass
class _Talk:
    """An episode in progress."""

    episode_id: str
    role: str
    turns: list[Turn]
    ids: list[int]
    prompt_tokens: int = 0
    completion_tokens: int = 0


def _truncated(reason: str) -> Verdict:
    return Verdict(0.0, Outcome.TRUNCATED, reason)
