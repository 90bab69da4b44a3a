"""The entry point in `vllm.general_plugins`. Every vLLM process calls it, so it imports nothing until it is asked."""

import logging
import os

from maskwright.integrations.versions import warn_if_untested

TESTED_VERSION = "0.35"

logger = logging.getLogger("vllm.maskwright")  # vLLM shows only the records of its own loggers


def register() -> None:
    if os.environ.get("MASKWRIGHT_VLLM", "").lower() not in ("1", "true"):
        return
    warn_if_untested("vllm", TESTED_VERSION, logger)
    try:
        from maskwright.integrations.vllm.hooks import install

        install()
    except Exception as error:
        logger.error("Maskwright does not fit this vLLM, which keeps its own structured outputs: %s", error)
    else:
        logger.info("Structured outputs use Maskwright's guide.")
