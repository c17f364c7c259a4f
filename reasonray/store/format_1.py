"""What a run folder of format 1 left unsaid, or said by a stage's name alone, and later folders record."""

import re
from typing import Any

from reasonray.config.schema import Job
from reasonray.core.records import VALIDATION_KEY, eval_key

_SCORING = re.compile(r"(?P<set>validation|eval(?:-[^.]+)?)(?P<suffix>\..+)?")  # eval, eval-sums, eval.best
_PPO_STEP = re.compile(r"(?P<series>(?:select-|train-)?ppo)-\d{4,}")  # ppo-0001, train-ppo-0001
_FOR_ROLE = re.compile(r"(?:select|train)-(?P<role>.+)")  # select-generator


def with_its_rules(job: Job) -> Job:
    """Such a run showed earlier turns as they were sampled and trained on correct answers only, and goes on so."""
    select = job.select.model_copy(update={"partial_credit": False})
    return job.model_copy(update={"chat_history": "sampled", "select": select})


def purpose_of(name: str) -> dict[str, Any]:
    """The fields of `Stage` that the name stands for."""
    if scoring := _SCORING.fullmatch(name):
        key = VALIDATION_KEY if scoring["set"] == "validation" else eval_key(scoring["set"].removeprefix("eval-"))
        return {"scores": key, "before_warm_start": scoring["suffix"] == ".base"}
    if step := _PPO_STEP.fullmatch(name):
        return {"series": step["series"]}
    if for_role := _FOR_ROLE.fullmatch(name):
        return {"role": for_role["role"]}
    return {}
