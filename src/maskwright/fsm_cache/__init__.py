"""Memory and disk caches for compiled guides. Entries are opaque: this package imports no grammar code."""

from maskwright.fsm_cache.disk import DiskCache
from maskwright.fsm_cache.memory import CacheKey, GuideCache

__all__ = ["CacheKey", "DiskCache", "GuideCache"]
