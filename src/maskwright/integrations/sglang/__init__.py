"""The entry point in `sglang.srt.plugins`. It only adds a choice to `--grammar-backend`."""

import logging
from collections.abc import Collection
from typing import Any

from maskwright.integrations.versions import warn_if_untested

TESTED_VERSION = "1.0"

logger = logging.getLogger(__name__)


def register() -> None:
    from sglang.srt.arg_groups.choices import add_grammar_backend_choices
    from sglang.srt.constrained.base_grammar_backend import register_grammar_backend

    add_grammar_backend_choices(["maskwright"])
    register_grammar_backend("maskwright", _create_backend)


def _create_backend(server_args: Any, tokenizer: Any, vocab_size: int, eos_token_ids: Collection[int] | None) -> Any:
    warn_if_untested("sglang", TESTED_VERSION, logger)
    from maskwright.integrations.sglang.backend import create_backend

    return create_backend(server_args, tokenizer, vocab_size, eos_token_ids)
