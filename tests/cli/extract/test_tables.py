import csv
import datetime
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from cli.extract.stub import completion

ROWS = [["id", "text"], ["007", "Name: Zoë ; one, two\nAge: 5"], ["8", 'Name: Bo said "hi"']]
CLEAN = 'id,text\n007,"Name: Zoë ; one, two\nAge: 5"\n8,"Name: Bo said ""hi"""\n'
SEMICOLONS = CLEAN.replace("d,t", "d;t").replace(',"', ';"')


def values(rows):
    return [[row["source"].partition("#")[2], *list(row.values())[1:]] for row in rows]


def save_workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    book.save(path)


EXPECTED = [["1", *ROWS[1], "Zoë", 5, [], "whole", ""], ["2", *ROWS[2], "Bo", None, [], "whole", ""]]


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        SEMICOLONS,
        f"sep=;\n{SEMICOLONS}",
        CLEAN.replace("d,t", "d\tt").replace(',"', '\t"').encode("utf-16"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("text", " TEXT\xa0"),
        CLEAN.replace("\n8", "\n\n,\n  \n8") + ",,\n",
        f"Survey of 2024, in full\n\n{CLEAN}",
        f"Text,\n{CLEAN}",
        CLEAN.replace("\n8", "\n\ufeffid,text\n8"),
        CLEAN.replace("t\n", "t,\n").replace('"\n', '",\n'),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(extract, files, saved):
    files({"t.csv": saved})
    assert values(extract("t.csv", "--column", "text")) == EXPECTED


def test_every_table_format_reads_the_same(extract, files):
    records = [dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]
    files({"t.jsonl": "\n\n".join(map(json.dumps, records))})
    pq.write_table(pa.Table.from_pylist(records), "t.parquet")
    save_workbook("t.xlsx", notes=[["Read me"]], data=[["A title"], [], *([None, *row] for row in ROWS)], hidden=ROWS)
    assert values(extract("t.jsonl", "t.parquet", "t.xlsx", "--column", "Text")) == EXPECTED * 3


def test_each_sheet_with_the_column_is_read(extract):
    save_workbook("t.xlsx", May=ROWS, June=ROWS[:2])
    assert [row["source"] for row in extract("t.xlsx", "--column", "text")] == [
        "t.xlsx[May]#1",
        "t.xlsx[May]#2",
        "t.xlsx[June]#1",
    ]


def test_one_column_may_hold_any_separator_unquoted(extract, files):
    files({"t.csv": 'text\nOne, two; three\n"Four, five"\n'})
    assert [row["text"] for row in extract("t.csv", "--column", "text")] == ["One, two; three", "Four, five"]


def test_a_bad_row_or_table_fails_alone(extract, files):
    files(
        {
            "a.csv": "id,text\n1,\n2,Hi, you\n3\n4,Name: Ada",
            "b.csv": "other\n1",
            "c.jsonl": '{"te\n{"text": "\\ud800"}\n{"text": 5}',
        }
    )
    rows = extract("a.csv", "b.csv", "c.jsonl", "--column", "text")
    reasons = ["no text", "3 cells and the header 2", "no text", "", "no column 'text'", "line 1", "line 2", ""]
    for row, reason in zip(rows, reasons, strict=True):
        assert reason in row["warnings"] and row["status"] == ("failed" if reason else "whole")
    assert [row["id"] for row in rows[:4]] == ["1", "2", "3", "4"]


@pytest.mark.parametrize(
    ("name", "saved", "message"),
    [
        ("t.csv", "Title\nid;body\n1;2", "no column 'text'; it has 'id', 'body'"),
        ("t.csv", "", "it is empty"),
        ("t.csv", "Text,TEXT\n1,2", "2 columns named 'text'"),
        ("t.csv", 'id,text\n1,a\n2,"open\n3,b', "t.csv:3: a quote is out of place"),
        ("t.csv", "text\nZoë".encode("cp1252"), "t.csv:2: this is not UTF-8"),
        ("t.jsonl", '{"body": 1}', "it has 'body'"),
        ("t.jsonl", '[\n{"text": 1},\n]', "one JSON object"),
        ("t.xlsx", "text", "t.xlsx: it cannot be read"),
        ("t.parquet", "text", "t.parquet: it cannot be read"),
        ("t.md", "text", "--column takes"),
    ],
)
def test_a_table_that_cannot_be_read_is_refused_with_the_cause(extract, files, name, saved, message):
    files({name: saved})
    assert extract(name, "--column", "text", status=2) is None and message in extract.errors


def read_back(path):
    if path.endswith(".xlsx"):
        sheet = openpyxl.load_workbook(path).active
        assert all(cell.data_type != "f" for row in sheet.iter_rows() for cell in row)
        return [list(row) for row in sheet.values]
    if path.endswith(".parquet"):
        table = pq.read_table(path)
        return [table.column_names, *(list(row.values()) for row in table.to_pylist())]
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


DAY = datetime.datetime(2024, 2, 29, 13, 30)


@pytest.mark.parametrize(
    ("path", "cells"),
    [
        (
            "out.csv",
            ["2024-02-29T13:30:00", "1.5", "9007199254740993", "Name: Zoë Age: 5 #a", "Zoë", "5", '["a"]', "whole", ""],
        ),
        ("out.xlsx", [DAY, 1.5, "9007199254740993", "Name: Zoë Age: 5 #a", "Zoë", 5, '["a"]', "whole", None]),
        ("out.parquet", [DAY, 1.5, 2**53 + 1, "Name: Zoë Age: 5 #a", "Zoë", 5, ["a"], "whole", ""]),
    ],
)
def test_each_output_format_keeps_the_types_that_it_can(extract, path, cells):
    carried = {"day": [DAY], "score": [1.5], "id": [2**53 + 1], "text": ["Name: Zoë Age: 5 #a"]}
    pq.write_table(pa.table(carried), "t.parquet")
    extract("t.parquet", "--column", "text", "-o", path)
    assert read_back(path) == [
        ["source", *carried, "name", "age", "tags", "status", "warnings"],
        ["t.parquet#1", *cells],
    ]


def test_a_workbooks_blank_cell_leaves_its_column_typed(extract):
    save_workbook("t.xlsx", orders=[["count", "text"], [3, "Name: Ada"], [None, "Name: Bo"]])
    extract("t.xlsx", "--column", "text", "-o", "out.parquet")
    assert pq.read_table("out.parquet")["count"].to_pylist() == [3, None]


def test_a_time_in_nanoseconds_is_carried_whole(extract):
    pq.write_table(pa.table({"at": pa.array([123_456_789], pa.timestamp("ns")), "text": ["Name: Ada"]}), "t.parquet")
    [row] = extract("t.parquet", "--column", "text")
    assert row["at"] == "1970-01-01 00:00:00.123456789"


def test_parquet_takes_mixed_columns_as_text_and_empty_ones_as_the_schema_says(extract, files):
    rows = [{"text": "a", "mixed": 1, "wide": 1, "odd": {}, "huge": 2**70}, {"text": "b", "mixed": "x", "wide": 1.5}]
    files({"t.jsonl": "\n".join(map(json.dumps, rows))})
    extract("t.jsonl", "--column", "text", "-o", "out.parquet")
    assert [row[2:6] for row in read_back("out.parquet")[1:]] == [["1", 1.0, "{}", str(2**70)], ["x", 1.5, None, None]]
    assert pq.read_schema("out.parquet").field("age").type == pa.int64()


def test_text_stays_text_in_a_spreadsheet(extract, files, stub):
    formulas, harmless = (
        ["=1+1", "+1-555-0100", "-A1", "@SUM(1)", "\t=1"],
        ["-5", "+1.5e3", "-", "<r>&</r>", "a=b", "007"],
    )
    files({"t.jsonl": "\n".join(json.dumps({"=key": text, "text": f"<<{text}>>"}) for text in formulas + harmless)})
    stub.reply = lambda prompt: completion(
        {"name": prompt.split("<<")[1].split(">>")[0] + ">" * ("</r" in prompt), "age": -1, "tags": []}
    )
    for path, quote in (("out.csv", "'"), ("out.xlsx", "")):
        extract("t.jsonl", "--column", "text", "-o", path)
        header, *rows = read_back(path)
        expected = [quote + text for text in formulas] + harmless
        assert header[1] == f"{quote}=key" and [row[1] for row in rows] == [row[3] for row in rows] == expected


def test_a_cell_too_long_for_excel_is_cut_and_says_so(extract, files):
    files({"t.jsonl": json.dumps({"text": "Hi", "long": "x" * 40_000})})
    extract("t.jsonl", "--column", "text", "-o", "out.xlsx")
    assert read_back("out.xlsx")[1][2].endswith("x [cut to fit the cell]") and "cut to Excel's" in extract.errors


def test_explode_gives_a_row_for_each_item_and_one_for_an_empty_list(extract, files, stub):
    files({"t.csv": "text\nName: Ada #a #b\nName: Bo"})
    rows = extract("t.csv", "--column", "text", "--explode", "tags")
    assert [(row["name"], row["tags"]) for row in rows] == [("Ada", "a"), ("Ada", "b"), ("Bo", None)]
    files({"schema.json": {"type": "array", "items": {"properties": {"x": {}, "y": {}}}}})
    stub.reply = lambda text: completion([{"x": 1}, {"x": 2, "y": [3]}] if "Ada" in text else [])
    rows = extract("t.csv", "--column", "text", "--explode", "value")
    assert [list(row.items())[2:-2] for row in rows] == [
        [("value.x", x), ("value.y", y)] for x, y in ((1, None), (2, [3]), (None, None))
    ]


def test_no_column_hides_another(extract, files, stub):
    files({"t.csv": "status,source,text,,source\nopen,web,Hi,x,y", "schema.json": {"properties": {"status": {}}}})
    stub.reply = lambda _: completion({"status": "paid", "more": 1})
    [row] = extract("t.csv", "--column", "text")
    carried = {"input.status": "open", "source": "web", "text": "Hi", "column 4": "x", "source 5": "y"}
    assert row == {"_source": "t.csv#1", **carried, "status": "paid", "more": 1, "_status": "whole", "warnings": ""}
