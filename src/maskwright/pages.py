"""Templates of self-contained HTML pages."""

from collections.abc import Callable
from importlib.resources import files
from typing import Any

import jinja2


def page_template(package: str, name: str, **filters: Callable[[Any], str]) -> jinja2.Template:
    """The file `name` in `package`. Every value that it shows is escaped."""
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= filters
    return environment.from_string(files(package).joinpath(name).read_text(encoding="utf-8"))
