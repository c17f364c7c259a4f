"""One episode's tokens, as they are written."""

from collections.abc import Sequence
from dataclasses import replace

from reasonray.chat import Chat
from reasonray.engines.base import Completion, Request
from reasonray.records import Message, Turn, derive_seed
from reasonray.rollout.brief import Note
from reasonray.rollout.order import Services

Ids = list[int] | None


class Talk:
    def __init__(self, episode_id: str, role: str, services: Services) -> None:
        self.turns: list[Turn] = []
        self.prompt_tokens = self.completion_tokens = 0
        self._id, self._role, self._services = episode_id, role, services
        self._model, self._sampling = services.setup.models[role], services.order.sampling
        self._ids: list[int] = []

    async def reply(
        self, messages: list[Message], ids: list[int], prefill: str = "", most: int | None = None, shown: Ids = None
    ) -> Turn | None:
        """The next turn, or None if there is no room. The model reads `shown` in place of `ids`, for this turn only."""
        chat, stop = self._model.chat, self._sampling.stop
        given = chat.encode(prefill) if prefill else []
        context = self._ids + (shown or ids) + given
        room = min(self._model.context - len(context), self._sampling.max_tokens)
        if (room := room if most is None else min(room, most)) < 1:
            return None
        completion = await self._sample(self._request(context, room))
        kept, text = chat.close(given + completion.token_ids, completion.finish, stop, len(given))
        logprobs = completion.logprobs[: len(kept) - len(given) - (completion.finish == "stop")]
        policy = self._services.order.policies[self._role].name
        return self.add(Turn(policy, messages, ids, kept, len(given), logprobs, text, completion.finish))

    async def note(self, messages: list[Message], ids: list[int], note: Note) -> bool:
        if (turn := await self.reply(messages, ids, note.prefill, note.max_tokens)) and turn.finish == "length":
            turn.completion_ids.append(self._model.chat.end_of_turn)
            self._ids.append(self._model.chat.end_of_turn)
        return turn is not None

    def add(self, turn: Turn) -> Turn:
        self.turns.append(turn)
        self._ids += turn.prompt_ids + turn.completion_ids
        return turn

    async def choose(self, ids: list[int], texts: Sequence[str]) -> int:
        """Which text the model begins its reply with, when it may write no other. None may begin another."""
        left, depth = dict(enumerate(map(self._model.chat.encode, texts))), 0
        while len(left) > 1 and len(self._ids) + len(ids) + depth < self._model.context:
            if len(allowed := {tokens[depth] for tokens in left.values()}) > 1:
                request = self._request(self._ids + ids + left[min(left)][:depth], 1)
                chosen = await self._sample(replace(request, stop=(), allowed_ids=tuple(sorted(allowed))), depth)
                left = {i: tokens for i, tokens in left.items() if tokens[depth] == chosen.token_ids[0]}
            depth += 1
        return min(left)

    def _request(self, context: list[int], max_tokens: int) -> Request:
        return Request(
            prompt_ids=tuple(context),
            max_tokens=max_tokens,
            temperature=self._sampling.temperature,
            top_p=self._sampling.top_p,
            top_k=self._sampling.top_k,
            stop=tuple(self._sampling.stop),
            stop_ids=self._model.chat.stop_ids,
            adapter=self._services.order.policies[self._role].adapter,
        )

    async def _sample(self, request: Request, *within_turn: int) -> Completion:
        seed = derive_seed(self._services.setup.job.seed, self._id, len(self.turns), *within_turn)
        completion = await self._services.sample((self._role, request), seed)
        self.prompt_tokens += len(request.prompt_ids)
        self.completion_tokens += len(completion.token_ids)
        return completion


def recite(chat: Chat, messages: list[Message], ids: list[int], text: str) -> Turn:
    """A turn whose reply someone else wrote."""
    tokens = [*chat.recite(text), chat.end_of_turn]
    return Turn("script", messages, ids, tokens, len(tokens), [], text, "end")
