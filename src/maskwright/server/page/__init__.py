"""The page at `/`, where a person tries a constraint."""

import base64
import hashlib
from importlib.resources import files

from fastapi.responses import HTMLResponse
from jinja2 import Template

from maskwright.guided.backends import installed_backends

_SCRIPTS = ("dom", "examples", "api", "form", "controls", "values", "reply", "diagnosis", "code", "main")
"""They are joined into one module, in this order."""


def page(default_backend: str, takes_images: bool) -> HTMLResponse:
    """One document with its style and script inside, so that it needs to know of no path prefix."""
    style, script = _read("page.css"), "\n".join(_read(f"script/{name}.js") for name in _SCRIPTS)
    html = Template(_read("page.html"), autoescape=True).render(
        style=style,
        script=script,
        backends=installed_backends(),
        default_backend=default_backend,
        takes_images=takes_images,
    )
    policy = {
        "default-src": "'none'",
        "style-src": _hash(style),
        "script-src": _hash(script),
        "connect-src": "'self'",
        "img-src": "data:",
        "base-uri": "'none'",
        "form-action": "'none'",
        "frame-ancestors": "'none'",
        "require-trusted-types-for": "'script'",  # the browser itself then refuses to parse a string as markup
    }
    headers = {
        "Content-Security-Policy": "; ".join(f"{name} {value}" for name, value in policy.items()),
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-cache",
    }
    return HTMLResponse(html, headers=headers)


def _read(name: str) -> str:
    return files(__name__).joinpath(name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
