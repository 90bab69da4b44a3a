"""Compiles JSON Schema to the grammar form, in stages.

`reader` turns each subschema into a boolean formula. `algebra` reduces any combination of them to a normal form, a
union of `cases`. `lowering` turns the cases into grammar rules.
"""

from maskwright.guided.compiler.schema.contradictions import explain_contradiction
from maskwright.guided.compiler.schema.lowering import lower_schema

__all__ = ["explain_contradiction", "lower_schema"]
