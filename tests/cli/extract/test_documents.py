import os
from io import BytesIO
from pathlib import Path

import docx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from PIL import Image

from maskwright.cli.extract import extra
from maskwright.cli.extract.readers import read_file

ADA = {"name": "Ada", "age": 36, "tags": [], "status": "whole", "warnings": ""}


def pdf(*pages, fields=()):
    """Each page has a line of text, or a drawing if it is None. `fields` are the entries of the first one's widgets."""
    streams = ["9 9 50 50 re f" if page is None else f"BT /F 12 Tf 20 700 Td ({page}) Tj ET" for page in pages]
    font = "/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    kids = " ".join(f"{3 + 2 * index} 0 R" for index in range(len(pages)))
    widgets = " ".join(f"{3 + 2 * len(pages) + index} 0 R" for index in range(len(fields)))
    form = f"/AcroForm<</Fields[{widgets}]>>" if fields else ""
    objects = [f"<</Type/Catalog/Pages 2 0 R{form}>>", f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"]
    for index, stream in enumerate(streams):
        rest = f"{font}/Annots[{'' if index else widgets}]/Contents {len(objects) + 2} 0 R"
        objects.append(f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]{rest}>>")
        objects.append(f"<</Length {len(stream)}>>stream\n{stream}\nendstream")
    objects += [f"<</Type/Annot/Subtype/Widget/Rect[9 9 99 29]{field}>>" for field in fields]
    body = "".join(f"{number} 0 obj\n{each}\nendobj\n" for number, each in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>\n%%EOF".encode()


def word():
    document = docx.Document()
    document.add_paragraph("Name: Ada")
    for cell, text in zip(document.add_table(1, 2).rows[0].cells, ("Age:", "36"), strict=True):
        cell.text = text
    document.save(saved := BytesIO())
    return saved.getvalue()


def test_each_format_gives_the_same_record_in_a_file_managers_order(extract, files):
    documents = {
        "in/a 2.txt": "Name: Ada\r\nAge: 36".encode("utf-16"),
        "in/A 10.MD": "\ufeff# Name: Ada\n\nAge: 36",
        "in/b/page.html": "<script>Name: Eve</script><style>#no {}</style><p>Name: <b>A</b>da<p>Age:&nbsp;36",
        "in/c.PDF": pdf("Name: Ada", "Age: 36"),
        "in/d.docx": word(),
        "in/README": "Name: Ada Age: 36",
    }
    files(documents | dict.fromkeys(["in/.hidden", "in/.git/config", "in/~$d.docx", "in/Thumbs.db"], "Name: Eve"))
    os.symlink("..", "in/b/loop")
    assert extract("in") == [{"source": name, **ADA} for name in documents]
    assert "6/6" in extract.errors and "done: 6 whole, 0 cut, 0 overruled, 0 failed" in extract.errors


def test_all_that_a_word_page_shows_is_read_once(tmp_path):
    def text(words):
        return f"<w:r><w:t>{words}</w:t></w:r>"

    box = f"<w:txbxContent><w:p>{text('Paid')}</w:p></w:txbxContent>"
    paragraphs = [
        f"<w:del><w:r><w:delText>100</w:delText></w:r></w:del><w:ins>{text('200')}</w:ins>",
        f"<w:moveFrom>{text('Moved')}</w:moveFrom><w:moveTo>{text('Moved')}</w:moveTo>",
        f'<w:fldSimple w:instr="MERGEFIELD name">{text("Ada")}</w:fldSimple>',
        '<w:r><c:AlternateContent xmlns:c="http://schemas.openxmlformats.org/markup-compatibility/2006">'
        f"<c:Choice>{box}</c:Choice><c:Fallback>{box}</c:Fallback></c:AlternateContent></w:r>",
    ]
    document = docx.Document()
    for index, paragraph in enumerate(paragraphs):
        document.element.body.insert(index, parse_xml(f"<w:p {nsdecls('w')}>{paragraph}</w:p>"))
    Image.new("RGB", (8, 8)).save(logo := BytesIO(), "PNG")
    document.add_picture(logo)
    wide, hidden, last = document.add_table(1, 3).rows[0].cells
    wide.merge(hidden).text, last.text = "Total", "5"
    [section] = document.sections
    section.header.paragraphs[0].text, section.footer.paragraphs[0].text = "Rope Works", "Page foot"
    document.save(tmp_path / "a.docx")
    lines = read_file(tmp_path / "a.docx").text.splitlines()
    assert list(filter(None, lines)) == ["Rope Works", "200", "Moved", "Ada", "Paid", "Total\t\t5", "Page foot"]


def test_what_was_typed_into_a_pdf_form_is_read(tmp_path):
    fields = [
        "/FT/Tx/T(f1)/TU(Name)/V(Zo\\353)",
        "/FT/Tx/T(blank)",
        "/FT/Btn/T(member)/V/Yes/AS/Yes/AP<</N<</Yes<<>>>>>>",
    ]
    (tmp_path / "a.pdf").write_bytes(pdf("Application", "Thanks", fields=fields))
    assert read_file(tmp_path / "a.pdf").text == "Application\nName: Zoë\nmember: Yes\n\nThanks"


def test_a_hyphen_at_the_end_of_a_pdf_line_stays_a_hyphen(tmp_path):
    (tmp_path / "a.pdf").write_bytes(pdf("Ada Smith-) Tj 0 -14 Td (Jones"))
    assert read_file(tmp_path / "a.pdf").text == "Ada Smith-Jones"


def test_a_bad_file_fails_alone_and_says_why(extract, files):
    bad = {
        "in/a.pdf": (b"%PDF-1.4 torn", "cannot be read"),
        "in/b.pdf": (pdf(None), "no text layer"),
        "in/c.docx": (b"PK", "cannot be read"),
        "in/d.doc": (b"\xd0\xcf", "save it as .docx"),
        "in/e.txt": ("ok\nZoë".encode("cp1252"), "e.txt:2: this is not UTF-8"),
        "in/f.txt": (" \n", "holds no text"),
        "in/g.bin": (b"abcd\0\0", "is not text"),
        "in/h.xlsx": (b"PK", "--column"),
    }
    files({name: content for name, (content, _) in bad.items()} | {"in/z.txt": "Name: Ada Age: 36"})
    os.symlink("gone", "in/i.txt")
    *failed, gone, last = extract("in")
    assert last == {"source": "in/z.txt", **ADA} and "No such file" in gone["warnings"]
    for row, (name, (_, reason)) in zip(failed, bad.items(), strict=True):
        assert (row["source"], row["name"], row["status"]) == (name, None, "failed") and reason in row["warnings"]
    assert "in/a.pdf failed" in extract.errors and "1 whole, 0 cut, 0 overruled, 9 failed" in extract.errors


def test_pages_that_are_pictures_are_not_passed_over_in_silence(extract, files):
    files({"a.pdf": pdf("Name: Ada", None, "", None)})
    [row] = extract("a.pdf")
    assert (row["name"], row["status"]) == ("Ada", "cut") and row["warnings"].endswith("not read: 2, 4")


def test_an_image_goes_to_the_model_and_into_the_report(extract, stub):
    Image.new("RGB", (8, 8), "red").save("a.JPG")
    stub.reply = lambda parts, reply=stub.reply: reply("Name: Ada Age: 36")
    assert extract("a.JPG", "--report", "report.html") == [{"source": "a.JPG", **ADA}]
    [[image, text]] = stub.prompts
    assert image["image_url"]["url"].startswith("data:image/jpeg;base64,/9j/") and "Who it is about" in text["text"]
    assert '<img src="data:image/jpeg;base64,' in Path("report.html").read_text()


def test_the_commands_own_files_are_not_inputs(extract, files):
    files({"a.txt": "Name: Ada Age: 36"})
    for _ in range(2):
        assert extract(".", "--report", "report.html") == [{"source": "a.txt", **ADA}]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.txt", "b.txt"], "cannot read b.txt"),
        (["empty"], "nothing to read in empty"),
        (["t.csv"], "with --column"),
        (["a.txt", "-o", "out.doc"], "must end in one of .csv"),
        (["a.txt", "-o", "no/out.csv"], "a folder that exists"),
        (["t.csv", "--column", "text", "-o", "t.csv"], "also an input"),
        (["a.txt", "--report", "out.jsonl"], "another output"),
        (["a.txt", "--explode", "name"], "the schema has tags"),
        (["a.txt", "--dtype", "float16"], "does not go with --url"),
        (["a.txt", "--url", "localhost:1"], "the URL must be like"),
        (["a.txt", "--extra-body", "[]"], "--extra-body"),
        (["a.txt", "--max-tokens", "8150"], "no room for a text"),
        (["a.pdf"], "maskwright[extract]"),
    ],
)
def test_a_mistake_is_named_before_the_model_is_asked(extract, files, stub, monkeypatch, arguments, message):
    monkeypatch.setattr(extra, "find_spec", lambda _: None)
    files({"a.txt": "Hi", "a.pdf": "", "t.csv": "text\nHi", "empty/.keep": ""})
    assert extract(*arguments, status=2) is None and message in extract.errors and stub.bodies == []
