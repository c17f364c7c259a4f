"""The episode loop: the environment speaks, a role replies, and so on until the verdict."""

from collections.abc import Sequence

from reasonray.core.records import Episode, Message, Outcome, Turn, Verdict
from reasonray.envs.runtime.action import UNCLOSED, action_of, as_truncated, is_unclosed, unclosed_action
from reasonray.envs.runtime.worker import Lost, Move, Reply
from reasonray.envs.scoring import Attempt, Pending
from reasonray.models.reasoning import THINK, final_answer
from reasonray.rollout.brief import Brief, Note, Way
from reasonray.rollout.conversation import Conversation
from reasonray.rollout.prompts import TurnPrompt, going_on

MAX_STARTS = 20  # of an episode that keeps losing its session to other episodes' crashes
SET_ASIDE = Verdict(0.0, Outcome.ERROR, "Set aside: this task crashed its worker every time.")
CUT_OFF = Verdict(0.0, Outcome.TRUNCATED, "The reply was cut off at the token limit.")


class Player:
    """Plays one episode for one role.

    The loop in `play` is the same for every method. A method that writes turns in its own way overrides `write`,
    and one that labels its episodes sets `label`.
    """

    no_reply = "The context is full."  # the feedback when `write` gives no turn

    def __init__(self, conversation: Conversation, brief: Brief | None = None, prefill: str = "") -> None:
        self.conversation = conversation
        self.brief = brief or Brief()
        self.prefill = prefill  # the first reply continues this
        self.way: Way | None = None  # that the first reply has taken
        self.label: str | None = None  # of an episode that takes no way
        self._notes = 0

    async def play(self, parent: Episode | None = None) -> Episode:
        """Play to the verdict. `parent` is the episode that this one builds on."""
        conversation = self.conversation
        actions: list[str] = []
        with conversation.scorer.playing():
            verdict, cut_off = await self._play_from_start(actions)
        if isinstance(verdict, Pending):
            ids = [token for turn in conversation.turns[self._notes :] for token in turn.completion_ids]
            attempt = Attempt(conversation.task, tuple(actions), verdict.answer, cut_off=cut_off, completion_ids=ids)
            verdict = await conversation.scorer.score(conversation.id, verdict, attempt)

        right_when_cut = False
        if cut_off:
            unclosed = is_unclosed(actions[-1])
            right_when_cut = verdict.outcome == Outcome.CORRECT and not unclosed
            verdict = as_truncated(verdict, UNCLOSED if unclosed else CUT_OFF)
        label = self.way.label if self.way else self.label
        return conversation.episode(verdict, parent, right_when_cut=right_when_cut, label=label, notes=self._notes)

    async def _play_from_start(self, actions: list[str]) -> tuple[Verdict, bool]:
        """As `_play_turns`. Where a lost session cannot be replayed, the model begins again in a new one."""
        crashes = 0
        for _ in range(MAX_STARTS):
            actions.clear()
            self.conversation.turns.clear()
            verdict, cut_off = await self._play_turns(actions)
            if not isinstance(verdict, Lost):
                return verdict, cut_off
            crashes += verdict.is_cause
            if crashes > self.conversation.services.setup.job.limits.retries:
                break
        return verdict, False

    async def _play_turns(self, actions: list[str]) -> tuple[Verdict, bool]:
        """Adds to `actions`. Returns how the environment ends them, and whether the last was unfinished."""
        reply = await self._act(actions)
        while not isinstance(reply, Verdict):
            turn = await self.write(await self._prompt(reply, is_opening=not actions), len(actions))
            if turn is None:
                return _truncated(self.no_reply), False
            text = turn.text
            if self.way and not actions:
                text = text.removeprefix(self.way.prefill)
            answer = final_answer(text)
            actions.append(unclosed_action(text) if answer is None else action_of(text, answer))
            reply = await self._act(actions)
            if turn.finish == "length" or answer is None:
                return (reply if isinstance(reply, Verdict) else CUT_OFF), True
        return reply, False

    async def write(self, prompt: TurnPrompt, number: int) -> Turn | None:
        """Add the reply to a prompt to the conversation, or return None if there is none. Turns count from 0."""
        if number > 0:
            return await self.conversation.reply(prompt)
        conversation = self.conversation
        prefill = self.prefill
        if ways := self.brief.ways:
            beginnings = [conversation.renderer.as_prefill(way.prefill) for way in ways]
            self.way = ways[await conversation.choose(conversation.context(prompt), beginnings)]
            prefill = self.way.prefill + prefill
        return await conversation.reply(prompt, conversation.renderer.as_prefill(prefill))

    async def _act(self, actions: list[str]) -> Reply:
        """What the environment says after these actions. After none, that is the opening."""
        conversation = self.conversation
        if conversation.task.id in conversation.services.request.set_aside:
            return SET_ASIDE
        executed = bool(self.way and self.way.executed)
        move = Move(conversation.id, conversation.task, tuple(actions), executed, continues=bool(actions))
        return await conversation.services.act(move)

    async def _prompt(self, reply: Reply, is_opening: bool) -> TurnPrompt:
        """An observation or the opening, as the role is to read it."""
        conversation = self.conversation
        if isinstance(reply, str):
            return conversation.prompt([Message(role="user", content=reply)])
        assert isinstance(reply, list)
        if not is_opening:
            return conversation.prompt(reply)
        messages = self.brief.opening or conversation.word(reply)
        note = self.brief.note
        if note and await self._write_note(messages, note):
            self._notes = 1
            return conversation.prompt([Message(role="user", content=note.then)])
        return conversation.prompt(messages, self.brief.examples)

    async def _write_note(self, messages: list[Message], note: Note) -> bool:
        """Returns whether there was room for it."""
        conversation = self.conversation
        prefill = ""
        if note.prefill and conversation.model.endpoint:  # a chat API continues no reply, so it is asked to begin so
            messages = going_on(messages, f'Begin your reply with "{note.prefill}".')
        elif note.prefill:  # a note is too short to close a reasoning that the template has opened
            prefill = conversation.renderer.as_reply(note.prefill)
        turn = await conversation.reply(conversation.prompt(messages, self.brief.examples), prefill, note.max_tokens)
        if turn:
            conversation.end_turn()
        return turn is not None


class ScriptedPlayer(Player):
    """Gives replies that someone else wrote, so that the environment grades them and they can be trained on."""

    no_reply = "The script ended early."

    def __init__(self, conversation: Conversation, script: Sequence[str], brief: Brief | None = None) -> None:
        super().__init__(conversation, brief)
        self._script = script

    async def write(self, prompt: TurnPrompt, number: int) -> Turn | None:
        if number >= len(self._script):
            return None
        if number == 0:
            self.way = way_taken(self._script[0], self.brief.ways)
        return self.conversation.recite(prompt, self._script[number])


def way_taken(text: str, ways: Sequence[Way]) -> Way | None:
    """The first of the ways whose beginning a reply has, which may be within its reasoning."""
    beginnings = (text, text.removeprefix(THINK).lstrip())
    return next((way for way in ways for begun in beginnings if begun.startswith(way.prefill)), None)


def _truncated(reason: str) -> Verdict:
    return Verdict(0.0, Outcome.TRUNCATED, reason)
