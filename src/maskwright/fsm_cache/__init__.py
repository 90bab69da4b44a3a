"""Keeps compiled guides. It stores what it is given and knows no grammar."""

from maskwright.fsm_cache.disk import DiskCache
from maskwright.fsm_cache.memory import CacheKey, GuideCache

__all__ = ["CacheKey", "DiskCache", "GuideCache"]
