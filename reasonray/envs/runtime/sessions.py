"""Plays moves on a started environment in this process, and keeps the sessions of unfinished episodes."""

import bdb
from collections.abc import Callable
from random import Random
from typing import Any

from reasonray.core.errors import plugin_traceback
from reasonray.core.records import Outcome, Verdict
from reasonray.envs.base import Environment, Session, extended
from reasonray.envs.reward import snapped
from reasonray.envs.runtime.worker import DebuggerQuit, Move, Reply
from reasonray.envs.scoring import Pending, Scores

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

    def play(self, move: Move) -> Reply:
        """An exception in the environment becomes a verdict of `error`."""
        try:
            if move.attempts:
                return self._score(move)
            return self._guide(move) if move.depth else self._advance(move)
        except Exception as error:
            if self._debugging and isinstance(error, bdb.BdbQuit):
                raise DebuggerQuit from None
            return Verdict(0.0, Outcome.ERROR, plugin_traceback(error))

    def _score(self, move: Move) -> Scores:
        self._before_group(len(move.attempts))
        verdicts = list(extended(self._env).score_group(move.attempts, move.earlier))
        are_final = all(isinstance(verdict, Verdict) and not isinstance(verdict, Pending) for verdict in verdicts)
        if len(verdicts) != len(move.attempts) or not are_final:
            raise TypeError(
                f"`score_group` returns a Verdict for each of its {len(move.attempts)} attempts, not {verdicts!r:.200}"
            )
        return Scores(tuple(map(_checked_verdict, verdicts)))

    def _guide(self, move: Move) -> Reply:
        guidance = self._env.guide(move.task, list(move.actions), move.depth, Random(move.episode_id))
        return guidance or Verdict(0.0, Outcome.WRONG, "There is no more guidance.")

    def _advance(self, move: Move) -> Reply:
        session, taken = self._sessions.pop(move.episode_id, (None, ()))
        replaying = False
        if session is None or not move.actions or taken != move.actions[:-1]:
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
            reply = _step_unlabelled(session, action) if move.task.unlabelled else _checked(session.step(action))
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


def _step_unlabelled(session: Session, action: str) -> str | Verdict:
    """The environment may still observe, and read the reply's answer. It cannot tell whether that is right."""
    try:
        reply = _checked(session.step(action))
    except bdb.BdbQuit:
        raise
    except Exception as error:  # as a grader that needs the answer raises
        return Verdict(0.0, Outcome.UNKNOWN, plugin_traceback(error))
    if isinstance(reply, Verdict) and reply.outcome in (Outcome.CORRECT, Outcome.WRONG):
        return Verdict(0.0, Outcome.UNKNOWN, answer=reply.answer)
    return reply


def _checked(reply: Any) -> str | Verdict:
    if isinstance(reply, str):
        return reply
    if not isinstance(reply, Verdict):
        raise TypeError(f"a step returns an observation (str) or a Verdict, not {reply!r}")
    if isinstance(reply, Pending):
        return reply
    return _checked_verdict(reply)


def _checked_verdict(reply: Verdict) -> Verdict:
    reward = snapped(reply.reward)
    if not 0 <= reward <= 1:
        raise ValueError(f"a reward lies between 0 and 1, and this is {reply.reward}")
    answer = None if reply.answer is None else str(reply.answer)
    return Verdict(float(reward), _outcome(reply.outcome), str(reply.feedback), answer)


def _outcome(given: Any) -> Outcome:
    try:
        return Outcome(given)
    except ValueError:
        raise ValueError(f"a verdict's outcome is an `Outcome`, such as Outcome.CORRECT, not {given!r}") from None
