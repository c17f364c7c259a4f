"""One role's side of one episode, token by token: sampling its replies, and keeping what was read and written."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from reasonray.config.schema import Sampling
from reasonray.core.errors import UserError
from reasonray.core.records import Episode, Finish, Form, Message, Task, Turn, Verdict, derive_seed
from reasonray.core.requests import Completion, Request
from reasonray.models.reasoning import final_answer, split_reply, standardize
from reasonray.models.renderer import Renderer
from reasonray.models.template import assistant
from reasonray.models.tool_calls import as_tool_call, split_calls
from reasonray.rollout.prompts import TaskPrompts, TurnPrompt, context_after
from reasonray.rollout.requests import Services
from reasonray.store.manifests import round_name

if TYPE_CHECKING:
    from reasonray.rollout.scoring import GroupScorer

CHOICE_TOKENS = 16  # room for one of a form's choices
SCRIPT = "script"  # the policy of a turn that no model wrote


class Conversation:
    def __init__(
        self,
        services: Services,
        prompts: TaskPrompts,
        scorer: "GroupScorer",
        task: Task,
        role: str,
        sample: int,
        sampling: Sampling,
        name: str,
    ) -> None:
        """`sample` and `name` set it apart from the role's other conversations about the task."""
        stage = services.request.stage
        if role not in services.setup.models:
            raise _undeclared(stage.name, role)
        suffix = f".{name}" if name else ""
        self.id = f"{round_name(stage.round)}/{stage.name}/{task.id}/{role}/{sample}{suffix}"
        self.services = services
        self.scorer = scorer
        self.task = task
        self.role = role
        self.sampling = sampling
        self.model = services.setup.models[role]
        self.renderer = self.model.renderer
        self.turns: list[Turn] = []
        self._prompts = prompts
        self._sample_number = sample
        self._stop = (*sampling.stop, *self.renderer.stop_strings)
        self._prompt_tokens = 0
        self._completion_tokens = 0

    def word(self, opening: list[Message]) -> list[Message]:
        """An opening, with the role's system prompt and through its template."""
        return self._prompts.word(self.role, opening)

    def prompt(self, messages: list[Message], examples: Sequence[Message] = ()) -> TurnPrompt:
        """The next turn's prompt. Only the first turn shows worked `examples`."""
        if self.turns:
            return self._prompts.follow_up(self.role, self.turns, messages)
        return self._prompts.opening(self.role, messages, examples)

    async def reply(
        self, prompt: TurnPrompt, prefill: str = "", max_tokens: int | None = None, hinted: TurnPrompt | None = None
    ) -> Turn | None:
        """Sample the next turn, or return None if there is no room for it.

        `prefill` is in the model's own markers. The model reads `hinted` in place of `prompt`, for this turn only.
        """
        chunk = self.services.request
        if prefill and self.model.endpoint:
            raise UserError(
                f"roles.{self.role}.endpoint: stage '{chunk.stage.name}' begins this role's reply for it, "
                "and a chat API cannot continue a reply; give the role a `model`"
            )
        if self.task.id in chunk.set_aside:  # an aside would crash the engine as the task's episodes did
            return None
        given = self.renderer.encode_reply(prefill) if prefill else []
        context = self.context(hinted or prompt) + given
        room = min(self.model.context - len(context), self.sampling.max_tokens)
        if max_tokens is not None:
            room = min(room, max_tokens)
        if room < 1:
            return None

        completion = await self._sample(self._request(context, room))
        ids, text = self.renderer.close(given + completion.token_ids, completion.finish, self._stop, len(given))
        sampled = len(ids) - len(given)
        if completion.finish == "stop":  # the end of turn that took the stop string's place was not sampled
            sampled -= 1
        policy = self.model.weights.name if self.model.endpoint else chunk.policies[self.role].name
        text = self.renderer.standardize(text, prompt.tools)
        logprobs = completion.logprobs[:sampled]
        return self.add(_turn(policy, prompt, ids, text, completion.finish, len(given), logprobs, hinted is not None))

    async def continue_reply(self, prompt: TurnPrompt, beginning: str, hinted: TurnPrompt | None = None) -> Turn | None:
        """As `reply`. With its supplied beginning, it is one that the model could have written within the limit."""
        prefill = self.renderer.as_beginning(beginning, prompt.tools) if beginning else ""
        max_tokens = self.sampling.max_tokens - len(self.renderer.encode_reply(prefill))
        return await self.reply(prompt, prefill, max_tokens, hinted)

    def context(self, prompt: TurnPrompt) -> list[int]:
        """The tokens that the model reads before its reply to the next prompt."""
        return prompt.after(context_after(self.turns))

    def recite(self, prompt: TurnPrompt, text: str) -> Turn:
        """Add a turn whose reply someone else wrote. No model is asked."""
        return self.add(recited_turn(self.renderer, prompt, text))

    def add(self, turn: Turn) -> Turn:
        self.turns.append(turn)
        return turn

    def end_turn(self) -> None:
        """Close a reply that was cut off, so that the conversation can go on after it."""
        if self.turns[-1].finish == "length":
            self.turns[-1].completion_ids.append(self.renderer.end_of_turn)

    async def choose(self, context: list[int], texts: Sequence[str]) -> int:
        """Which of the texts the model writes after `context`, when it may write no other. None may begin another.

        The model is asked for one token wherever the texts that are still possible part.
        """
        possible = {index: self.renderer.encode_reply(text) for index, text in enumerate(texts)}
        depth = 0
        while len(possible) > 1 and len(context) + depth < self.model.context:
            allowed = {tokens[depth] for tokens in possible.values()}
            if len(allowed) > 1:
                shared = possible[min(possible)][:depth]
                request = self._request(context + shared, 1)
                completion = await self._sample(replace(request, stop=(), allowed_ids=tuple(sorted(allowed))), depth)
                chosen = completion.token_ids[0]
                possible = {index: tokens for index, tokens in possible.items() if tokens[depth] == chosen}
            depth += 1
        return min(possible)

    async def fill(self, form: Form) -> Turn:
        """Have the model choose each part of a form that its last reply lacks. The reply then counts as supplied."""
        renderer = self.renderer
        turn = self.turns[-1]
        answer = final_answer(turn.text)
        if self.model.endpoint or not form(answer or ""):
            return turn
        self.turns.pop()
        prompt = TurnPrompt.of(turn)
        context = self.context(prompt)

        ids = list(turn.completion_ids) if turn.finish == "length" else turn.completion_ids[:-1]
        if answer is None:
            ids += renderer.encode(renderer.format.markers.closing.rstrip())
        while blank := form(final_answer(renderer.reply_text(ids)) or ""):
            heading, options = blank
            ids += renderer.encode(f"\n{heading}")
            if len(context) + len(ids) + CHOICE_TOKENS > self.model.context:
                return self.add(turn)
            ids += renderer.encode_reply(options[await self.choose(context + ids, options)])

        whole = [*ids, renderer.end_of_turn]
        return self.add(_turn(turn.policy, prompt, whole, renderer.reply_text(whole), "end", given=len(whole)))

    def episode(self, verdict: Verdict, parent: Episode | None, **fields: Any) -> Episode:
        """The record of the turns so far. `fields` are more of `Episode`'s, and take the place of the verdict's."""
        stage = self.services.request.stage
        of_verdict: dict[str, Any] = {
            "reward": verdict.reward,
            "outcome": verdict.outcome,
            "feedback": verdict.feedback,
            "answer": verdict.answer,
            "metrics": verdict.metrics,
            "right_when_cut": False,
            "parent_id": parent.episode_id if parent else None,
        }
        return Episode(
            episode_id=self.id,
            task_id=self.task.id,
            round=stage.round,
            stage=stage.name,
            role=self.role,
            sample=self._sample_number,
            prompt_tokens=self._prompt_tokens,
            completion_tokens=self._completion_tokens,
            turns=self.turns,
            source=self.task.source,
            env=self.task.env,
            **(of_verdict | fields),
        )

    def _request(self, context: list[int], max_tokens: int) -> Request:
        chunk = self.services.request
        if self.role not in chunk.policies:
            raise _undeclared(chunk.stage.name, self.role)
        return Request(
            prompt_ids=tuple(context),
            max_tokens=max_tokens,
            temperature=self.sampling.temperature,
            top_p=self.sampling.top_p,
            top_k=self.sampling.top_k,
            stop=self._stop,
            stop_ids=self.renderer.stop_ids,
            adapter=chunk.policies[self.role].adapter,
        )

    async def _sample(self, request: Request, *within_turn: int) -> Completion:
        """`within_turn` tells apart the seeds of several requests for one turn."""
        seed = derive_seed(self.services.setup.job.seed, self.id, len(self.turns), *within_turn)
        completion = await self.services.sample((self.role, request), seed)
        read, written = completion.cost(request)
        self._prompt_tokens += read
        self._completion_tokens += written
        return completion


def recited_turn(renderer: Renderer, prompt: TurnPrompt, text: str) -> Turn:
    """A turn whose reply someone else wrote."""
    ids = renderer.recite(text, prompt.tools)
    return _turn(SCRIPT, prompt, ids, standardize(text), "end", given=len(ids))


def _turn(
    policy: str,
    prompt: TurnPrompt,
    ids: list[int],
    text: str,
    finish: Finish,
    given: int,
    logprobs: Sequence[float] = (),
    hinted: bool = False,
) -> Turn:
    said, calls = split_calls(text) if prompt.tools else (text, [])
    reasoning, answer = split_reply(said)
    reply = assistant((answer or "").strip(), reasoning)
    if calls:
        reply["tool_calls"] = [as_tool_call(call, number) for number, call in enumerate(calls, 1)]
    return Turn(
        policy=policy,
        messages=prompt.messages,
        prompt_ids=prompt.ids,
        completion_ids=ids,
        given=given,
        logprobs=list(logprobs),
        text=text,
        finish=finish,
        reply=reply,
        worked_examples=prompt.worked_examples,
        hinted=hinted,
        rewound=prompt.rewound,
    )


def _undeclared(stage: str, role: str) -> UserError:
    return UserError(f"method: stage '{stage}' plays the role '{role}', which it does not declare")
