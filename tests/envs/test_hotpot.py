import json

import pytest

from reasonray.config.schema import Source
from reasonray.core.errors import UserError
from reasonray.envs.common.react import with_turns
from reasonray.envs.hotpot import Hotpot
from reasonray.envs.hotpot.documents import MAX_SENTENCE
from reasonray.envs.runtime.read import read_for
from reasonray.tasks.read import MAX_RESPONSE
from tests.envs.known_cases import CASES, misgraded
from tests.support.command import reasonray
from tests.support.scripted_runs import ScriptedRun, write_jsonl

PAGES = [
    ["Mira Holt", ["Mira Holt is a painter.", " She was born in Eskdal.", " She paints boats."]],
    ["Eskdal", ["Eskdal is a town.", " One.", " Two.", " Three.", " The river is cold.", " That river is the Lenne."]],
    ["Holt &amp; Sons", ["A maker of boats."]],
]
ROW = {"question": "Which river runs through Mira Holt's birthplace?", "answer": "the River Lenne", "context": PAGES}
DIFFERENT = [(".5", "5"), ("2-1", "21"), ("3:45", "345"), ("1,5", "15"), ("C++", "C"), ("B-", "B"), ("-$5", "$5")]


@pytest.fixture
def episode(tmp_path):
    def opened(row=ROW, **options):
        env = Hotpot(**options)
        (task,) = read_for(env, Source(path=str(write_jsonl(tmp_path / "task.jsonl", [row]))))
        env.start()
        return lambda: env.open(task)

    return opened


def test_search_and_lookup(episode):
    session = episode(max_steps=20)()
    for action, observation in [
        ("Lookup[river]", "No page is open. Search for one first."),
        ("Search[the painter Holt]", "No page has that title. Similar: Mira Holt; Holt & Sons"),
        ('Search[" NEAR( * zzz]', "No page has that title."),
        ("Search[]", "No page has that title."),
        ("Thought: Not Finish[x] yet.\nAction 2: search[holt & sons]\nAction: Finish[x]", "A maker of boats."),
        ("**Action:** `Search[Eskdal]`", "Eskdal is a town. One. Two. Three. The river is cold."),
        ("Lookup[River]", "(1 of 2) The river is cold."),
        ("Lookup[river]", "(2 of 2) That river is the Lenne."),
        ("Lookup[river]", "No more results."),
        ("Lookup[painter]", "That is not on this page."),
        (
            "Thought: I could Finish[Lenne].",
            "That is not an action. Write Search[title], Lookup[word] or Finish[answer].",
        ),
    ]:
        assert session.step(action) == f"Observation: {observation}"


def test_each_episode_has_its_own_page_in_a_shared_index(episode, tmp_path):
    start = episode(documents=str(tmp_path / "task.jsonl"))
    one, two = start(), start()
    one.step("Search[Eskdal]"), two.step("Search[Mira Holt]")
    assert "(1 of 2)" in one.step("Lookup[river]") and "not on this page" in two.step("Lookup[river]")


@pytest.mark.parametrize(
    ("gold", "answer", "reward", "outcome"),
    [
        ("the River Lenne", "river  Lenne.", 1, "correct"),
        ("the River Lenne", "Lenne", 2 / 3, "wrong"),
        ("Lenne", "Lenne or Rhine", 0.5, "wrong"),
        ("the River Lenne", "Rhine", 0, "wrong"),
        ("Lenne", "", 0, "unparsed"),
        ("yes", "yes and no", 0, "wrong"),
        ("The The", "a", 0, "wrong"),
        *((gold, answer, 0, "wrong") for gold, answer in DIFFERENT),
        *((answer, gold, 0, "wrong") for gold, answer in DIFFERENT),
        ("Vitamin A", "vitamin", 2 / 3, "wrong"),
        ("22", "2²", 0, "wrong"),
        ("31/2", "3½", 0, "wrong"),
        ("1,200", "1200", 1, "correct"),
        ("$3.5", "3.5.", 1, "correct"),
        ("-5", "\u22125", 1, "correct"),
        ("1990\u20131995", "1990-1995", 1, "correct"),
        ("U.S.", "the US", 1, "correct"),
        ("O\u2019Neil", "O'Neil", 1, "correct"),
        ("F-16", "F16", 1, "correct"),
        ("May 5, 1990", "**May 5 1990**", 1, "correct"),
        ("[REC] 2", "[REC] 2", 1, "correct"),
    ],
)
def test_exact_match_and_f1(episode, gold, answer, reward, outcome):
    verdict = episode(ROW | {"answer": gold})().step(f"Finish[{answer}]")
    assert (verdict.reward, verdict.outcome) == (pytest.approx(reward), outcome) and "Lenne" not in verdict.feedback


def test_known_cases():
    assert misgraded(Hotpot(), CASES / "hotpot-numbers.jsonl") == []


def test_the_last_step_may_finish_and_is_otherwise_truncated(episode):
    start = episode(max_steps=2)
    for last, outcome in [("Finish[River Lenne]", "correct"), ("Lookup[river]", "truncated")]:
        (session := start()).step("Search[Eskdal]")
        assert session.step(last).outcome == outcome


def test_the_users_own_documents(episode, tmp_path):
    (folder := tmp_path / "notes").mkdir()
    (folder / "Leave_policy.MD").write_text("# Leave\n\nAsk J. Ruiz first. Staff get 25 days.\n" + "\nlong " * 5000)
    (sheet := tmp_path / "more.csv").write_text("Title;Text\nParking;Use lot B.\nParking;Bicycles go inside.\n")
    session = episode({"question": "How many days?", "answer": "25"}, documents=[str(folder), str(sheet)])()
    assert session.step("Search[days for staff]").endswith("Similar: Leave_policy")
    assert len(session.step("Search[leave policy]")) < 5 * MAX_SENTENCE
    assert session.step("Lookup[Ruiz]").endswith("(1 of 1) Ask J. Ruiz first.")
    assert session.step("Search[Parking]").endswith("Use lot B. Bicycles go inside.")


@pytest.mark.parametrize(
    ("change", "documents", "message"),
    [
        ({"context": None}, None, "no `context`"),
        ({"context": "Some text."}, None, "title, sentences"),
        ({"answer": ""}, None, "no answer"),
        ({"actions": "['Search[x]'"}, None, "opens a list"),
        ({}, "absent.jsonl", "absent.jsonl: no such file"),
        ({"context": None}, "task.jsonl", "line 1: a document has a `title` and a `text`"),
    ],
)
def test_bad_input_is_named(episode, tmp_path, change, documents, message):
    with pytest.raises(UserError, match=message):
        episode(ROW | change, documents=documents and str(tmp_path / documents))


def test_grade_takes_a_list_a_cell_or_a_transcript(tmp_path):
    transcript = (
        "Thought 1: Who?\nAction 1: Search[Mira Holt]\nObservation 1: A painter.\nFinish[x]\n"
        "Thought 2: Done.\nAction 2: Finish[River Lenne]"
    )
    actions = ["Search[Eskdal]", "Finish[River Lenne]"]
    replies = [{"actions": form} for form in (actions, json.dumps(actions), str(actions), "\n".join(actions))]
    replies += [{"response": text} for text in (transcript, "<think>\nAction: Finish[x]\n</think>Finish[River Lenne]")]
    rows = [ROW | reply for reply in [*replies, {"actions": actions[:1]}]]
    result = reasonray("grade", "--env", "hotpot", write_jsonl(tmp_path / "a.jsonl", rows))
    assert [json.loads(line)["outcome"] for line in result.stdout.splitlines()] == ["correct"] * 6 + ["truncated"]


@pytest.mark.parametrize(("name", "count"), [("distractor_200.jsonl", 200), ("dev_distractor_100_hf.json", 100)])
def test_published_questions_find_their_pages_in_the_whole_set(data, name, count):
    env = Hotpot(documents=(path := str(data / "hotpotqa" / name)))
    tasks, found = read_for(env, Source(path=path)), 0
    env.start()
    for task in tasks:
        facts, session = task.row["supporting_facts"], env.open(task)
        titles = facts["title"] if isinstance(facts, dict) else [title for title, _ in facts]
        similar = session.step(f"Search[{task.question}]")
        found += any(title in similar for title in titles)
        assert "No page has" not in session.step(f"Search[{titles[0]}]")
        assert session.step(f"Finish[{task.answer}]").outcome == "correct"
    assert len(tasks) == count and found > 0.85 * count


def test_a_round_trains_on_the_models_turns_and_never_on_an_observation(job, tmp_path):
    def script(prompt, adapter, rng):
        searched = "born in Eskdal" in prompt
        return "Action: Finish[River Lenne]" if searched else "Action: Search[Mira Holt]\nObservation: invented"

    tasks = {"train": str(write_jsonl(tmp_path / "hops.jsonl", [ROW]))}
    settings = {"env": "hotpot", "tasks": tasks, "rounds": 1, "roles": {"generator": {"system": "Look it up."}}}
    run = ScriptedRun(job | settings, script=script).go()
    (example,) = run.rows("examples")
    trained = run.backend.renderer.decode(
        [i for i, on in zip(example["input_ids"], example["loss_mask"], strict=True) if on]
    )
    assert trained == "Action: Search[Mira Holt]<|im_end|>Action: Finish[River Lenne]<|im_end|>"


def test_a_label_inside_a_thought_is_not_the_action(episode):
    start = episode()
    assert start().step("Thought: my last action: to end.\nAction: Finish[River Lenne]").outcome == "correct"
    assert start().step("Thought: Not Action: Finish[River Lenne].\nAction: Finish[Rhine]").outcome == "wrong"
    assert start().step("Thought: Done. Action: Finish[River Lenne]").outcome == "correct"


@pytest.mark.parametrize("label", ["", "**Action:** ", "Thought: my next action: go.\nAction: "])
def test_a_transcript_keeps_the_turns_after_an_observation(label):
    turns = [f"{label}Search[Eskdal]", f"{label}Finish[Lenne]"]
    assert with_turns({"response": "\nObservation: A town.\n".join(turns)})["actions"] == turns


def test_a_transcript_is_read_up_to_the_limit():
    text = "a\n" * (MAX_RESPONSE // 2 - 10) + "Action: Finish[x]"
    assert with_turns({"response": text})["actions"] == [text]
    with pytest.raises(ValueError, match="at most 1,048,576"):
        with_turns({"response": text * 2})
