"""One episode's tokens, as they are written."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from reasonray.config.schema import Sampling
from reasonray.core.errors import UserError
from reasonray.core.records import Episode, Form, Message, Turn, Verdict, derive_seed
from reasonray.core.requests import Completion, Request
from reasonray.models.renderer import END_THINK, EndpointRenderer, Renderer, final_answer
from reasonray.rollout.brief import Note
from reasonray.rollout.requests import Services
from reasonray.store.manifests import round_name

Ids = list[int] | None
CHOICE_TOKENS = 16  # room for one of a form's choices


class Conversation:
    def __init__(
        self, services: Services, task_id: str, role: str, sample: int, sampling: Sampling, name: str = ""
    ) -> None:
        stage = services.order.stage
        self.id = f"{round_name(stage.round)}/{stage.name}/{task_id}/{role}/{sample}{name and '.'}{name}"
        self._place = task_id, stage.round, stage.name, role, sample
        self.turns: list[Turn] = []
        self.prompt_tokens = self.completion_tokens = 0
        self._role, self._services = role, services
        self._model, self._sampling = services.setup.models[role], sampling
        self._ids: list[int] = []

    async def reply(
        self, messages: list[Message], ids: list[int], prefill: str = "", most: int | None = None, shown: Ids = None
    ) -> Turn | None:
        """The next turn, or None if there is no room. The model reads `shown` in place of `ids`, for this turn only."""
        renderer, stop, order = self._model.renderer, self._sampling.stop, self._services.order
        if prefill and self._model.endpoint:
            raise UserError(
                f"roles.{self._role}.endpoint: stage '{order.stage.name}' begins this role's reply for it, "
                "and a chat API cannot continue a reply; give the role a `model`"
            )
        if self._place[0] in order.set_aside:  # an aside would crash the engine as the task's episodes did
            return None
        given = renderer.encode(prefill) if prefill else []
        context = self._ids + (shown or ids) + given
        room = min(self._model.context - len(context), self._sampling.max_tokens)
        if (room := room if most is None else min(room, most)) < 1:
            return None
        completion = await self._sample(self._request(context, room))
        kept, text = renderer.close(given + completion.token_ids, completion.finish, stop, len(given))
        logprobs = completion.logprobs[: len(kept) - len(given) - (completion.finish == "stop")]
        policy = self._model.weights.name if self._model.endpoint else order.policies[self._role].name
        return self.add(Turn(policy, messages, ids, kept, len(given), logprobs, text, completion.finish))

    async def note(self, messages: list[Message], ids: list[int], note: Note) -> bool:
        renderer, prefill = self._model.renderer, note.prefill
        if prefill and isinstance(
            renderer, EndpointRenderer
        ):  # a chat API continues no reply, so it is asked for that beginning
            request = f'{messages[-1]["content"]}\n\nBegin your reply with "{prefill}".'
            messages = [*messages[:-1], Message(role=messages[-1]["role"], content=request)]
            ids = renderer.opening([*renderer.messages(ids)[:-1], messages[-1]])
            prefill = ""
        elif prefill:  # a note is too short to close a reasoning that the template has opened
            prefill = renderer.as_reply(prefill)
        if turn := await self.reply(messages, ids, prefill, note.max_tokens):
            self.end_turn()
        return turn is not None

    def end_turn(self) -> None:
        """So that a talk can go on after a reply that was cut off."""
        if self.turns[-1].finish == "length":
            self.turns[-1].completion_ids.append(self._model.renderer.end_of_turn)
            self._ids.append(self._model.renderer.end_of_turn)

    async def fill(self, form: Form) -> Turn:
        """The last turn, after the model has chosen each part that it lacks. It then counts as supplied."""
        renderer, turn = self._model.renderer, self.turns[-1]
        said = final_answer(turn.text, opened=renderer.opens_reasoning)
        if self._model.endpoint or not form(said or ""):
            return turn
        del self.turns[-1], self._ids[-len(turn.prompt_ids + turn.completion_ids) :]
        ids = turn.completion_ids[: None if turn.finish == "length" else -1]
        ids += renderer.encode(f"\n{END_THINK}") if said is None else []
        while blank := form(final_answer(renderer.decode(ids)) or ""):
            heading, options = ids + renderer.encode(f"\n{blank[0]}"), blank[1]
            if len(self._ids + turn.prompt_ids + heading) + CHOICE_TOKENS > self._model.context:
                return self.add(turn)
            ids = heading + renderer.encode(options[await self.choose(turn.prompt_ids + heading, options)])
        whole = [*ids, renderer.end_of_turn]
        return self.add(
            Turn(turn.policy, turn.messages, turn.prompt_ids, whole, len(whole), [], renderer.decode(ids), "end")
        )

    def episode(self, verdict: Verdict, parent: Episode | None, right_when_cut: bool = False, **more: Any) -> Episode:
        return Episode(
            self.id,
            *self._place,
            parent_id=parent.episode_id if parent else None,
            right_when_cut=right_when_cut,
            prompt_tokens=self.prompt_tokens,
            completion_tokens=self.completion_tokens,
            turns=self.turns,
            **vars(verdict) | more,
        )

    def add(self, turn: Turn) -> Turn:
        self.turns.append(turn)
        self._ids += turn.prompt_ids + turn.completion_ids
        return turn

    async def choose(self, ids: list[int], texts: Sequence[str]) -> int:
        """Which text the model begins its reply with, when it may write no other. None may begin another."""
        left, depth = dict(enumerate(map(self._model.renderer.encode, texts))), 0
        while len(left) > 1 and len(self._ids) + len(ids) + depth < self._model.context:
            if len(allowed := {tokens[depth] for tokens in left.values()}) > 1:
                request = self._request(self._ids + ids + left[min(left)][:depth], 1)
                chosen = await self._sample(replace(request, stop=(), allowed_ids=tuple(sorted(allowed))), depth)
                left = {i: tokens for i, tokens in left.items() if tokens[depth] == chosen.token_ids[0]}
            depth += 1
        return min(left)

    def _request(self, context: list[int], max_tokens: int) -> Request:
        if self._role not in (order := self._services.order).policies:
            raise undeclared(order.stage.name, self._role)
        return Request(
            prompt_ids=tuple(context),
            max_tokens=max_tokens,
            temperature=self._sampling.temperature,
            top_p=self._sampling.top_p,
            top_k=self._sampling.top_k,
            stop=tuple(self._sampling.stop),
            stop_ids=self._model.renderer.stop_ids,
            adapter=order.policies[self._role].adapter,
        )

    async def _sample(self, request: Request, *within_turn: int) -> Completion:
        seed = derive_seed(self._services.setup.job.seed, self.id, len(self.turns), *within_turn)
        completion = await self._services.sample((self._role, request), seed)
        read, written = completion.cost(request)
        self.prompt_tokens, self.completion_tokens = self.prompt_tokens + read, self.completion_tokens + written
        return completion


def undeclared(stage: str, role: str) -> UserError:
    return UserError(f"method: stage '{stage}' plays the role '{role}', which it does not declare")


def recite(renderer: Renderer, messages: list[Message], ids: list[int], text: str) -> Turn:
    """A turn whose reply someone else wrote."""
    tokens = [*renderer.recite(text), renderer.end_of_turn]
    return Turn("script", messages, ids, tokens, len(tokens), [], text, "end")
