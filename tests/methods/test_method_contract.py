"""What the run asks of a method, whether or not its class inherits from `Method`."""

import pytest

from reasonray import UserError
from reasonray.config.load import load_job
from reasonray.config.schema import Plugin
from reasonray.core.errors import MethodFailed
from reasonray.driver.prepare import prepare
from reasonray.methods import Method
from reasonray.methods.load import HOOKS, build_method
from tests.support.scripted_runs import ScriptedRun

TEMPLATE = """
from reasonray.envs.math import Math
from reasonray.methods import Method, Procedure
from reasonray.methods.rest import accepted, attempt


def changed(section, **values):
    return section.model_copy(update=values)


class Mine({base}):
    roles = ("generator",)

    async def round(self, r):
        await r.train("generator", accepted, await r.explore("attempt", attempt))

{members}


class Stopping(Math):
    stop = ("Q:",)
"""


@pytest.fixture(params=["", "Method"], ids=["plain", "inherits"])
def method_with(request, tmp_path):
    def write(*lines):
        file = tmp_path / "mine.py"
        file.write_text(TEMPLATE.format(base=request.param, members="\n".join(f"    {line}" for line in lines)))
        return f"{file}:Mine"

    return write


def test_every_member_of_the_base_class_is_checked():
    assert set(HOOKS) == {name for name in vars(Method) if not name.startswith("_")}


@pytest.mark.parametrize(
    ("member", "meant"),
    [
        ("async def eval_progam(self, group): ...", "eval_program"),
        ("async def evalProgram(self, group): ...", "eval_program"),
        ("def confugure(self, job, guides): ...", "configure"),
        ("async def ppo_rounds(self, r): ...", "ppo_round"),
        ("train = ('generator',)", "trains"),
        ("trians = ['generator']", "trains"),
        ("eval_role = ('generator',)", "eval_roles"),
        ("eval_procedure = {'again': Procedure(attempt)}", "eval_procedures"),
        ("def __init__(self): self.min_round = 2", "min_rounds"),
        ("default_patiense = 1", "default_patience"),
        ("need_guidance = True", "needs_guidance"),
        ("run_programs = True", "runs_programs"),
    ],
)
def test_a_near_miss_of_a_hook_is_refused(method_with, member, meant):
    with pytest.raises(UserError, match=f"did you mean `{meant}`"):
        build_method(Plugin(name=method_with(member)))


def test_helpers_may_have_names_like_hooks(method_with):
    helpers = ["def train(self): ...", "max_rounds = 3", "n_rounds = 2", "config = {}", "role = 'x'", "rounds = 4"]
    helpers.append("eval_rules = ()")
    method = build_method(Plugin(name=method_with(*helpers, "_min_round = 1")))
    assert (method.trains, method.min_rounds) == (("generator",), 0)


@pytest.mark.parametrize(
    ("member", "message"),
    [
        ("roles = 'generator'", "`roles` .* should be a tuple of names"),
        ("eval_procedures = {'again': attempt}", "`Procedure`s"),
        ("trains = ('critic',)", "`trains` has 'critic'"),
        ("def configure(self, job, guides): ...", "must return the job"),
        ("def configure(self, job): ...", "`configure.job, guides.` raised TypeError"),
        ("def configure(self, job, guides): return changed(job, runds=1)", "unknown key 'runds'"),
        ("def configure(self, job, guides): return changed(job, sampling={'top_k': 'two'})", "sampling.top_k"),
    ],
)
def test_a_hook_of_the_wrong_kind_is_refused(job, method_with, member, message):
    with pytest.raises(UserError, match=message):
        prepare(load_job(job | {"method": method_with(member)}))


def test_configure_gives_defaults_and_leaves_what_the_job_sets(job, method_with):
    method = method_with(
        "def configure(self, job, guides):",
        "    sampling = {'samples': 9, 'temperature': 0.1, 'stop': ['END']}",
        "    return changed(job, sampling=sampling, patience=5, output='elsewhere')",
    )
    configured = prepare(load_job(job | {"method": method, "env": method.replace(":Mine", ":Stopping")})).job
    assert configured.sampling.stop == ["END"]  # before the environment's own
    assert (configured.sampling.samples, configured.output) == (job["sampling"]["samples"], job["output"])
    assert (configured.sampling.temperature, configured.patience) == (0.1, 5)


def test_the_hooks_are_used_also_when_configure_sets_them(job, method_with):
    method = method_with(
        "def configure(self, job, guides):",
        "    self.roles = self.eval_roles = ('generator', 'helper')",
        "    return job",
        "async def eval_program(self, group):",
        "    return [await group.play('helper')]",
    )
    run = ScriptedRun(job | {"method": method}, "rounds=1").go()
    assert {episode["role"] for episode in run.rows("episodes", stage="eval")} == {"helper"}


def test_a_methods_mistakes_name_its_line_or_its_stage(job, method_with):
    method = method_with("async def eval_program(self, group):", "    return {}['missing']")
    with pytest.raises(MethodFailed, match=r"KeyError: 'missing' \(.*mine.py, line 18\)"):
        ScriptedRun(job | {"method": method}).go()
    method = method_with("async def round(self, r):", "    await r.explore('one', lambda group: group.play())")
    with pytest.raises(UserError, match="stage 'one' must return a list of Episodes"):
        ScriptedRun(job | {"method": method}).go()


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (
            ["async def round(self, r):", "    r.train('generator', accepted, await r.explore('a', attempt))"],
            "await r.train",
        ),
        (["def round(self, r):", "    r.explore('a', attempt)"], "await r.explore"),
        (
            ["async def round(self, r):", "    await r.explore('b', attempt, over=await r.explore('a', attempt))"],
            "a list",
        ),
        (
            ["async def round(self, r):", "    await r.train('generator', accepted, [await r.explore('a', attempt)])"],
            "takes",
        ),
    ],
)
def test_a_slip_in_a_round_is_named(job, method_with, lines, message):
    with pytest.raises(UserError, match=message):
        ScriptedRun(job | {"method": method_with(*lines)}, "tasks.train.limit=1", "tasks.eval.limit=1").go()
