"""Lists what is public, one fact a line. To record an addition: `python tests/compatibility/surface.py`."""

import dataclasses
import importlib
import inspect
from pathlib import Path
from types import SimpleNamespace

import typer

from maskwright.cli.app import app
from maskwright.metrics import Metrics
from maskwright.server.app import create_app

SNAPSHOT = Path(__file__).with_name("surface.txt")

_PUBLIC = {
    "maskwright": None,  # its __all__
    "maskwright.engine": None,
    "maskwright.engine.engine": ["Engine"],
    "maskwright.engine.loader": ["load_model"],
    "maskwright.llm": ["Result"],
    "maskwright.doctor": ["Diagnosis"],
    "maskwright.guided.protocol": [
        "Backend",
        "Closes",
        "Forces",
        "Guide",
        "MasksWithin",
        "Matcher",
        "NamesMasks",
        "RollsBack",
    ],
}
_OPAQUE = ("Account", "RequestShare")  # callers only make one and pass it on


def surface():
    return sorted({*_python(), *_flags(), *_routes(), *_metrics()})


def _python():
    for path, names in _PUBLIC.items():
        module = importlib.import_module(path)
        for name in names or module.__all__:
            value = getattr(module, name)
            if name in _OPAQUE:
                yield f"python {path}.{name}"
                continue
            yield from _named(f"{path}.{name}", value)
            if inspect.isclass(value):
                yield from _members(f"{path}.{name}", value)


def _members(place, kind):
    own = {name for base in kind.__mro__ if base.__module__.startswith("maskwright") for name in vars(base)}
    own |= {field.name for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else set()
    for name in own:
        if not name.startswith("_") or name in ("__call__", "__enter__"):
            yield from _named(f"{place}.{name}", getattr(kind, name, None))


def _named(place, value):
    """Each parameter has its own line, so that adding one changes no other."""
    yield f"python {place}"
    function = value.__init__ if inspect.isclass(value) and not issubclass(value, tuple) else value
    if not getattr(function, "__module__", "").startswith("maskwright") or not callable(function):
        return
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    for position, each in enumerate(parameters):
        if not each.name.startswith("_"):
            default = each.default if isinstance(each.default, str | int | float | tuple | None) else ...
            default = each.empty if each.default is each.empty else default
            where = position if each.kind < each.VAR_POSITIONAL else "*"
            yield f"python {place}({where}: {each.replace(annotation=each.empty, default=default)})"


def _flags():
    for name, command in typer.main.get_group(app).commands.items():
        for option in command.params:
            variable = f" ${option.envvar}" if option.envvar else ""
            for flag in (*option.opts, *option.secondary_opts):
                yield f"flag {name} {flag} = {option.default!r}{variable}"


def _routes():
    worker = SimpleNamespace(models={"embed": None, "rerank": None})
    server = create_app(SimpleNamespace(metrics=None, pooling=worker), ["model"])
    [document] = [route.endpoint() for route in server.routes if route.path == "/openapi.json"]
    schemas = document["components"]["schemas"]
    yield from (f"option guided_options.{name}" for name in schemas["GuidedOptions"]["properties"])
    for route in server.routes:
        yield from (f"route {method} {route.path}" for method in route.methods)
    for path, operations in document["paths"].items():
        if "post" in operations and path != "/v1/diagnose":  # it takes the bodies of two other routes
            body = operations["post"]["requestBody"]["content"]["application/json"]["schema"]["anyOf"][0]
            yield from (f"field {path} {name}" for name in schemas[body["$ref"].rpartition("/")[2]]["properties"])


def _metrics():
    metrics = Metrics()
    for collector in metrics._registry._collector_to_names:
        for family in collector.collect():
            yield f"metric {family.name} {family.type} {list(getattr(collector, '_labelnames', ()))}"


if __name__ == "__main__":
    released = SNAPSHOT.read_text(encoding="utf-8").splitlines()  # it only ever adds
    SNAPSHOT.write_text("\n".join(sorted({*released, *surface()})) + "\n", encoding="utf-8")
