"""The verdict on a visual program: it must run, take its answer from the image, and be right."""

import time

from reasonray.core.records import Outcome, Task, Verdict
from reasonray.envs.visual.imagined import reads_image
from reasonray.envs.visual.running import Picture, Run, normalize, run_program
from reasonray.sandbox.checker import shorten
from reasonray.sandbox.client import Sandbox

GUESS = "The function's answer does not follow from the image. Return what its calls on the image find."


def grade_program(sandbox: Sandbox, program: str, picture: Picture, task: Task, seconds: float) -> Verdict:
    """The program has `seconds` for the task's picture, and as long again for all the made-up ones together."""
    too_slow = Verdict(0.0, Outcome.TIMEOUT, f"The program took more than {seconds:g} s.")
    run = run_program(sandbox, program, picture, seconds)
    if run.result.limit == "time":
        return too_slow
    if run.result.limit:
        return Verdict(0.0, Outcome.WRONG, f"The program broke the {run.result.limit} limit.")
    if run.result.exit_code:
        return Verdict(0.0, Outcome.WRONG, f"The program failed. {shorten(run.result.stderr)}")

    deadline = time.monotonic() + seconds

    def run_on(imagined: Picture) -> Run:
        seconds_left = deadline - time.monotonic()
        if seconds_left <= 0:
            raise TimeoutError
        return run_program(sandbox, program, imagined, seconds_left)

    # This comes before the gold answer is looked at, or the feedback would tell a lucky guess from another.
    try:
        if not run.answer or not reads_image(run, task.question, program, picture.frame, run_on):
            return Verdict(0.0, Outcome.WRONG, GUESS)
    except TimeoutError:
        return too_slow

    if task.answer and run.answer == normalize(task.answer):
        return Verdict(1.0, Outcome.CORRECT, "The answer is correct.", run.answer)
    return Verdict(0.0, Outcome.WRONG, f"The function returned {run.answer!r}, which is wrong.", run.answer)
