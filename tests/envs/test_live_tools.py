"""`env: tools` with functions that are really called."""

import itertools
import json
import re
import shutil
from contextlib import closing

import pytest
from transformers import AutoTokenizer

from reasonray import Task, UserError, Verdict
from reasonray.config.load import load_job
from reasonray.config.pools import Limits
from reasonray.config.shipping import pack_plugin, unpack_env
from reasonray.config.task_sources import named_plugins
from reasonray.driver.in_memory import as_files
from reasonray.driver.prepare import prepare
from reasonray.envs import Call
from reasonray.envs.runtime.load import build_env
from reasonray.envs.runtime.sessions import SessionHost
from reasonray.envs.runtime.worker import EnvWorker, Move
from reasonray.models.template import assistant, user
from reasonray.models.tool_calls import offered, write_calls
from reasonray.results.chats import RoleChats
from reasonray.results.export import export
from reasonray.results.folder import RunFolder
from reasonray.results.samples import lineage
from reasonray.store.trust import risks
from tests.support.scripted_runs import ScriptedRun, trained_text, write_jsonl
from tests.test_docs import blocks

SHOP = '''
import asyncio, os, time
from os.path import join
from pathlib import Path

arrived = []


def price(item: str, times: int = 1) -> int:
    """Looks up a price.

    Args:
        item: What to look up.
        times: How many.
    """
    if item == "hang":
        while True:
            try:
                time.sleep(1)
            except Exception:
                pass
    if item == "long":
        return "begin" + "x" * 10**5 + "\\ud800end"
    if item.startswith("/"):  # a file, which notes the call; the first one is fatal
        with open(item, "a") as file:
            print("called", file=file, flush=True)
        if Path(item).read_text().count("called") == 1:
            os._exit(1)
        return 7
    return {"tea": 7}[item] * times


async def meet(count: int) -> str:
    """Waits for other calls.

    Args:
        count: How many must be under way.
    """
    arrived.append(1)
    while len(arrived) < count:
        await asyncio.sleep(0.001)
    return "met"


def _helper(): ...


def grade(row, response):
    return float(response == row["answer"] and any(turn["role"] == "tool" for turn in row["tool_turns"]))


def trl(completions, answer, **kwargs):
    return [float(turns[0]["tool_calls"][0]["function"]["arguments"]["item"] == "tea") for turns in completions]
'''
COUNTER = '''
class Counter:
    made = 0

    def __init__(self):
        Counter.made += 1

    def reset(self, target, **kwargs):
        self.left = target
        return f" Count to {target}."

    async def add(self, step: int) -> int:
        """Counts on.

        Args:
            step: How far.
        """
        self.left -= step
        return self.left

    def get_reward(self):
        return float(self.left == 0)


def instances(environments, **kwargs):
    return [10 * each.made for each in environments]
'''
TASK = Task("1", "What does tea cost?", "7")


def call(name, **arguments):
    return write_calls([Call(name, arguments)])


@pytest.fixture
def shop(job, roomy, tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)
    rows = write_jsonl(tmp_path / "tea.jsonl", [{"question": TASK.question, "answer": "7"}])
    env = {"name": "tools", "functions": f"{tmp_path}/shop.py:price,meet", "reward": f"{tmp_path}/shop.py:grade"}
    sampling = {"samples": 2, "max_tokens": 250}
    return job | {"model": roomy, "env": env, "tasks": {"train": str(rows)}, "rounds": 1, "sampling": sampling}


def started(job, **options):
    env = build_env(load_job(job | {"env": job["env"] | options}).env)
    env.start()
    return env


def looks_up(item):
    def script(prompt, adapter, rng):
        last = prompt.rpartition("<|im_start|>user")[2]
        result = re.search(r"<tool_response>\n(\d+)\n", last)
        return result[1] if result else "Sorry." if "<tool_response>" in last else call("price", item=item(prompt))

    return script


def test_a_file_offers_its_own_public_functions_but_not_the_reward(shop, tmp_path):
    (tmp_path / "one.py").write_text(SHOP.partition("def trl")[0])
    env = started(shop, functions=f"{tmp_path}/one.py", reward=f"{tmp_path}/one.py:grade")
    price, meet = (each["function"] for each in offered(env.open(TASK).messages))
    assert (price["description"], price["parameters"]["required"], meet["name"]) == (
        "Looks up a price.",
        ["item"],
        "meet",
    )
    with pytest.raises(UserError, match=r"trl: .*docstring"):
        started(shop, functions=f"{tmp_path}/shop.py")
    with pytest.raises(UserError, match=r"env.reward is missing"):
        started(shop, reward=None)


@pytest.mark.parametrize(
    ("action", "observation"),
    [
        (call("price", item="tea", times=2), "14"),
        (call("price", item="milk"), "KeyError"),
        (call("price", item=7), "of type string"),
        (call("price"), "needs the argument"),
        (call("_helper"), "no tool"),
        (call("price", item="hang"), "more than 0.05 s"),
        (call("meet", count=99), "more than 0.05 s"),
        (call("price", item="long"), r"^beginx+\n\[...\]\nx+\?end$"),
        ('<tool_call>{"name": "price"', "cannot be read"),
    ],
    ids=range(9),
)
def test_whatever_a_call_does_is_a_bounded_observation(action, observation, shop):
    session = started(shop, seconds=0.05, max_result=100).open(TASK)
    (message,) = session.step(action)
    assert re.search(observation, message["content"]) and len(message["content"]) <= 100
    assert session.step(call("price", item="tea"))[0]["content"] == "7"
    is_error = not message["content"].startswith(("14", "begin"))
    verdict = session.step("7")
    assert verdict.reward == 1 and verdict.metrics == {"tool_calls": 2, "tool_errors": is_error}


def test_an_episode_ends_after_its_steps_without_another_call(shop, tmp_path):
    session = started(shop, max_steps=2).open(TASK)
    for _ in range(2):
        assert not isinstance(session.step(call("price", item="tea")), Verdict)
    assert session.step(call("price", item=f"{tmp_path}/calls")).outcome == "truncated"
    assert not (tmp_path / "calls").exists()


def test_the_async_calls_of_many_episodes_are_under_way_together(shop):
    host = SessionHost(started(shop), debugging=False)
    for number in range(20):
        host.play(Move(str(number), TASK))
    moves = [Move(str(number), TASK, (call("meet", count=20),), continues=True) for number in range(20)]
    host.expect(moves)
    assert [host.play(move)[0]["content"] for move in moves] == ["met"] * 20


def test_results_are_outside_the_loss_and_a_reflection_reads_the_error(shop):
    script = looks_up(lambda prompt: "tea" if "KeyError: 'milk'" in prompt.partition("Feedback:")[2] else "milk")
    run = ScriptedRun(shop | {"method": {"name": "rerest", "reflector": "prompted"}}, script=script).go()
    (example,) = run.rows("examples")
    text = trained_text(run, example)
    result = "\n<user\n<tool_response>\n7\n</tool_response>>\n<assistant\n"
    assert text.endswith(f"tea cost?>\n<assistant\n[{call('price', item='tea')}>]{result}[7>]")
    assert "Looks up a price." in text and "milk" not in text


def test_both_data_exports_and_the_episode_view_hold_tool_turns(shop, tmp_path):
    items = itertools.cycle(["tea", "milk"])
    run = ScriptedRun(shop, script=looks_up(lambda _: next(items))).go()
    rows = {}
    for kind in ("chat", "preference"):
        export(str(run.folder), str(tmp_path / kind), kind, None, "generator", "float32")
        rows[kind] = json.loads((tmp_path / kind / "train.jsonl").read_text())
    chat, pair = rows["chat"], rows["preference"]
    assert [message["role"] for message in chat["messages"]] == ["user", "assistant", "tool", "assistant"]
    assert pair["prompt"] + pair["chosen"] == chat["messages"] and pair["tools"] == chat["tools"]
    assert pair["rejected"][0]["tool_calls"][0]["function"] == {"name": "price", "arguments": {"item": "milk"}}

    folder = RunFolder(str(run.folder))
    RoleChats(folder, "generator").save_tokenizer(tmp_path / "tokenizer")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "tokenizer")
    rendered = tokenizer.apply_chat_template(chat["messages"], chat["tools"], tokenize=False)
    assert rendered == tokenizer.decode(run.rows("examples")[0]["input_ids"]) + "\n"

    shown = lineage(folder, chat["episode_id"])[0]["turns"]
    assert [message["role"] for turn in shown for message in turn["messages"]] == ["tools", "user", "tool"]


def test_a_crash_starts_its_episodes_again_and_replays_no_call(shop, tmp_path):
    calls = tmp_path / "calls"
    run = ScriptedRun(shop | {"rounds": 0}, script=looks_up(lambda _: str(calls)))
    with closing(EnvWorker(run.prepared.job.env, Limits(retries=3))) as worker:
        worker.play([Move("a", TASK), Move("b", TASK)])
        actions = (call("price", item=str(calls)),)
        cause, bystander = worker.play([Move(name, TASK, actions, continues=True) for name in "ab"])
        assert (cause.is_cause, bystander.is_cause, calls.read_text()) == (True, False, "called\n")

        calls.unlink()
        run.go(worker)
    (episode,) = run.rows("episodes", stage="validation")
    assert (episode["outcome"], len(episode["turns"])) == ("correct", 2)
    assert calls.read_text().count("called") == 2 and len(run.backend.requests) == 3  # the model asked for both


def test_trls_environments_and_rewards_work_unchanged(shop, tmp_path):
    (tmp_path / "counter.py").write_text(COUNTER)
    rows = write_jsonl(tmp_path / "targets.jsonl", [{"prompt": [{"role": "user", "content": "Go."}], "target": 3}])

    def rewards(job, *episodes):
        prepared = prepare(load_job(job))
        env = prepared.envs.of(None)
        for actions in episodes:
            session = env.open(prepared.tasks.train[0])
            yield session.messages[-1]["content"], [session.step(action) for action in actions][-1].reward
            del session

    counting = shop | {"env": {"name": "tools", "functions": f"{tmp_path}/counter.py:Counter"}}
    counting["tasks"] = {"train": str(rows)}
    episodes = [[call("add", step=step), "Done."] for step in (3, 2, 3)]
    assert list(rewards(counting, *episodes)) == [("Go. Count to 3.", reward) for reward in (1, 0, 1)]
    counting["env"]["reward"] = f"{tmp_path}/counter.py:instances"
    first, second, _ = (reward for _, reward in rewards(counting, *episodes))
    assert first - second == 1 and second >= 10  # so no further instance was made

    shop["env"]["reward"] = f"{tmp_path}/shop.py:trl"
    assert [reward for _, reward in rewards(shop, *([call("price", item=item), "7"] for item in ("tea", "x")))] == [
        1,
        0,
    ]


def test_rows_that_differ_only_in_what_reset_gets_are_other_tasks(shop, tmp_path):
    (tmp_path / "counter.py").write_text(COUNTER)

    def rows(name, targets):
        listed = [{"id": f"{name}{target}", "prompt": "Go.", "target": target} for target in targets]
        return str(write_jsonl(tmp_path / f"{name}.jsonl", listed))

    shop["env"] = {"name": "tools", "functions": f"{tmp_path}/counter.py:Counter"}
    shop["tasks"] = {"train": rows("train", [1, 2, 3]), "eval": rows("eval", [3, 4])}
    assert [task.row["target"] for task in prepare(load_job(shop)).tasks.train] == [1, 2]


def test_tools_and_a_reward_from_python_share_their_state(shop):
    cart = []

    def buy(item: str) -> str:
        """Buys.

        Args:
            item: What.
        """
        cart.append(item)
        return "bought"

    env = {"name": "tools", "functions": [buy], "reward": lambda row, response: cart == ["tea"]}
    session = started(as_files(shop | {"env": env})).open(TASK)
    assert session.step(call("buy", item="tea"))[0]["content"] == "bought" and session.step("Done.").reward == 1


def test_grade_plays_a_logged_chat_through_the_tools(shop, command, tmp_path):
    made = {"role": "assistant", "tool_calls": [{"name": "price", "arguments": {"item": "tea"}}]}
    chat = [user("Tea?"), made, {"role": "tool", "content": "7"}, assistant("7")]
    write_jsonl(tmp_path / "logs.jsonl", [{"messages": chat, "answer": "7"}])
    options = ("--option", "functions=shop.py:price", "--option", "reward=shop.py:grade")
    status, printed, error = command("grade", "--env", "tools", *options, "logs.jsonl")
    assert status == 0 and json.loads(printed)["reward"] == 1, error


def test_the_python_tool_is_confined_and_serves_math(shop, tmp_path):
    session = started(shop | {"env": {"name": "tools", "python": True, "reward": "math"}}).open(TASK)
    secret = tmp_path / "shop.py"
    programs = ["x = 3\nx + 4", "print(7)", f"open({str(secret)!r}).read()", "1 +"]
    printed = [message["content"] for message in session.step("".join(call("python", code=code) for code in programs))]
    assert printed[:2] == ["7", "7"] and "PermissionError" in printed[2] and "SyntaxError" in printed[3]
    assert session.step("It costs 7.").outcome == "correct"


def test_the_files_of_tools_are_sent_checked_and_distrusted_as_an_environments_is(shop, tmp_path):
    job = load_job(shop)
    assert [risk.what.rpartition(":")[2] for risk in risks(job)] == ["price,meet", "grade"]
    before = prepare(job).fingerprints()
    packed = {key: pack_plugin(plugin) for key, plugin in named_plugins(job).items()}
    (tmp_path / "shop.py").write_text(SHOP.replace('"tea": 7', '"tea": 8'))
    assert prepare(job).fingerprints()["env.functions"] != before["env.functions"]

    on_a_worker = unpack_env(job.env, "env", packed)
    assert build_env(on_a_worker).open(TASK).step(call("price", item="tea"))[0]["content"] == "7"
    shutil.rmtree(on_a_worker.options["functions"]["name"].rpartition("/")[0])


def test_the_docs_tools_and_own_environment_run(shop, tmp_path):
    functions, session = blocks("docs/tools.md", "python")
    (tmp_path / "docs.py").write_text(functions)
    env = started(shop, functions=f"{tmp_path}/docs.py", reward=f"{tmp_path}/docs.py:grade")
    episode = env.open(Task("1", "What does tea cost?", "3"))
    assert episode.step(call("price", item="tea"))[0]["content"] == "3" and episode.step("It is 3").reward == 1

    own = "from reasonray.envs import Environment\nclass Own(Environment):\n    open = staticmethod(Asking)"
    (tmp_path / "own.py").write_text(session + own)

    def script(prompt, adapter, rng):
        return "At noon." if "It is noon." in prompt else call("clock")

    run = ScriptedRun(shop | {"env": f"{tmp_path}/own.py:Own"}, script=script).go()
    episode = run.rows("episodes", stage="attempt")[0]
    first, second = episode["turns"]
    assert first["reply"]["tool_calls"][0]["function"] == {"name": "clock", "arguments": "{}"}
    assert (second["messages"][0]["role"], episode["outcome"]) == ("tool", "correct")


@pytest.mark.parametrize("method", ["grpo", "ladder"])
def test_other_methods_train_on_the_calls_and_never_on_their_results(method, shop):
    items = itertools.cycle(["milk", "tea"])
    job = shop | {"method": method, "grpo": {"steps": 2} if method == "grpo" else None}
    run = ScriptedRun(job, script=looks_up(lambda _: next(items))).go()
    assert run.rows("examples")
    for example in run.rows("examples"):
        pairs = zip(example["input_ids"], example["loss_mask"], strict=True)
        trained = run.backend.renderer.decode([token for token, is_trained in pairs if is_trained])
        assert '"price"' in trained and "tool_response" not in trained
