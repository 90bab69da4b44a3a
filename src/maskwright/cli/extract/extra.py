"""The file formats whose libraries come with the `extract` extra."""

from importlib.util import find_spec
from pathlib import Path

from maskwright.cli.errors import CommandError

_LIBRARIES = {
    **dict.fromkeys([".html", ".htm", ".xhtml"], "inscriptis"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls", ".ods"], "python_calamine"),
    ".docx": "docx2python",
    ".parquet": "pyarrow",
    ".pdf": "pypdfium2",
}


def check_installed(path: Path) -> None:
    """Fails before the model loads, and not once for each file."""
    if (library := _LIBRARIES.get(path.suffix.lower())) and find_spec(library) is None:
        raise CommandError(f"{path} needs an extra: pip install 'maskwright[extract]'")
