import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reasonray.cli.check import describe
from reasonray.config.load import load_job
from reasonray.config.schema import Source
from reasonray.core.errors import UserError
from reasonray.envs.base import Box
from reasonray.envs.layout import Layout
from reasonray.envs.layout.generate import MAX_PROMPTS, NOUNS, SPLITS, generate
from reasonray.envs.layout.grader import grade
from reasonray.envs.layout.relations import SCALE, SPATIAL
from reasonray.envs.runtime.read import read_for
from tests.support.command import reasonray
from tests.support.scripted_runs import ScriptedRun, trained_text, write_jsonl

NAMES = st.sampled_from(["dog", "hot dog", "bus", "wine glass", "tv", "person"])
CELLS = [(x, y) for x in range(4) for y in range(4)]  # of 25 by 25


@st.composite
def box_in(draw, cell):
    width, height = draw(st.integers(5, 25)), draw(st.integers(5, 25))
    left, top = 25 * cell[0] + draw(st.integers(0, 25 - width)), 25 * cell[1] + draw(st.integers(0, 25 - height))
    return left, top, left + width, top + height


@st.composite
def scattered(draw, least=1):
    """Named boxes, each in a cell of its own."""
    cells = draw(st.lists(st.sampled_from(CELLS), min_size=least, max_size=8, unique=True))
    return [(draw(NAMES), draw(box_in(cell))) for cell in cells]


@st.composite
def related(draw, relation):
    """Two boxes, of which the first has that relation to the second."""
    if relation in SPATIAL:
        lane, near, far = draw(st.integers(0, 3)), *draw(st.sampled_from([(0, 2), (0, 3), (1, 3)]))
        cells = [(step, lane) if "of" in relation else (lane, step) for step in (near, far)]
        boxes = [draw(box_in(cell)) for cell in cells]
    else:
        width, height, more = draw(st.integers(5, 20)), draw(st.integers(5, 20)), draw(st.integers(2, 5))
        sizes = [(height, width) if "same" in relation else (width + more, height), (width, height)]
        cells = draw(st.permutations(CELLS))
        boxes = [(25 * x, 25 * y, 25 * x + w, 25 * y + h) for (x, y), (w, h) in zip(cells, sizes, strict=False)]
    return boxes[::-1] if relation in ("right of", "below", "smaller than") else boxes


def written(boxes):
    return "\n".join(f"{name}: {', '.join(map(str, box))}" for name, box in boxes)


def names(boxes):
    return [name for name, _ in boxes]


def fault(objects, boxes, relations=()):
    """The feedback on a layout that must be rejected."""
    verdict = grade(objects, list(relations), written(boxes))
    assert (verdict.reward, verdict.outcome) == (0, "wrong")
    return verdict.feedback


def read(path, **source):
    return read_for(Layout(), Source(path=str(path), **source))


@given(scattered(), st.data())
def test_the_right_objects_apart_are_accepted_in_any_order(boxes, data):
    verdict = grade(names(boxes), [], written(data.draw(st.permutations(boxes))))
    assert (verdict.reward, verdict.outcome) == (1, "correct")


@given(scattered(least=2))
def test_a_box_too_few_or_too_many_is_named(boxes):
    (name, _), *rest = boxes
    others = names(rest).count(name)
    few = f"Count: {others} of {name}, where the prompt has {others + 1}."
    many = f"Count: {others + 1} of {name}, where the prompt has {others}."
    assert fault(names(boxes), rest) == (few if others else f"Object: the {name} is missing.")
    assert fault(names(rest), boxes) == (many if others else f"Object: the prompt has no {name}.")


@given(scattered(), st.integers(0, 1), st.integers(-4, 4))
def test_a_thin_flat_or_inverted_box_is_rejected(boxes, axis, side):
    (name, box), *rest = boxes
    box = list(box)
    box[axis] = max(box[axis], 4)
    box[axis + 2] = min(box[axis] + side, 100)
    assert fault(names(boxes), [(name, box), *rest]).startswith(f"Box: the {name} needs")


@given(NAMES, box_in((1, 2)), st.integers(0, 3), st.integers(1, 500))
def test_a_box_off_the_canvas_is_rejected(name, box, edge, by):
    box = [(-by if edge < 2 else 100 + by) if number == edge else value for number, value in enumerate(box)]
    assert fault([name], [(name, box)]).startswith(f"Box: the {name} leaves the canvas")


@given(scattered(), NAMES, st.integers(0, 1))
def test_a_box_on_another_is_rejected(boxes, name, inset):
    left, top, right, bottom = boxes[0][1]
    boxes = [*boxes, (name, (left + min(inset, right - left - 5), top, right, bottom))]
    assert fault(names(boxes), boxes) == f"Stacked: the boxes of a {boxes[0][0]} and a {name} lie on one another."


def test_a_box_may_lie_within_a_larger_one_of_another_name():
    large, small = (0, 0, 90, 90), (10, 10, 30, 30)
    assert grade(["table", "cup"], [], written([("table", large), ("cup", small)])).reward == 1
    assert fault(["cup", "cup"], [("cup", large), ("cup", small)]).startswith("Stacked")


@pytest.mark.parametrize("relation", SPATIAL + SCALE)
@given(data=st.data())
def test_a_relation_is_accepted_and_every_other_of_its_skill_rejected(relation, data):
    objects = data.draw(st.lists(NAMES, min_size=2, max_size=2, unique=True))
    boxes = list(zip(objects, data.draw(related(relation)), strict=True))
    assert grade(objects, [f" {relation} ".join(objects)], written(boxes)).reward == 1
    skill, family = ("Spatial", SPATIAL) if relation in SPATIAL else ("Scale", SCALE)
    for other in set(family) - {relation}:
        feedback = fault(objects, boxes, [f" {other} ".join(objects)])
        assert feedback.startswith(f"{skill}: the {objects[0]} is not") and f"{other} the {objects[1]}." in feedback


@given(st.sampled_from(CELLS).flatmap(box_in), st.sampled_from(CELLS).flatmap(box_in))
def test_no_layout_meets_two_relations_of_a_skill(one, other):
    for family in (SPATIAL, SCALE):
        rewards = [grade(["dog", "tv"], [f"dog {r} tv"], written([("dog", one), ("tv", other)])).reward for r in family]
        assert sum(rewards) <= 1


def test_a_relation_holds_for_all_of_two_names_and_for_some_pair_of_one():
    boxes = [("dog", (0, 0, 20, 20)), ("tv", (40, 0, 60, 20)), ("dog", (80, 0, 100, 20))]
    assert fault(names(boxes), boxes, ["dog left of tv"]).startswith("Spatial")
    assert fault(names(boxes), boxes, ["dog above dog"]).startswith("Spatial")
    assert grade(names(boxes), ["dog left of dog"], written(boxes)).reward == 1


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        ("Here it is:\n```\n1. **Bus**: [0, 0, 40.5, 40]\n2. bus 2 (50,50,90,90)\n```", "correct"),
        ("Buses: (0, 0, 40, 40), (50, 50, 90, 90)", "correct"),
        ("bus: 0, 0, 40, 40\r\nthe bus: 50, 50, 90, 90.", "correct"),
        ("bus: 0, 0, 0.4, 0.4\nbus: 0.5, 0.5, 0.9, 0.9", "wrong"),
        (f"bus: 0, 0, 40, 40\nbus: 50, 50, 90, {'9' * 400}", "wrong"),
        ("bus: 0, 0, 40, 40\n" * 5000, "wrong"),
        ("bus: 0, 0, 40, 40\nbus: 50, 50, 90, 90\nbus: 1, 2, 3, 4, 5", "unparsed"),
        ("0, 0, 40, 40\n50, 50, 90, 90", "unparsed"),
        ("Two buses.", "unparsed"),
        ("1," * 2**18, "unparsed"),
    ],
    ids=lambda text: text[:20],
)
def test_replies(reply, outcome):
    assert grade(["bus", "bus"], [], reply).outcome == outcome


@given(st.lists(st.sampled_from(["dog", ":", "\n", ", ", "-", ".", "7", "250", "0, 0, 9, "])).map("".join))
def test_any_reply_is_graded_and_sketched_within_the_canvas(reply):
    assert grade(["dog", "dog"], ["dog bigger than dog"], reply).feedback
    assert all(0 <= b.left <= b.right <= 1 and 0 <= b.top <= b.bottom <= 1 for b in Layout.sketch(reply))


def test_a_sketch_is_on_the_unit_canvas():
    boxes = Layout.sketch("Dog: 10, 20, 50, 60\ntv: 120, 50, 75, -5")
    assert boxes == [Box("dog", 0.1, 0.2, 0.5, 0.6), Box("tv", 0.75, 0, 1, 0.5)]


def test_generated_prompts_are_solved_repeatable_and_apart():
    sets = {split: read("generated", split=split, limit=200) for split in set(SPLITS)}
    for tasks in sets.values():
        assert {task.row["skill"] for task in tasks} == {"object", "count", "spatial", "scale"}
        assert len({task.question for task in tasks}) == 200
        assert all(Layout().grade(task, task.solution).reward == 1 for task in tasks)
    held = Counter(key for tasks in sets.values() for key in {tuple(sorted(t.row["objects"])) for t in tasks})
    assert set(held.values()) == {1}
    assert read("generated", split="test", limit=20) == sets["test"][:20]
    assert read_for(Layout(seed=1), Source(path="generated", limit=20)) != sets["train"][:20]


@pytest.mark.parametrize("split", ["warm_start", "validation", "test"])
def test_the_small_splits_hold_the_most_that_can_be_asked_for(split):
    assert len(list(generate(split, MAX_PROMPTS, 0))) == MAX_PROMPTS


def test_vpevals_prompts_can_be_met_and_share_no_object_with_generated_ones(data):
    for name, count, skill in [("object_new", 400, "object"), ("count_new", 2560, "count")]:
        tasks = read(data / f"vpeval/{name}.json")
        assert len(tasks) == count and {task.row["skill"] for task in tasks} == {skill}
        assert not {word.removesuffix("s") for task in tasks for word in task.question.split()} & set(NOUNS)
        for task in tasks:
            boxes = [(name, (25 * n, 0, 25 * n + 20, 20)) for n, name in enumerate(task.row["objects"])]
            assert Layout().grade(task, written(boxes)).reward == 1
    with pytest.raises(UserError, match="row 1: it names no objects"):
        read(data / "vpeval/text_new.json")


def test_vpevals_programs_give_the_relations_that_their_prompts_state(data):
    tasks = [task for task in read(data / "vpeval/sd_21_paintskill.json") if task.row["skill"] == "spatial"]
    assert len(tasks) == 13
    for task in tasks:
        first, _, stated = task.question.partition("; ")[2].partition(" is ")
        way, _, second = stated.replace(" to ", " ").partition(" ")
        x, y = {"left": (0, 40), "right": (80, 40), "above": (40, 0), "below": (40, 80)}[way]
        boxes = (x, y, x + 20, y + 20), (40, 40, 60, 60)
        replies = [written(zip(order, boxes, strict=True)) for order in ([first, second], [second, first])]
        assert [Layout().grade(task, reply).reward for reply in replies] == [1, 0]


def test_in_a_skill_file_the_second_object_holds_the_relation_and_depth_is_left_out(tmp_path):
    seconds = [{"relation": "left_0"}, {"relation": "behind_0"}, {"relation": None, "scale": "same"}]
    rows = [{"text": "?", "objects": [{"coconame": "tv"}, {"coconame": "dog"} | second]} for second in seconds]
    (path := tmp_path / "spatial_new.json").write_text(json.dumps({"data": rows}))
    tasks = read_for(Layout(), Source(path=str(path)), note=(notes := []).append)
    assert [task.row["relations"] for task in tasks] == [["dog left of tv"], ["dog same size as tv"]]
    assert "left out 1" in notes[0] and "behind" in notes[0]


@pytest.mark.parametrize("cell", ["Dog, dog, a TV", "dog; dog; tv;", "['dog', 'dog', 'tv']", '["dog", "dog", "tv"]'])
def test_a_cell_holds_a_list(tmp_path, cell):
    (task,) = read(write_jsonl(tmp_path / "a.jsonl", [{"prompt": "?", "objects": cell, "relations": "TV above a dog"}]))
    assert task.row == {"objects": ["dog", "dog", "tv"], "relations": ["tv above dog"], "skill": "spatial"}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({}, "no `objects`"),
        ({"objects": "2 dogs"}, "without digits, one for each box"),
        ({"objects": "['dog'"}, "opens a list"),
        ({"objects": "dog, tv", "relations": "dog near tv"}, "should join two of `objects` by: left of"),
        ({"objects": "dog, tv", "relations": "dog above cat"}, "should join two"),
    ],
)
def test_bad_rows_are_named(tmp_path, row, message):
    with pytest.raises(UserError, match=f"line 1: .*{message}"):
        read(write_jsonl(tmp_path / "a.jsonl", [{"prompt": "?"} | row]))


@pytest.mark.parametrize(("source", "message"), [({"split": "tset"}, "'test'"), ({"limit": 10**6}, "lower `limit`")])
def test_bad_generated_sources_are_named(source, message):
    with pytest.raises(UserError, match=message):
        read("generated", **source)


def test_what_tasks_prints_can_be_graded(tmp_path):
    rows = map(json.loads, reasonray("tasks", "--env", "layout", "generated", "--limit", 8).stdout.splitlines())
    answers = write_jsonl(tmp_path / "a.jsonl", [row | {"response": row["solution"]} for row in rows])
    verdicts = map(json.loads, reasonray("grade", "--env", "layout", answers).stdout.splitlines())
    assert [verdict["outcome"] for verdict in verdicts] == ["correct"] * 8


def test_the_reflector_hears_the_failed_constraint_and_its_repair_is_trained_on(job, roomy, tmp_path):
    wrong, right = "dog: 0, 50, 20, 70\ntv: 0, 0, 20, 20", "dog: 0, 0, 20, 20\ntv: 0, 50, 20, 70"

    def script(prompt, adapter, rng):
        return right if "Spatial: the dog is not above the tv." in prompt else wrong

    row = {"prompt": "a dog on a tv", "objects": "dog, tv", "relations": "dog above tv"}
    tasks = {"train": str(write_jsonl(tmp_path / "a.jsonl", [row]))}
    settings = {"model": roomy, "env": "layout", "tasks": tasks, "method": "rerest", "rounds": 1}
    run = ScriptedRun(job | settings, script=script).go()
    (example,) = run.rows("examples", role="generator")
    assert trained_text(run, example).endswith(f"a dog on a tv>\n<assistant\n[{right}>]")


def test_the_gpu_job_passes_check(data, roomy, pytestconfig):
    files = {"count": "count_new", "spatial": "sd_21_paintskill", "scale": "object_new"}
    local = [f"tasks.eval.{name}.path={data}/vpeval/{file}.json" for name, file in files.items()]
    job = load_job(pytestconfig.rootpath / "jobs/rerest-layout.yaml", [f"model={roomy}", "gpus=1", *local])
    said = describe(job)
    assert "4,500 in tasks.train" in said and "2,560 in tasks.eval.count" in said, said
