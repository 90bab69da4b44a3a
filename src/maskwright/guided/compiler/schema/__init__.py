"""JSON Schema to the grammar form, in stages.

`reader` turns each subschema into a formula. `algebra` brings any combination of them to a
normal form, a union of `cases`. `lowering` writes the cases as rules.
"""

from maskwright.guided.compiler.schema.contradictions import explain_contradiction
from maskwright.guided.compiler.schema.lowering import lower_schema

__all__ = ["explain_contradiction", "lower_schema"]
