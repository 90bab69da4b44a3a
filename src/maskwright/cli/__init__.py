"""The `maskwright` command. Commands import torch only once their arguments are known to be good."""

from maskwright.cli.app import main

__all__ = ["main"]
