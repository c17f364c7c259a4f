"""The built-in environments and methods by name, and what their options are. No user's file is run here."""

import inspect
import pkgutil
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from reasonray.config.schema import Files, Plugin

Kind = Literal["env", "method"]
# The annotation of a built-in environment's option that names another plug-in. Its file is treated as that of `env`
# is: found beside the job, sent to workers, and checked by a resumed run.
Part = Annotated[Plugin | None, "a plug-in"]

BUILT_IN: dict[Kind, dict[str, str]] = {
    "env": {
        "math": "reasonray.envs.math:Math",
        "choice": "reasonray.envs.choice:Choice",
        "code": "reasonray.envs.code:Code",
        "json": "reasonray.envs.json:Json",
        "tools": "reasonray.envs.tools:tools",
        "countdown": "reasonray.envs.countdown:Countdown",
        "reasoning-gym": "reasonray.envs.gym:Gym",
        "hotpot": "reasonray.envs.hotpot:Hotpot",
        "alfworld": "reasonray.envs.alfworld:Alfworld",
        "visual": "reasonray.envs.visual:Visual",
        "layout": "reasonray.envs.layout:Layout",
        "judge": "reasonray.envs.judge:Judge",
        "vote": "reasonray.envs.vote:Vote",
        "diagnosis": "reasonray.envs.diagnosis:Diagnosing",
    },
    "method": {
        "rest": "reasonray.methods.rest:Rest",
        "rerest": "reasonray.methods.rerest:ReRest",
        "guided": "reasonray.methods.guided:Guided",
        "smart": "reasonray.methods.smart:Smart",
        "lm2": "reasonray.methods.lm2:Lm2",
        "ladder": "reasonray.methods.ladder:Ladder",
        "grpo": "reasonray.methods.grpo:Grpo",
        "distill": "reasonray.methods.distill:Distill",
        "diagnose": "reasonray.methods.diagnose:Diagnose",
    },
}


def built_in(kind: Kind, name: str) -> Any:
    """The class of a built-in name, and None for any other. It is safe before a job is trusted."""
    return pkgutil.resolve_name(BUILT_IN[kind][name]) if name in BUILT_IN[kind] else None


def file_options(kind: Kind, name: str) -> list[str]:
    """The options that a built-in annotates as `Files`. A path in any other option is passed as typed."""
    return annotated_options(kind, name, Files)


def parts_of(env: Mapping[str, Any]) -> list[str]:
    """The options of a dumped environment that name other plug-ins."""
    if env.keys() <= {"name"}:  # without options, the environment need not be imported to be asked
        return []
    return [option for option in annotated_options("env", str(env.get("name")), Part) if env.get(option)]


def annotated_options(kind: Kind, name: str, annotation: Any) -> list[str]:
    """The options of a built-in that have this annotation. Any other plug-in has none, and is not loaded."""
    plugin_class = built_in(kind, name)
    if plugin_class is None:
        return []
    parameters = inspect.signature(plugin_class, eval_str=True).parameters
    return [option for option, parameter in parameters.items() if parameter.annotation == annotation]
