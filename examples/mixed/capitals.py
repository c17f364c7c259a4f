"""The question is a word, and the reply must be that word in capitals."""

from reasonray import Outcome, Verdict
from reasonray.envs import OneAnswer


class Capitals(OneAnswer):
    system = "Reply with one word."

    def grade(self, task, response):
        if response.strip(" \n.\"'") == task.question.upper():
            return Verdict(1.0, Outcome.CORRECT)
        return Verdict(0.0, Outcome.WRONG, "That is not the word alone, in capitals.")
