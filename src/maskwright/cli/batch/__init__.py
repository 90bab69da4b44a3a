"""`maskwright run-batch`."""

from maskwright.cli.batch.command import run_batch

__all__ = ["run_batch"]
