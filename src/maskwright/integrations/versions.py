"""The plug-ins wrap methods that their hosts may change in any release."""

import logging
from importlib.metadata import PackageNotFoundError, version


def warn_if_untested(host: str, tested: str, logger: logging.Logger) -> None:
    """`host` is the distribution's name, and `tested` a version such as `"0.35"` that stands for its patch releases."""
    try:
        found = version(host)
    except PackageNotFoundError:
        found = "of an unknown version"
    if not found.startswith(f"{tested}."):
        logger.warning(f"Maskwright is tested with {host} {tested}, and this is {host} {found}: check its replies.")
