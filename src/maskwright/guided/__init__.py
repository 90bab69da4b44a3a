"""Constraints, and the guides that turn them into token masks. Nothing here imports torch."""

from maskwright.guided.backends import backend_name, load_backend
from maskwright.guided.constraints import Choice, Constraint, Grammar, JsonSchema, Regex
from maskwright.guided.errors import ConstraintError
from maskwright.guided.vocabulary import Vocabulary

__all__ = [
    "Choice",
    "Constraint",
    "ConstraintError",
    "Grammar",
    "JsonSchema",
    "Regex",
    "Vocabulary",
    "backend_name",
    "load_backend",
]
