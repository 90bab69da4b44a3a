import sys
from types import ModuleType

import pytest


@pytest.fixture
def host_modules(monkeypatch):
    """Installs stand-ins for a host's modules, given as `{name: attributes}`, and has the plug-ins imported anew."""

    def install(modules):
        for name, attributes in modules.items():
            monkeypatch.setitem(sys.modules, name, ModuleType(name))
            vars(sys.modules[name]).update(attributes)

    yield install
    for name in [name for name in sys.modules if name.startswith("maskwright.integrations.") and name.count(".") > 2]:
        del sys.modules[name]
