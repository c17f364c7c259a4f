"""Plays moves on a started environment in this process, and keeps the sessions of unfinished episodes."""

import bdb
import math
from collections.abc import Callable, Sequence
from random import Random
from typing import Any

from reasonray.core.errors import plugin_traceback
from reasonray.core.records import Message, Outcome, Verdict
from reasonray.envs.base import EagerSession, Environment, Observation, Session, extended, innermost
from reasonray.envs.reward import Reward
from reasonray.envs.reward.scale import snapped
from reasonray.envs.runtime.action import UNCLOSED, is_unclosed
from reasonray.envs.runtime.worker import DebuggerQuit, Lost, Move, Reply
from reasonray.envs.scoring import Attempt, Pending, Scores
from reasonray.models.tool_calls import RESULT

MAX_SESSIONS = 4096  # older ones are dropped, and replayed if they turn out to be alive


class SessionHost:
    def __init__(
        self,
        env: Environment,
        *,
        debugging: bool,
        before_step: Callable[[], None] = lambda: None,
        before_program: Callable[[], None] = lambda: None,
        before_group: Callable[[int], None] = lambda size: None,
    ) -> None:
        """With `debugging`, quitting pdb raises `DebuggerQuit` instead of failing the move.

        A move may take several steps. The callbacks let whoever keeps the time give each further one its own limit.
        """
        self._env = env
        self._debugging = debugging
        self._before_step = before_step
        self._before_program = before_program
        self._before_group = before_group
        self._sessions: dict[str, tuple[Session, tuple[str, ...]]] = {}  # by episode, with the actions that it took
        grader = innermost(env)
        self._reward = grader if isinstance(grader, Reward) else None
        self._begun: dict[tuple[str, tuple[str, ...]], Callable[[], list[Verdict]]] = {}  # by episode and actions

    def expect(self, moves: list[Move]) -> None:
        """These moves are about to be played, so rewards and tools may begin on them all, and wait side by side."""
        for move in moves:
            session = self._session_before(move)
            if isinstance(session, EagerSession) and not (move.executed or move.depth):
                session.begin(move.actions[-1])
            if isinstance(self._env, Reward):
                attempts = self._attempts_to_score(self._env, move)
                if attempts and _key(move) not in self._begun:  # after an error, the moves behind it come again
                    self._begun[_key(move)] = self._env.begin(attempts)

    def play(self, move: Move) -> Reply:
        """An exception in the environment becomes a verdict of `error`."""
        try:
            if move.attempts:
                return self._score(move)
            if move.depth:
                return self._guide(move)
            if self._is_ungradable(move):
                return UNCLOSED
            if wait := self._begun.pop(_key(move), None):
                return self._checked(wait()[0])
            return self._advance(move)
        except Exception as error:
            if self._debugging and isinstance(error, bdb.BdbQuit):
                raise DebuggerQuit from None
            return Verdict(0.0, Outcome.ERROR, plugin_traceback(error))

    def _attempts_to_score(self, reward: Reward, move: Move) -> Sequence[Attempt]:
        """Empty if the move calls no reward function, or needs more than that."""
        if move.attempts:
            return move.attempts
        is_plain_reply = len(move.actions) == 1 and not (move.executed or move.depth or move.task.unlabelled)
        if is_plain_reply and not reward.takes_groups and not self._is_ungradable(move):
            return [Attempt(move.task, move.actions)]
        return []

    def _is_ungradable(self, move: Move) -> bool:
        """Unclosed reasoning holds no answer. But where scores can be negative, 0 would be a prize for it."""
        has_penalties = self._reward is not None and self._reward.is_foreign and not move.executed
        return any(map(is_unclosed, move.actions[-1:])) and not has_penalties

    def _score(self, move: Move) -> Scores:
        self._before_group(len(move.attempts))
        wait = self._begun.pop(_key(move), None)
        verdicts = wait() if wait else list(extended(self._env).score_group(move.attempts, move.earlier))
        are_final = all(isinstance(verdict, Verdict) and not isinstance(verdict, Pending) for verdict in verdicts)
        if len(verdicts) != len(move.attempts) or not are_final:
            raise TypeError(
                f"`score_group` returns a Verdict for each of its {len(move.attempts)} attempts, not {verdicts!r:.200}"
            )
        return Scores(tuple(map(self._checked_verdict, verdicts)))

    def _guide(self, move: Move) -> Reply:
        guidance = self._env.guide(move.task, list(move.actions), move.depth, Random(move.episode_id))
        return guidance or Verdict(0.0, Outcome.WRONG, "There is no more guidance.")

    def _session_before(self, move: Move) -> Session | None:
        """The episode's session, if it has taken all of the move's actions but the last."""
        session, taken = self._sessions.get(move.episode_id, (None, ()))
        return session if move.actions and taken == move.actions[:-1] else None

    def _advance(self, move: Move) -> Reply:
        session = self._session_before(move)
        self._sessions.pop(move.episode_id, None)
        taken = move.actions[:-1]
        replaying = False
        if session is None:
            if move.continues and not extended(self._env).replayable:
                return Lost()
            session = self._env.open(move.task)
            if not hasattr(session, "messages"):
                raise TypeError(f"`open` returns an object with `messages` and `step`, not {session!r:.100}")
            taken = ()
            replaying = True
        reply: Reply = session.messages
        for number in range(len(taken), len(move.actions)):
            if replaying:
                self._before_step()  # the opening and each step have the whole limit
            action: str | Verdict = move.actions[number]
            if move.executed and number == 0:
                action = self._run_program(move.actions[0])
            if isinstance(action, Verdict):
                return action
            if move.task.unlabelled:
                reply = self._step_unlabelled(session, action)
            else:
                reply = self._checked(session.step(action))
            if isinstance(reply, Verdict):
                return reply
        self._sessions[move.episode_id] = (session, move.actions)
        if len(self._sessions) > MAX_SESSIONS:
            oldest = next(iter(self._sessions))
            del self._sessions[oldest]
        return reply

    def _run_program(self, action: str) -> str | Verdict:
        """What the action's program prints, or the verdict on a program that fails."""
        self._before_program()  # for the import, too
        from reasonray.envs.runtime.program import printed_answer

        printed = printed_answer(action)
        if isinstance(printed, str):
            self._before_step()
        return printed

    def _step_unlabelled(self, session: Session, action: str) -> Observation | Verdict:
        """The environment may still observe, and read the reply's answer. It cannot tell whether that is right."""
        try:
            reply = self._checked(session.step(action))
        except bdb.BdbQuit:
            raise
        except Exception as error:  # as a grader that needs the answer raises
            return Verdict(0.0, Outcome.UNKNOWN, plugin_traceback(error))
        if isinstance(reply, Pending) and self._reward:
            return Verdict(0.0, Outcome.UNKNOWN)
        if isinstance(reply, Verdict) and reply.outcome in (Outcome.CORRECT, Outcome.WRONG, Outcome.SCORED):
            return Verdict(0.0, Outcome.UNKNOWN, answer=reply.answer)
        return reply

    def _checked(self, reply: Any) -> Observation | Verdict:
        if isinstance(reply, str | Pending):
            return reply
        if isinstance(reply, list) and reply:
            return [_checked_message(message) for message in reply]
        if not isinstance(reply, Verdict):
            raise TypeError(f"a step returns an observation (str, or messages) or a Verdict, not {reply!r}")
        return self._checked_verdict(reply)

    def _checked_verdict(self, reply: Verdict) -> Verdict:
        reward = snapped(reply.reward)
        if not 0 <= reward <= 1 and not self._reward:  # reward functions have their own scale
            raise ValueError(f"a reward lies between 0 and 1, and this is {reply.reward}")
        answer = None if reply.answer is None else str(reply.answer)
        metrics = {str(name): float(value) for name, value in reply.metrics.items() if math.isfinite(value)}
        return Verdict(float(reward), _outcome(reply.outcome), str(reply.feedback), answer, metrics)


def _checked_message(given: Any) -> Message:
    if not (
        isinstance(given, dict) and given.get("role") in (RESULT, "user") and isinstance(given.get("content"), str)
    ):
        raise TypeError(f"a step's message has the role `tool` or `user`, and text as its content, not {given!r:.200}")
    message = Message(role=given["role"], content=given["content"])
    if "name" in given:
        message["name"] = str(given["name"])
    return message


def _key(move: Move) -> tuple[str, tuple[str, ...]]:
    return move.episode_id, move.actions


def _outcome(given: Any) -> Outcome:
    try:
        return Outcome(given)
    except ValueError:
        raise ValueError(f"a verdict's outcome is an `Outcome`, such as Outcome.CORRECT, not {given!r}") from None
