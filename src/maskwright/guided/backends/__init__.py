"""The registry of guide backends: native, four third-party libraries, and plug-ins."""

from importlib import import_module
from importlib.metadata import entry_points
from importlib.util import find_spec
from typing import NamedTuple

from maskwright.guided.backends.settings import CompileSettings
from maskwright.guided.errors import BackendUnavailable, raise_if_unavailable
from maskwright.guided.protocol import Backend
from maskwright.guided.vocabulary import Vocabulary

ENTRY_POINT_GROUP = "maskwright.backends"


class _Adapter(NamedTuple):
    module: str
    needs: str
    """The library's import name."""
    requirement: str = "maskwright"


_ADAPTERS = {
    "outlines": _Adapter("outlines", "outlines_core"),
    "lm-format-enforcer": _Adapter("enforcer", "lmformatenforcer"),
    "xgrammar": _Adapter("xgrammar", "xgrammar", "maskwright[backends]"),
    "guidance": _Adapter("guidance", "llguidance", "maskwright[backends]"),
}
_ALIASES = {"auto": "native", "llguidance": "guidance"}
_SUFFIXES: dict[str, dict[str, object]] = {
    "no-fallback": {},  # no backend ever falls back on another
    "disable-any-whitespace": {"whitespace": "spaced"},
    "no-additional-properties": {"extra_keys": False},
}

BACKENDS = ("native", *_ADAPTERS)
"""The built-in backends. A plug-in cannot override their names."""


def installed_backends() -> list[str]:
    """The installed backends, built-in ones first. Nothing is imported, so a plug-in may still fail to load."""
    added = entry_points(group=ENTRY_POINT_GROUP).names - {*BACKENDS, *_ALIASES}
    return ["native", *(name for name, adapter in _ADAPTERS.items() if find_spec(adapter.needs)), *sorted(added)]


def backend_name(name: str) -> str:
    """Resolves aliases and drops suffixes. Raises `BackendUnavailable`, a `ValueError`, if it is not installed."""
    suffix_options(name)
    name = name.partition(":")[0]
    name = _ALIASES.get(name, name)
    if name in _ADAPTERS and not find_spec(_ADAPTERS[name].needs):
        raise BackendUnavailable(f"the {name} backend is not installed: pip install '{_ADAPTERS[name].requirement}'")
    if name not in BACKENDS and name not in (installed := installed_backends()):
        raise BackendUnavailable(f"there is no guide backend {name!r}; choose from: {', '.join(installed)}")
    return name


def suffix_options(name: str) -> dict[str, object]:
    """The options of `JsonSchema` that vLLM's suffixes stand for, as in `xgrammar:disable-any-whitespace`."""
    options: dict[str, object] = {}
    for suffix in filter(None, name.partition(":")[2].split(",")):
        if suffix not in _SUFFIXES:
            raise BackendUnavailable(f"there is no backend suffix {suffix!r}; choose from: {', '.join(_SUFFIXES)}")
        options |= _SUFFIXES[suffix]
    return options


def load_backend(name: str, vocabulary: Vocabulary, settings: CompileSettings | None = None) -> Backend:
    """The backend called `name`, ready to compile constraints for `vocabulary`. `settings` are internal."""
    name = backend_name(name)
    if name == "native":
        from maskwright.guided.backends.native import NativeBackend

        return NativeBackend(vocabulary)
    try:
        if name in _ADAPTERS:
            from maskwright.guided.backends.library import LibraryBackend

            adapter = import_module(f"{__name__}.{_ADAPTERS[name].module}").Adapter
            return LibraryBackend(name, adapter, vocabulary, settings or CompileSettings())
        backend: Backend = entry_points(group=ENTRY_POINT_GROUP)[name].load()(vocabulary)
        if not callable(getattr(backend, "compile", None)):
            raise TypeError(f"its entry point gave a {type(backend).__name__}, which has no compile()")
        return backend
    except (Exception, SystemExit) as error:
        raise_if_unavailable(name, error)
        raise BackendUnavailable(f"the {name} backend failed to load: {type(error).__name__}: {error}") from error
