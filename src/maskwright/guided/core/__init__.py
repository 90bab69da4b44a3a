"""The C++ core, which computes token masks from the grammar form. docs/architecture.md describes its files."""

from maskwright.guided.core._core import Guide, Language, Matcher, Store, fill_bitmask

__all__ = ["Guide", "Language", "Matcher", "Store", "fill_bitmask"]
