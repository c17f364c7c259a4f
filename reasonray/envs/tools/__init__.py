"""The `tools` environment: calling functions in the model's own format.

Where rows say which calls are right, `labelled` grades one reply: `rows` and `bfcl` read them, and `labels` compares.
Where the job names functions, `live` plays whole episodes: `toolbox` finds the functions, and `running` calls them.
"""

from typing import Annotated

from pydantic import Field, PositiveInt

from reasonray.config.built_ins import Part
from reasonray.envs.base import Extended
from reasonray.envs.tools.labelled import LabelledCalls
from reasonray.envs.tools.live import Bounds, LiveTools


def tools(
    functions: Part = None,
    python: bool = False,
    reward: Part = None,
    max_steps: PositiveInt = 8,
    seconds: Annotated[float, Field(gt=0, le=3600)] = 10.0,
    max_result: Annotated[int, Field(ge=100)] = 4000,
) -> Extended:
    """`functions` are called as the model asks, and `python` adds the sandbox. `reward` grades the last reply.

    An episode has `max_steps` replies with calls, a call has `seconds`, and its result `max_result` characters.
    """
    if functions or python:
        return LiveTools(functions, python, reward, Bounds(max_steps, seconds, max_result))
    if reward:
        raise ValueError("a `reward` is for live tools; name their file as env.functions, or set env.python")
    return LabelledCalls()
