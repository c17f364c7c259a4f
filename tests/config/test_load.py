import subprocess
import sys
from pathlib import Path

import pytest

from reasonray import UserError
from reasonray.config.keys import field_at
from reasonray.config.load import dump_job, load_job
from reasonray.config.mistakes import _KEYS_BY_OTHER_NAMES
from reasonray.config.reference import reference
from reasonray.driver.resources import plan_resources
from reasonray.envs.runtime.load import build_env

ROOT = Path(__file__).parents[2]
JOB = "model: org/model\ntasks: {train: train.jsonl, eval: data/test.csv}\n"


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "jobs" / "first.yaml").parent.mkdir()
    path.write_text(JOB)
    return path


def test_paths_start_at_the_job_file_and_in_overrides_at_the_current_folder(file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    job = load_job("jobs/first.yaml", ["tasks.validation=v.csv", "env=mine.py:Env", "tasks.train.limit=5"])
    assert (job.model, job.output) == ("org/model", f"{tmp_path}/jobs/runs/first")
    assert (job.tasks.train.path, job.tasks.train.limit) == (f"{tmp_path}/jobs/train.jsonl", 5)
    assert job.tasks.eval["eval"].path == f"{tmp_path}/jobs/data/test.csv"
    assert (job.tasks.validation.path, job.env.name) == (f"{tmp_path}/v.csv", f"{tmp_path}/mine.py:Env")


def test_the_resolved_job_loads_as_itself(file):
    job = load_job(file, ["warm_start={}", "env.depth=3", "roles.generator.system=é"])
    file.write_text(dump_job(job))
    assert load_job(file) == job
    assert load_job(file, ["tasks.eval.limit=2"]).tasks.eval["eval"].limit == 2


@pytest.mark.parametrize("text", ["Be brief: #1 rule", "{{ question }}?", "no", "007", "1.50", "[INST] hi", ""])
def test_text_in_an_override_stays_as_typed(file, text):
    assert load_job(file, [f"roles.generator.system={text}"]).roles["generator"].system == text


def test_other_overrides_are_yaml(file):
    job = load_job(file, ["train.learning_rate=1e-4", "sampling.stop=[a, b]", "chat_template_args.think=false"])
    assert (job.train.learning_rate, job.sampling.stop, job.chat_template_args) == (1e-4, ["a", "b"], {"think": False})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_job_file_saved_on_windows(file, encoding):
    clean = load_job(file)
    file.write_text(JOB, encoding=encoding, newline="\r\n")
    assert load_job(file) == clean


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("round: 3", "unknown key 'round'; did you mean 'rounds'?"),
        ("sampling: {sample: 3}", "unknown key 'sampling.sample'; did you mean 'samples'?"),
        ("temperature: 1", "did you mean 'sampling.temperature' or 'evaluation.temperature'?"),
        ("roles: {generator: {sytem: a}}", "unknown key 'roles.generator.sytem'; did you mean 'system'?"),
        ("warm_start: {tasks: {path: a.csv, limits: 5}}", "did you mean 'limit'?"),
        ("train: {lr: 0.1}", "did you mean 'train.learning_rate'?"),
        ("rounds: many", "rounds: should be a valid integer, not 'many'"),
        ("sampling: {temperature: .nan}", "sampling.temperature: should be a finite number"),
        ("sampling: 4", "sampling: should be a mapping"),
        ("engine: {kind: vlm}", "engine.kind: should be 'auto', 'vllm' or 'transformers', not 'vlm'"),
        ("seed: 1\nseed: 2", "line 4: 'seed' is set twice"),
        ("seed: [1", "line 4"),
        ("seed: [1\nrounds: 2", "flow sequence from line 3"),
        ("train:\n\tepochs: 1", "indent with spaces"),
        ("roles:\n  generator:\n    template: {{ question }}", "put quotes around text that begins with '{'"),
        ("sampling: {stop: END}", "sampling.stop: should be a list, not 'END'; put it in square brackets"),
        ("sampling:", "sampling: should be a mapping with keys such as `samples`, and is empty"),
        ("roles: {generator: Be brief.}", "roles.generator: should be a mapping with keys such as `model`"),
        ("env: {strict: true}", "env.name is missing; it is a built-in name"),
        ("max_tokens: 9", "did you mean 'sampling.max_tokens' or 'evaluation.max_tokens' or"),
        ("system: Be brief.", "did you mean 'roles.generator.system'?"),
        ("output: s3://key:hunter2@bucket/run", "output: a URI must not hold a password"),
    ],
)
def test_mistakes_get_one_line(file, more, message):
    file.write_text(f"{JOB}{more}\n")
    with pytest.raises(UserError) as error:
        load_job(file)
    assert message in str(error.value) and "first.yaml" in str(error.value)
    assert "\n" not in str(error.value) and "hunter2" not in str(error.value)


def mistake(**keys):
    with pytest.raises(UserError) as error:
        load_job({"model": "a/b", "tasks": "t.csv"} | keys)
    return str(error.value)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"env": ["math"]}, "env: should be a name or `path.py:name`, or a mapping"),
        ({"method": None}, "method: should be a name or `path.py:name`, or a mapping"),
        ({"tasks": ["a.csv", "b.csv"]}, "tasks: should be one path, or a mapping"),
        ({"tasks": {"train": ["a.csv", 3]}}, "tasks.train.1: should be one path, or a mapping"),
        ({"tasks": {"train": "a.csv", "validation": True}}, "tasks.validation: should be one path, a mapping"),
        ({"tasks": {"train": "a.csv", "eval": ["b.csv"]}}, "tasks.eval: should be one path, a mapping"),
        ({"tasks": {"train": "a.csv", "eval": {"b": ["b.csv"]}}}, "tasks.eval.b: should be one path, or a mapping"),
        ({"tasks": {"train": "a.csv", "eval": {"limit": 3}}}, "tasks.eval has no `path`"),
        ({"warm_start": {"tasks": 3}}, "warm_start.tasks: should be one path, a mapping with `path`, or a list"),
    ],
)
def test_a_message_offers_the_short_form_where_there_is_one(keys, message):
    assert message in mistake(**keys)


@pytest.mark.parametrize(
    ("keys", "section"),
    [
        ({"tasks": {"train": {"path": "a.csv", "rounds": 1}}}, "tasks.train"),
        ({"tasks": {"train": "a.csv", "eval": {"path": "b.csv", "seed": 1}}}, "tasks.eval"),
        ({"roles": {"generator": {"env": "math"}}}, "roles.generator"),
        ({"train": {"model": "a/b"}}, "train"),
    ],
)
def test_a_misplaced_key_is_told_where_it_belongs(keys, section):
    assert mistake(**keys).endswith(f"it belongs at the top level of the job, and not under `{section}`")


def test_each_key_that_is_suggested_for_another_trainers_name_exists():
    assert all(field_at(key.split(".")) for key in _KEYS_BY_OTHER_NAMES.values())


def test_a_seed_under_tasks_is_told_where_it_belongs():
    assert mistake(tasks={"train": "a.csv", "seed": 1}).endswith("the job's seed goes at its top level")


def test_the_file_is_not_blamed_for_an_override(file):
    for override in ("round=3", "samplng.samples=3", "sampling={samples: 0}"):
        with pytest.raises(UserError, match=r"^override: "):
            load_job(file, [override])
    with pytest.raises(UserError, match=r"^override: .*not 'quesion'"):
        load_job({"model": "a/b", "tasks": "t.csv"}, ["tasks.columns.quesion=text"])
    file.write_text(f"{JOB}sampling: {{top_p: 2}}")
    with pytest.raises(UserError, match=r"first\.yaml: sampling\.top_p"):
        load_job(file, ["sampling.samples=3"])


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"name": "maths"}, "unknown env 'maths'; did you mean 'math'"),
        ({"name": "gone.py:Env"}, r"gone\.py: no such file"),
        ({"name": "mine.py:Evn"}, "has no 'Evn'; did you mean 'Env'"),
        ({"name": "mine.py:Env", "dept": 1}, r"unknown key 'env\.dept'; did you mean 'depth'"),
        ({"name": "mine.py:Env", "depth": "deep"}, r"env\.depth: .*integer"),
        ({"name": "mine.py:Env"}, "has no `prepare`"),
        ({"name": "broken.py:Env"}, r"broken\.py, line 2: ZeroDivisionError"),
        ({"name": "mine.py"}, r"as in mine\.py:NAME"),
        ({"name": "mine:Env"}, r"with its suffix, as in mine\.py:Env"),
        ({"name": "typo.py:Env"}, r"typo\.py, line 2: SyntaxError: expected ':'$"),
        ({"name": "script.py:Env"}, r"script\.py, line 2: the file exits when it is imported"),
        ({"name": "math", "strict": True}, "math takes no options"),
        ({"name": "choice", "index_from": 2}, r"env\.index_from: should be 0, 1 or 'text', not 2"),
        ({"name": "hotpot", "documents": {"pth": "a"}}, r"env\.documents: unknown key 'pth'"),
        ({"name": "hotpot", "documents": {"path": "a", "limit": 0}}, r"env\.documents\.limit: should be greater"),
        ({"name": "hotpot", "documents": 5}, r"env\.documents: .*string"),
    ],
)
def test_plugin_mistakes(tmp_path, monkeypatch, env, message):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text("class Env:\n    def __init__(self, depth: int = 1): ...\n")
    Path("broken.py").write_text("\n1 / 0\n")
    Path("typo.py").write_text("\nclass Env\n")
    Path("script.py").write_text("import sys\nsys.exit(0)\n")
    with pytest.raises(UserError, match=message):
        build_env(load_job({"model": "a/b", "tasks": {"train": "t.csv"}, "env": env}).env)


@pytest.mark.parametrize(
    ("gpus", "overrides", "expected"),
    [
        (0, [], ("transformers", 1, 1, False)),
        (1, [], ("vllm", 1, 1, True)),
        (8, ["engine.gpus=2"], ("vllm", 4, 8, True)),
        (8, ["engine.replicas=6", "train.workers=2"], ("vllm", 6, 2, False)),
        (8, ["gpus=0"], ("transformers", 1, 1, False)),
    ],
)
def test_resources_follow_the_gpus(file, gpus, overrides, expected):
    plan = plan_resources(load_job(file, overrides), ["generator"], gpus)
    assert (plan.engine, plan.pools["generator"].max_replicas, plan.trainer.max_replicas, plan.take_turns) == expected


def test_a_role_with_its_own_pool_leaves_the_rest_to_the_shared_one(file):
    job = load_job(file, ["roles.a.engine={gpus: 0.5, replicas: 2, accelerator: L4}", "roles.b.model=org/other"])
    plan = plan_resources(job, ["generator", "a", "b", "c"], 8)
    assert list(map(str, plan.engines)) == ["engine: 6 x 1 GPU", "engine-a: 2 x 0.5 L4 GPU", "engine-b: 1 x 1 GPU"]
    with pytest.raises(UserError, match="the job has 2, which is too few for engine: 1 x 1 GPU; engine-a"):
        plan_resources(job, ["generator", "a", "b"], 2)


@pytest.mark.parametrize(
    "path", [p for p in sorted(ROOT.glob("jobs/**/*.yaml")) if "runs" not in p.parts[-3:]], ids=lambda path: path.name
)
def test_shipped_jobs_load(path):
    assert load_job(path).tasks.eval


def test_documents_are_found_beside_the_job_and_generated_stays_a_name(tmp_path):
    env = "{name: hotpot, documents: [notes, {path: org/wiki}]}"
    (path := tmp_path / "job.yaml").write_text(f"model: a/b\nenv: {env}\ntasks: {{train: generated}}")
    job = load_job(path)
    assert job.env.options["documents"] == [{"path": f"{tmp_path}/notes"}, {"path": "org/wiki"}]
    assert job.tasks.train.path == "generated"


def test_loading_runs_no_file_of_the_users_and_leaves_its_paths_as_typed(tmp_path):
    (tmp_path / "mine.py").write_text("raise AssertionError('imported')")
    env = {"name": f"{tmp_path}/mine.py:Pages", "documents": "notes"}
    assert load_job({"model": "a/b", "tasks": "t.csv", "env": env}).env.options == {"documents": "notes"}


def test_loading_imports_no_slow_library():
    program = """
import sys
from reasonray.config.load import load_job
from reasonray.config.plugins import BUILT_IN

job = {"model": "a/b", "tasks": "t.csv"}
load_job(job)
assert "reasonray.envs" not in sys.modules
for name in BUILT_IN["env"]:
    load_job(job | {"env": {"name": name, "option": "text"}})
print(sorted({"sympy", "torch", "transformers", "datasets", "ray"} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_the_reference_page_is_current():
    assert (ROOT / "docs/job-file.md").read_text() == reference(), "run `make docs`"
