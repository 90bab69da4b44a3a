"""Programs that some tests need and that pip does not install."""

import os
import shutil

import pytest


def lacking(reason):
    """Skips the test, or fails it where the environment promises every program, as CI's does."""
    (pytest.fail if os.environ.get("MASKWRIGHT_REQUIRE_PROGRAMS") else pytest.skip)(reason)


def program(*names):
    """The path of the first of `names` that is on the PATH."""
    return next(filter(None, map(shutil.which, names)), None) or lacking(f"needs {names[0]} on the PATH")
