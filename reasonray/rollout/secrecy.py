"""Keeps a job's credentials out of what its environment says, and so out of prompts, episodes and reports."""

from dataclasses import replace

from reasonray.config.schema import Job
from reasonray.config.secrets import environment_secrets, hide, secrets_of
from reasonray.core.records import Guidance, Verdict
from reasonray.envs.runtime.worker import Reply
from reasonray.envs.scoring import Scores

MAX_WORD_LENGTH = 15  # a longer run of letters is taken not to be an ordinary word


class Secrecy:
    def __init__(self, job: Job) -> None:
        job_secrets = secrets_of(job)
        self._in_verdicts = job_secrets + environment_secrets()
        # A password such as "postgres" is also a word of the tasks, and hiding it would change them.
        self._in_prompts = [secret for secret in job_secrets if not _could_be_a_word(secret)]

    def clean(self, reply: Reply) -> Reply:
        """An environment's verdict, guidance, observation or opening, with the secrets in it hidden."""
        if isinstance(reply, Verdict):
            return self._clean_verdict(reply)
        if isinstance(reply, Scores):
            return Scores(tuple(map(self._clean_verdict, reply.verdicts)))
        if not self._in_prompts:
            return reply
        if isinstance(reply, Guidance):
            return replace(reply, begin=hide(reply.begin, self._in_prompts), hint=hide(reply.hint, self._in_prompts))
        if isinstance(reply, str):
            return hide(reply, self._in_prompts)
        return [{**message, "content": hide(message["content"], self._in_prompts)} for message in reply]

    def _clean_verdict(self, verdict: Verdict) -> Verdict:
        answer = verdict.answer and hide(verdict.answer, self._in_prompts)
        feedback = hide(verdict.feedback, self._in_verdicts)
        if (feedback, answer) == (verdict.feedback, verdict.answer):
            return verdict
        return replace(verdict, feedback=feedback, answer=answer)


def _could_be_a_word(secret: str) -> bool:
    return secret.isalpha() and len(secret) <= MAX_WORD_LENGTH
