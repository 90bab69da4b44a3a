"""The file formats whose libraries come with the `extract` extra."""

from importlib.util import find_spec
from pathlib import Path

from maskwright.cli.errors import CommandError

HTML_SUFFIXES = (".html", ".htm", ".xhtml")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")

_LIBRARIES = {
    **dict.fromkeys(HTML_SUFFIXES, "inscriptis"),
    **dict.fromkeys(WORKBOOK_SUFFIXES, "python_calamine"),
    ".docx": "docx2python",
    ".parquet": "pyarrow",
    ".pdf": "pypdfium2",
}


def check_installed(path: Path) -> None:
    """Fails before the model loads, and not once for each file."""
    if (library := _LIBRARIES.get(path.suffix.lower())) and find_spec(library) is None:
        raise CommandError(f"{path} needs an extra: pip install 'maskwright[extract]'")
