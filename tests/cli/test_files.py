import pytest

from maskwright.cli.errors import CommandError
from maskwright.cli.files import read_template, read_text

TEXT = 'root ::= "café 🦙"\n\n# the end\n'


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, mark, encoding, newline):
    path = tmp_path / "grammar.gbnf"
    path.write_bytes((mark + TEXT.replace("\n", newline)).encode(encoding))
    assert read_text(path) == TEXT


def test_a_legacy_code_page_is_refused_with_its_line(tmp_path):
    path = tmp_path / "schema.json"
    path.write_bytes('{\r\n"const": "café"}'.encode("cp1252"))
    with pytest.raises(CommandError, match=r"schema\.json:2: .* save the file as UTF-8"):
        read_text(path)


def test_blank_lines_around_a_template_are_dropped_but_not_those_of_its_text(tmp_path):
    path, template = tmp_path / "chat.jinja", "{% if ready %}AI:\n\n{% endif %}"
    path.write_text(f"\n \n{template} \n\n\n")
    assert read_template(path) == template
    path.write_text("\nHi {{ name }}\n\n")
    assert read_template(path) == "\nHi {{ name }}\n\n"
