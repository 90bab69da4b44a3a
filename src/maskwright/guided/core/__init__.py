"""Grammar form to token masks, in C++. docs/architecture.md walks through its files."""

from maskwright.guided.core._core import Guide, Language, Matcher, Store

__all__ = ["Guide", "Language", "Matcher", "Store"]
