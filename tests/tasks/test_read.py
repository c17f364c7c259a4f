import datetime
import gzip
import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from reasonray import UserError
from reasonray.config.schema import Source
from reasonray.envs.countdown import Countdown
from reasonray.envs.math import Math
from reasonray.envs.runtime.read import read_for
from reasonray.tasks import json_rows, limits
from reasonray.tasks.limits import MAX_ROW
from reasonray.tasks.read import MAX_RESPONSE, read_tasks

CLEAN = [("1", "Half of 1, in écus?", "0.50"), ("2", "Agent\nnumber?", "007")]
ROWS = [{"question": question, "answer": answer} for _, question, answer in CLEAN]
CSV = 'question,answer\n"Half of 1, in écus?",0.50\n"Agent\nnumber?",007\n'
JSONL = "".join(json.dumps(row) + "\n" for row in ROWS)
XML = (
    '<Set><Problem id="1"><Question>Half of 1, in écus?</Question><Answer>0.50</Answer></Problem>'
    '<Problem id="2"><Question>Agent\nnumber?</Question><Answer> 007 </Answer></Problem></Set>'
)
CELLS = [["question", "answer"], [CLEAN[0][1], (0.5, "0.00")], [CLEAN[1][1], "007"]]


def workbook(**sheets):
    """A cell is a value, or a value and its format."""
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for r, row in enumerate(rows, 1):
            for c, cell in enumerate(row, 1):
                value, form = cell if isinstance(cell, tuple) else (cell, "General")
                sheet.cell(r, c, value).number_format = form
    book.save(content := io.BytesIO())
    return content.getvalue()


def chat(*texts, roles=("user", "assistant")):
    return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def read(path, content=None, **source):
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    tasks = read_tasks(Source(path=str(path), **source), Math().prepare)
    return [(task.id, task.question, task.answer) for task in tasks]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv", CSV),
        ("T.CSV", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("t.csv", CSV.replace("\n", "\r")),
        ("t.csv", 'question;answer\nHalf of 1, in écus?;0.50\n"Agent\nnumber?";007'),
        ("t.tsv", 'question\tanswer\nHalf of 1, in écus?\t0.50\n"Agent\nnumber?"\t007'),
        ("t.csv", "Problem\nTerm 2,\n\n" + CSV + ",\n\n"),
        ("t.csv", CSV.replace("question,answer", " Problem , Final Answer ,")),
        ("t.csv", CSV.replace('"Agent', 'question,answer\n"Agent')),
        ("t.csv", "Task,Week 3\n" + CSV),
        ("t.xlsx", workbook(tasks=[["Task", "Week 3"], *CELLS])),
        ("t.jsonl", JSONL),
        ("t.jsonl", "\ufeff\n" + JSONL.replace("\n", "\r\n\r\n")),
        ("t.jsonl", JSONL.replace('"0.50"', "0.50")),
        ("t.json", JSONL),
        ("t.json", json.dumps(ROWS, indent=2)),
        ("t.jsonl.gz", gzip.compress(JSONL.encode())),
        ("t.xml", XML),
        ("t.xml", XML.replace('<Problem id="2">', '<Extra id="2">').replace("Problem></Set", "Extra></Set")),
        ("t.csv", CSV.replace("answer", "answer,,").replace("0.50", "0.50,,a note")),
        ("t.xlsx", workbook(tasks=CELLS)),
        ("t.xlsx", workbook(tasks=[*CELLS, [(None, "0.00"), (None, "0.00")]])),
        ("t.xlsx", workbook(notes=[["Read me"]], tasks=[["Problem"], [], *([None, *row] for row in CELLS), [None]])),
        ("t.xlsx", workbook(tasks=[CELLS[0], [*CELLS[1], None, "a note"], [], CELLS[2]])),
        ("t.jsonl", jsonl(*({"messages": chat(q, a)} for _, q, a in CLEAN))),
        ("t.jsonl", jsonl(*({"prompt": chat([{"type": "text", "text": q}]), "answer": a} for _, q, a in CLEAN))),
        ("t.tsv", "Messages\tAnswer\n" + "".join(f"{json.dumps(chat(q, 'No.'))}\t{a}\n" for _, q, a in CLEAN)),
    ],
    ids=lambda value: value if len(value) < 12 else "",
)
def test_files_as_people_save_them(tmp_path, name, content):
    assert read(tmp_path / name, content) == CLEAN


def test_parquet_a_uri_and_a_data_set(tmp_path):
    (folder := tmp_path / "set").mkdir()
    pq.write_table(pa.Table.from_pylist(ROWS), folder / "test.parquet")
    assert read(folder / "test.parquet") == read((folder / "test.parquet").as_uri()) == CLEAN
    assert read(folder, split="test") == CLEAN  # through `datasets`, as a Hub name is
    with pytest.raises(UserError, match=r"Hub data set.*test"):
        read(folder, split="dev")


def test_a_mapping_overrides_the_usual_names(tmp_path):
    content = "id,question,Story,answer,Result\na,no,What?,no,4\n"
    assert read(tmp_path / "t.csv", content, columns={"question": "story", "answer": "Result"}) == [("a", "What?", "4")]


def test_zero_is_an_answer_and_an_id(tmp_path):
    assert read(tmp_path / "t.jsonl", '{"id": 0, "question": "q", "answer": 0}') == [("0", "q", "0")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", None, ": no such file"),
        ("t.csv", "", ": holds no tasks"),
        ("t.csv", "question,answer\n", ": holds no tasks"),
        ("t.csv", CSV + "Third?,\n", ", line 5: no answer"),
        ("t.csv", "question,answer\nq,#DIV/0!\n", ", line 2: no answer"),
        ("t.csv", "question;answer\nq;1,5\n", ", line 2: the answer 1,5 is ambiguous"),
        ("t.csv", "question,answer\nq,1,200\n", ", line 2: 3 cells under 2 column names"),
        ("t.csv", 'question,answer\n"q,1\nr,2\n', ", line 2: not valid CSV"),
        ("t.csv", "question,answer,answer\nq,1,2\n", "two columns are named 'answer'"),
        ("t.csv", "story,result\nq,1\n", "no question column among story, result"),
        ("t.csv", CSV.encode("cp1252"), "not UTF-8"),
        ("t.jsonl", JSONL + '\n{"question": "q",\n' + JSONL, ", line 4: not valid JSON"),
        ("t.jsonl", JSONL + '{"question": "q", "answer": null}', ", line 3: no answer"),
        ("t.jsonl", '{"question": " ", "answer": 1}', ", line 1: the question is empty"),
        ("t.jsonl", '{"question": "q", "answer": [1, 2]}', "'answer' should be text or a number"),
        ("t.jsonl", '{"id": 1, "question": "q", "answer": 1}\n' * 2, ", line 2: the id '1' is also that of line 1"),
        ("t.json", "[1]", ", row 1: a task is a JSON object"),
        ("t.parquet", "not parquet", "Parquet"),
        ("t.docx", "text", "not a .jsonl"),
        ("t.xlsx", CSV, "not readable as an .xlsx workbook"),
        ("t.xlsx", workbook(a=CELLS, b=CELLS), "tasks stand on the sheets a, b"),
        ("t.xlsx", workbook(a=[*CELLS, ["q", (datetime.date(2024, 3, 4), "m/d/yy")]]), ", row 4: 'answer' is the date"),
        ("t.xlsx", workbook(a=[["question", "b"], ["q", (datetime.date(2024, 3, 4), "d-mmm")]]), "'b' is the date"),
        ("t.xml", XML[:-3], "not valid XML"),
        ("t.xml", XML.replace("<Question>Half of 1, in écus?</Question>", ""), ", row 1: no question column"),
        ("t.json", json.dumps({"data": ROWS}), ", line 1: no question column among data; if 'data' lists the tasks"),
        ("t.csv", "messages,answer\nHello,1\n", ", line 2: 'messages' should be a JSON list"),
        ("t.xlsx", workbook(a=[*CELLS, ["Total", 7.5]]), ", row 4: a row of totals"),
        ("t.csv", "question,answer,\nq,1,200\n", ", line 2: 3 cells under 2 column names"),
        ("t.jsonl", '{"question": "q", "answer": 1, "answer": 2}', "the key 'answer' has two values"),
        ("t.json", f"[{json.dumps(ROWS[0])},\n{json.dumps(ROWS[1])}", ", line 2: not valid JSON"),
        ("t.xlsx", workbook(a=[*CELLS, ["q", "=1+1"]]), ", row 4: 'answer' is a formula without a saved value"),
        ("t.xlsx", workbook(a=[*CELLS, ["#REF!", 2]]), ", row 4: 'question' is #REF!"),
        ("t.jsonl", jsonl({"messages": chat("q", "It is 3, or 4.")}), ", line 1: no answer"),
    ],
    ids=lambda value: value if value and len(value) < 40 else "",
)
def test_bad_files_are_named_with_their_row(tmp_path, name, content, message):
    with pytest.raises(UserError) as error:
        read(tmp_path / name, content)
    assert str(error.value).startswith(str(tmp_path / name)) and message in str(error.value)


def test_an_instruction_keeps_its_input(tmp_path):
    content = "instruction,input,output\nAdd.,2 and 3,5\nName one.,,1\n"
    assert read(tmp_path / "t.csv", content) == [("1", "Add.\n\n2 and 3", "5"), ("2", "Name one.", "1")]


def test_a_workbooks_numbers_read_as_typed_and_are_never_rounded(tmp_path):
    cells = {
        "7": 7.0,
        "0.3": 0.1 + 0.2,
        "0.00001": 1e-5,
        "007": (7, "000"),
        "1,200": (1200, "#,##0"),
        "3/4": (0.75, "# ?/?"),
        "7%": (0.07, "0%"),
        "3.14159": (3.14159, "0.00"),
        "5:45": (datetime.time(5, 45), "h:mm"),
    }
    content = workbook(old=CELLS, new=[["question", "answer"], *(["q", cell] for cell in cells.values())])
    assert [answer for *_, answer in read(tmp_path / "t.xlsx", content, split="new")] == list(cells)


def test_a_chats_reply_is_a_solution_or_a_response(tmp_path):
    rows = [
        {"messages": chat("Be brief.", "q", "So \\boxed{4}.", roles=("system", "user", "assistant"))},
        {"messages": chat("q", "5"), "answer": 4},
        {"question": "q", "answer": 4, "messages": chat("other")},
    ]
    (path := tmp_path / "t.jsonl").write_text(jsonl(*rows))
    assert [(t.question, t.answer, t.solution, t.row) for t in read_for(Math(), Source(path=str(path)))] == [
        ("q", "4", "So \\boxed{4}.", {"system": "Be brief."}),
        ("q", "4", None, {"response": "5"}),
        ("q", "4", None, {"messages": chat("other")}),
    ]


def test_rows_and_responses_have_limits(tmp_path):
    half = "x" * (MAX_ROW // 2)
    for name, content in [
        ("t.jsonl", jsonl({"question": half, "answer": 1, "notes": [half]})),
        ("t.csv", f"question,answer\n{half}{half}x,1\n"),
    ]:
        with pytest.raises(UserError, match=r"line \d: a row may hold at most 16,777,216 characters"):
            read(tmp_path / name, content)
    rows = [{"question": "q", "answer": 1, "response": "x" * (MAX_RESPONSE + more)} for more in (0, 1)]
    (path := tmp_path / "t.jsonl").write_text(jsonl(*rows))
    with pytest.raises(UserError, match="line 2: a response may hold at most 1,048,576 characters"):
        read_for(Math(), Source(path=str(path)), graded=True)


def test_a_header_needs_no_question_column_and_no_row_displaces_it(tmp_path):
    (tmp_path / "t.csv").write_text('Puzzles,Easy\nnums,target\n"3,5",8\n')
    (tmp_path / "t.xlsx").write_bytes(workbook(a=[["Task"], ["nums", "target"], ["3,5", 8]]))
    for name in ("t.csv", "t.xlsx"):
        assert [task.row["nums"] for task in read_for(Countdown(), Source(path=str(tmp_path / name)))] == [[3, 5]]
    assert read(tmp_path / "t.csv", "question,answer,topic\ninput,output,label\n") == [("1", "input", "output")]


def test_xml_keeps_markup_and_repeated_elements(tmp_path):
    (path := tmp_path / "t.xml").write_text(
        "<set><item><question>Is x<sup>2</sup> even?</question><tag>a</tag><tag>b</tag>"
        "<options><option>yes</option><option>no</option></options></item></set>"
    )
    (task,) = read_tasks(Source(path=str(path)), lambda task: task)
    assert (task.question, task.row) == ("Is x<sup>2</sup> even?", {"tag": ["a", "b"], "options": ["yes", "no"]})


def test_a_narrow_float_in_parquet_reads_as_typed(tmp_path):
    pq.write_table(pa.table({"question": [b"q"], "answer": pa.array([0.1], pa.float32())}), tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet") == [("1", "q", "0.1")]


def test_a_row_without_its_answer_is_not_given_another_column(tmp_path):
    rows = [{"question": "q", "answer": 4, "label": 2}, {"question": "r", "label": 2}]
    for order in (rows, rows[::-1]):
        with pytest.raises(UserError, match="line 2: some rows have 'answer' and 'label', and others only 'label'"):
            read(tmp_path / "t.jsonl", jsonl(*order))
    assert len(read(tmp_path / "t.jsonl", jsonl(rows[0], {"problem": "r", "gold": 1}))) == 2


@pytest.mark.parametrize("chunk", [1, 2, 3, 7, 50])
def test_json_reads_the_same_wherever_its_buffer_ends(monkeypatch, chunk):
    monkeypatch.setattr(json_rows, "_CHUNK", chunk)
    rows = [{"q": 'a "b" \U0001f600\n' * n, "n": [-1.5e-7, True, None, {"deep": -float("inf")}]} for n in range(5)]
    for text in (jsonl(*rows), json.dumps(rows), json.dumps(rows, indent=1)):
        assert [row for _, row in json_rows.json_rows("t", io.StringIO(text))] == rows
    with pytest.raises(UserError, match="t, line 7: not valid JSON"):
        list(json_rows.json_rows("t", io.StringIO(jsonl(*rows) + '\n{"q": tru}\n' + jsonl(*rows))))


@pytest.mark.parametrize("stray", [None, "a note"])
def test_a_stray_cell_in_the_last_corner_is_passed_over(tmp_path, stray):
    book = openpyxl.load_workbook(io.BytesIO(workbook(tasks=CELLS)))
    book["tasks"].cell(1_048_576, 16_384, stray).number_format = "0.00"
    book.save(tmp_path / "t.xlsx")
    assert read(tmp_path / "t.xlsx") == CLEAN


def saved(path, count, question="q"):
    rows = [{"question": question, "answer": "1"}] * count
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path)
    elif path.suffix == ".xlsx":
        path.write_bytes(workbook(a=[["question", "answer"], *([question, 1] for _ in rows)]))
    else:
        texts = {"csv": "question,answer\n" + f'"{question}",1\n' * count, "jsonl": jsonl(*rows)}
        content = texts.get(path.name.split(".")[1], json.dumps(rows)).encode()
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return Source(path=str(path))


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.jsonl", "t.jsonl.gz", "t.json", "t.parquet"])
def test_a_source_past_a_limit_is_refused_before_its_first_task(tmp_path, monkeypatch, name):
    monkeypatch.setattr(limits, "MAX_ROWS", 10)
    monkeypatch.setattr(limits, "MAX_BYTES", 3 * 2**20)
    prepared = []
    # Lines and braces inside a row are not rows.
    assert len(read_tasks(saved(tmp_path / name, 10, "{a}\n{b}"), lambda task: task)) == 10
    with pytest.raises(UserError, match=f"{name}: a source may hold at most 2,000,000 rows"):
        read_tasks(saved(tmp_path / name, 11), prepared.append)
    assert len(read(tmp_path / name, limit=2)) == 2

    monkeypatch.setattr(limits, "MAX_ROWS", 10_000)
    with pytest.raises(UserError, match=f"{name}: a source may hold at most 2 GiB, unpacked"):
        read_tasks(saved(tmp_path / name, 4000, "q" * 1000), prepared.append)
    assert len(read(tmp_path / name, limit=2)) == 2 and not prepared


def test_a_workbook_and_xml_have_a_limit_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_WHOLE", 50_000)
    saved(tmp_path / "t.xlsx", 1000)
    (tmp_path / "t.xml.gz").write_bytes(gzip.compress(XML.encode() + b" " * 50_000))
    for name in ("t.xlsx", "t.xml.gz"):
        assert (tmp_path / name).stat().st_size < 50_000
        with pytest.raises(UserError, match="a workbook or an XML file may hold at most 256 MiB, unpacked"):
            read(tmp_path / name)
