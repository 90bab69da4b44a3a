"""Whatever Ray's test lacks, it skips on a developer's machine and fails in CI. No process is started here."""

from subprocess import CompletedProcess
from types import SimpleNamespace

import pytest
from replicas import network, test_on_ray


@pytest.fixture(params=[("", pytest.skip.Exception), ("1", pytest.fail.Exception)], ids=["optional", "required"])
def ends_with(request, monkeypatch):
    """Catches both outcomes, since a skip that escaped would skip this test too."""
    required, expected = request.param
    monkeypatch.setenv("MASKWRIGHT_REQUIRE_PROGRAMS", required)

    def ends_with(reason, function, *arguments):
        with pytest.raises((pytest.skip.Exception, pytest.fail.Exception), match=reason) as caught:
            function(*arguments)
        assert caught.type is expected

    return ends_with


def test_without_ray(ends_with, monkeypatch):
    monkeypatch.setattr(test_on_ray, "find_spec", lambda _: None)
    ends_with("ray extra", test_on_ray.test_the_scenarios_pass_in_a_network_with_only_loopback, None, None, None)


def test_without_linux(ends_with, monkeypatch):
    monkeypatch.setattr(network, "sys", SimpleNamespace(platform="darwin"))
    ends_with("needs Linux", network.run_inside)


def test_without_permission_to_make_a_namespace(ends_with, monkeypatch):
    refused = CompletedProcess([], 1, "", "unshare: Operation not permitted")
    monkeypatch.setattr(network, "sys", SimpleNamespace(platform="linux", executable="python"))
    monkeypatch.setattr(network, "program", lambda name, *_: name)
    monkeypatch.setattr(network, "subprocess", SimpleNamespace(run=lambda *_, **__: refused))
    ends_with("Operation not permitted", network.run_inside)
