"""An environment that sketches, written as a user would write it."""

from reasonray import Outcome, Verdict
from reasonray.envs.base import Box, Extended, OneAnswer


class Drawn(OneAnswer, Extended):
    def grade(self, task, response):
        return Verdict(1.0, Outcome.CORRECT) if response.endswith(f" {task.answer}") else Verdict(0.0, Outcome.WRONG)

    @staticmethod
    def sketch(reply):
        if reply.startswith("So"):
            raise ValueError("its own bug")
        return [Box(f"<b>{reply}</b>", 0.25, 0.5, 0.75, 1)]
