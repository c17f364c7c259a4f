"""An environment that sketches, written as a user would write it."""

from reasonray.envs.base import Box, Extended
from tests.support.plugins import LastNumber


class Drawn(LastNumber, Extended):
    @staticmethod
    def sketch(reply):
        if reply.startswith("So"):
            raise ValueError("its own bug")
        return [Box(f"<b>{reply}</b>", 0.25, 0.5, 0.75, 1)]
