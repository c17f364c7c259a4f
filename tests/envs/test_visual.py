import json
import time

import pytest

from reasonray.cli.check import describe
from reasonray.config.load import load_job
from reasonray.config.schema import Source
from reasonray.core.errors import UserError
from reasonray.core.records import Task
from reasonray.envs.runtime.read import read_for
from reasonray.envs.visual import SYSTEM, Visual
from reasonray.envs.visual.grading import GUESS
from reasonray.envs.visual.graphs import Graph
from tests.envs.scenes import program, questions
from tests.support.command import reasonray
from tests.support.scripted_runs import ScriptedRun, in_turn, trained_text, write_jsonl


def thing(name, box, attributes=(), **relations):
    links = [{"name": how, "object": key} for how, key in relations.items()]
    return dict(zip("xywh", box, strict=True)) | {"name": name, "attributes": list(attributes), "relations": links}


SCENE = {
    "width": 200,
    "height": 100,
    "objects": {
        "1": thing("tree", (90, 0, 40, 100), ["tall", "green"]),
        "2": thing("kite", (10, 10, 20, 20), ["red"], near="1"),
        "3": thing("kite", (150, 10, 30, 30), ["blue", "paper"]),
        "4": thing("dog", (140, 70, 30, 25), ["brown"], under="3", chasing="absent"),
    },
}
ROW = {"question": "What color is the dog?", "answer": "brown", "image_id": "park"}


@pytest.fixture(scope="module")
def grade():
    (env := Visual()).start()
    return lambda reply, answer, question="?": env.grade(Task("1", question, answer, row={"scene": SCENE}), reply)


@pytest.fixture
def graphs(tmp_path):
    (path := tmp_path / "graphs.json").write_text(json.dumps({"park": SCENE}))
    return str(path)


def test_the_prompts_example_is_right(grade):
    assert grade(SYSTEM, "red").outcome == "correct"


@pytest.mark.parametrize(
    ("expression", "answer"),
    [
        ('image.exists("Dogs")', "yes"),
        ('image.exists("animal")', "TRUE"),
        ('image.exists("cat")', "no"),
        ('image.exists("green kite")', "no"),
        ('image.crop(0, 0, 100, 100).exists("dog")', "no"),
        ('image.crop(-50, -50, 999, 999).crop(100, 0, 200, 100).exists("dog")', "yes"),
        ('len(image.find("kite"))', "2"),
        ('int(image.find("red kite")[0].center_x)', "20"),
        ('int(image.find("kite")[0].width)', "30"),
        ('image.verify_property("kite", "red")', "yes"),
        ('image.find("kite")[0].verify_property("kite", "red")', "no"),
        ('image.find("dog")[0].best_text_match(["cat", "dog"])', "The dog."),
        ('image.find("dog")[0].simple_query("What is this?")', "dog"),
        ('image.simple_query("What\'s the material of the blue kite?")', "paper"),
        ('image.simple_query("Which animal is this?")', "dog"),
        ('image.simple_query("What is near the tree?")', "kite"),
        ('image.simple_query("What is the dog under?")', "kite"),
        ('image.simple_query("Is the dog under the blue kite?")', "yes"),
        ('image.simple_query("Is the dog under the red kite?")', "no"),
        ('image.simple_query("Is the tree tall?")', "yes"),
        ('image.simple_query("What color is the dog?") == "brown"', "yes"),
        ('"dog" if image.exists("dog") else "nothing"', "dog"),
        ('"left" if image.find("dog")[0].right < image.find("tree")[0].left else "right"', "right"),
    ],
)
def test_the_api_on_a_scene_graph(grade, expression, answer):
    reply = program('print("looking", end="")', f"return {expression}")
    right, wrong = grade(reply, answer), grade(reply, "zebra")
    assert (right.reward, right.outcome, wrong.reward, wrong.outcome) == (1, "correct", 0, "wrong")
    assert wrong.feedback == f"The function returned {right.answer!r}, which is wrong."


@pytest.mark.parametrize("answer", ["yes", "brown", "left", "2"])
@pytest.mark.parametrize(
    "lines",
    [
        ["return ANSWER"],
        ["return ANSWER if image.width > 50 else 'no'"],
        ["image.find('dog')", "return ANSWER"],
        ["image.simple_query('What color is the dog?')", "return ANSWER"],
        ["dog = image.find('dog')[0]", "return ANSWER"],
        ["return ANSWER if image.exists('dog') else ANSWER"],
        ["return ANSWER if image.exists('dog') else 'unknown'"],
        ["image.exists('dog')", "import random", "return random.choice([ANSWER, 'no', 'right'][:1])"],
    ],
)
def test_a_guess_is_refused_and_is_not_told_whether_it_was_right(grade, lines, answer):
    reply = program(*lines).replace("ANSWER", repr(answer))
    verdict = grade(reply, answer)
    assert (verdict.reward, verdict.feedback, verdict.answer) == (0, GUESS, None) and verdict == grade(reply, "zebra")


@pytest.mark.parametrize(
    ("line", "feedback"),
    [
        ('return image.find("cat")[0]', 'IndexError: list index out of range (at `return image.find("cat")[0]`)'),
        ('return image.find("dog")', "should return text, and returned a list"),
        ('image.find("dog")', "returned a NoneType"),
        ("return image.find(7)", "must be text"),
        ('return image.find("x" * 10**6)', "The program failed."),
        ('return image.best_text_match("dog")', "takes a list"),
        ('return image.best_text_match(["sofa"])', "none of the labels"),
        ('return image.simple_query("Why is the dog happy?")', "the scene graph has no answer"),
        ('return image.crop(9, 9, 0, 0).simple_query("What is this?")', "the patch is empty"),
        ('while True: image.exists("dog")', "at most 256 calls"),
        (f"return open({__file__!r}).read()", "PermissionError"),
        ("return (", "SyntaxError"),
    ],
)
def test_a_failure_is_the_programs_and_is_explained(grade, line, feedback):
    verdict = grade(program(line), "brown")
    assert verdict.outcome == "wrong" and feedback in verdict.feedback and "brown" not in verdict.feedback


@pytest.mark.parametrize("reply", ["The answer is brown.", "```python\nprint('brown')\n```", ""])
def test_a_reply_without_the_function_is_unparsed(grade, reply):
    assert grade(reply, "brown").outcome == "unparsed"


@pytest.mark.parametrize("line", ["while True: pass", "import os; os.write(3, b'['); os.read(3, 1)"])
def test_a_program_that_never_ends_is_a_timeout(line):
    (env := Visual(seconds=0.2)).start()
    assert env.grade(Task("1", "?", "yes", row={"scene": SCENE}), program(line)).outcome == "timeout"


def test_slow_replies_are_not_the_programs_time(monkeypatch):
    find = Graph.find
    delays = [1.1]  # as of a vision model, which then remembers its reply

    def slow_find(*arguments):
        time.sleep(delays.pop() if delays else 0)
        return find(*arguments)

    monkeypatch.setattr(Graph, "find", slow_find)
    env = Visual(seconds=1)
    env.start()
    verdict = env.grade(Task("1", "?", "yes", row={"scene": SCENE}), program("return image.exists('dog')"))
    assert verdict.outcome == "correct" and not delays


def test_a_numbers_sign_counts(grade):
    assert grade(program("return len(image.find('kite'))"), "2").outcome == "correct"
    assert grade(program("return -len(image.find('kite'))"), "2").outcome == "wrong"


def test_the_same_question_about_another_image_is_another_task(tmp_path):
    def identities(env, rows):
        tasks = read_for(env, Source(path=str(write_jsonl(tmp_path / "t.jsonl", [ROW | row for row in rows]))))
        return list(map(env.identity, tasks))

    scenes = [{"scene": SCENE}, {"scene": SCENE, "image_id": "copy"}, {"scene": SCENE | {"width": 300}}]
    for name in ("park.png", "beach.png"):
        (tmp_path / name).write_text(name)
    files = [{"image_id": name} for name in ("park", "park.png", "beach")]
    for first, same, other in (identities(Visual(), scenes), identities(Visual(images=str(tmp_path)), files)):
        assert first == same != other


def test_an_id_that_names_two_images_or_graphs_is_refused(tmp_path, graphs):
    source = Source(path=str(write_jsonl(tmp_path / "t.jsonl", [ROW])))
    for name in ("park.png", "park.jpg"):
        (tmp_path / name).write_text(name)
    with pytest.raises(UserError, match="the image 'park' may be either of"):
        read_for(Visual(images=str(tmp_path)), source)
    other = write_jsonl(tmp_path / "other.json", [{"park": SCENE | {"width": 300}}])
    with pytest.raises(UserError, match="two different graphs of image 'park'"):
        read_for(Visual(scene_graphs=[graphs, str(other)]), source)


def test_reference_programs_answer_gqas_questions(data):
    (env := Visual(scene_graphs=str(data / "gqa/debug_sceneGraphs.json"))).start()
    programs = {
        "Is the sky dark?": program('return image.verify_property("sky", "dark")'),
        "What is on the white wall?": program(
            'wall = [wall for wall in image.find("wall") if wall.verify_property("wall", "white")][0]',
            'return wall.simple_query("What is on the wall?")',
        ),
    }
    tasks = read_for(env, Source(path=str(data / "gqa/debug_programs.json")))
    verdicts = [env.grade(task, programs[task.question]) for task in tasks]
    assert [(verdict.outcome, verdict.answer) for verdict in verdicts] == [("correct", "yes"), ("correct", "pipe")]


def test_reference_programs_answer_what_the_real_graphs_annotate(data, tmp_path):
    rows = list(questions(json.loads((graphs := data / "gqa/debug_sceneGraphs.json").read_text())))
    answers = write_jsonl(tmp_path / "answers.jsonl", rows)
    result = reasonray("grade", "--env", "visual", "--option", f"scene_graphs={graphs}", answers)
    verdicts = zip(rows, map(json.loads, result.stdout.splitlines()), strict=True)
    assert [(row["question"], verdict) for row, verdict in verdicts if verdict["reward"] != 1] == []
    assert len({row["kind"] for row in rows}) == 7 and len(rows) > 300


def test_gqas_question_files_are_read(data):
    tasks = read_for(Visual(), Source(path=str(data / "gqa/xgqa_en_train_10.json")))
    assert len(tasks) == 317 and len({task.row["image_id"] for task in tasks}) == 10
    assert (tasks[0].id, tasks[0].answer) == ("2076819", "dense")


@pytest.mark.parametrize("scene", [SCENE, json.dumps(SCENE)])
def test_a_row_may_hold_its_own_graph(tmp_path, graphs, scene):
    (own,) = read_for(Visual(), Source(path=str(write_jsonl(tmp_path / "a.jsonl", [ROW | {"scene": scene}]))))
    assert [own] == read_for(Visual(graphs), Source(path=str(write_jsonl(tmp_path / "b.jsonl", [ROW]))))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image_id": "beach"}, "env.scene_graphs has no image 'beach'"),
        ({"image_id": None}, "no `image_id`"),
        ({"answer": "?"}, "no answer"),
        ({"scene": "a park"}, "not in GQA's layout: scene: Invalid JSON"),
        ({"scene": SCENE | {"objects": {"1": {"name": "dog"}}}}, "scene.objects.1.x: Field required"),
    ],
)
def test_bad_rows_are_named(tmp_path, graphs, change, message):
    with pytest.raises(UserError, match=f"line 1: .*{message}"):
        read_for(Visual(graphs), Source(path=str(write_jsonl(tmp_path / "a.jsonl", [ROW | change]))))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "set the option `scene_graphs` or `images`"),
        ({"scene_graphs": "absent.json"}, "absent.json: no such file"),
        ({"scene_graphs": "a.json", "images": "photos"}, "not both"),
    ],
)
def test_check_names_a_missing_back_end(job, tmp_path, options, message):
    tasks = {"train": str(write_jsonl(tmp_path / "a.jsonl", [ROW]))}
    with pytest.raises(UserError, match=message):
        describe(load_job(job | {"env": {"name": "visual"} | options, "tasks": tasks}))


def test_graphs_and_images_are_found_beside_the_job(tmp_path):
    (path := tmp_path / "job.yaml").write_text(
        "model: a/b\nenv: {name: visual, images: photos, scene_graphs: [g.json]}"
    )
    options = load_job(path, ["tasks.train=a.csv"]).env.options
    assert options == {"images": [{"path": f"{tmp_path}/photos"}], "scene_graphs": [{"path": f"{tmp_path}/g.json"}]}


def test_a_round_trains_on_a_repair_that_looks_and_never_on_a_right_guess(job, roomy, graphs, tmp_path):
    guess, looks = program("return 'brown'"), program("return image.simple_query('What color is the dog?')")
    replies = in_turn({GUESS: [looks, guess, guess], "dog": [guess]})
    tasks = {"train": str(write_jsonl(tmp_path / "a.jsonl", [ROW]))}
    settings = {"model": roomy, "env": {"name": "visual", "scene_graphs": graphs}, "tasks": tasks, "method": "rerest"}
    overrides = ["rounds=1", "sampling.max_tokens=120", "roles.generator.system=Look."]
    run = ScriptedRun(job | settings, *overrides, script=lambda prompt, *_: replies(prompt)).go()
    (example,) = run.rows("examples", role="generator")
    assert trained_text(run, example).endswith(f"dog?>\n<assistant\n[{looks}>]")
    assert {episode["reward"] for episode in run.rows("episodes", stage="attempt")} == {0}
