"""KV cache page allocation and the prefix cache."""

import hashlib
from array import array
from collections import Counter, OrderedDict
from collections.abc import Iterable, Sequence
from itertools import takewhile

from maskwright.engine.request import PromptImage


class PrefixHashes:
    """Prefix cache keys for one sequence's full pages. Each hashes the salt, and all tokens and images up to its end.

    Images of one size have the same placeholder tokens, so only their digests tell them apart.
    """

    def __init__(self, tokens: Sequence[int], salt: object, images: Sequence[PromptImage] = ()) -> None:
        self._tokens = tokens
        self._images = images
        self._keys = [_digest(repr(salt).encode())]
        self._page_size = 1

    def truncate(self, tokens: int) -> None:
        """Forgets the keys that depend on more than the first `tokens` tokens."""
        del self._keys[tokens // self._page_size + 1 :]

    def up_to(self, pages: int, page_size: int, first: int = 0) -> list[bytes]:
        self._page_size = page_size
        for page in range(len(self._keys) - 1, pages):
            tokens = array("i", self._tokens[page * page_size : (page + 1) * page_size])
            images = b"".join(image.digest for image in self._images if image.start // page_size == page)
            self._keys.append(_digest(self._keys[-1] + tokens.tobytes() + images))
        return self._keys[first + 1 : pages + 1]


class PageAllocator:
    """Reference-counted pages.

    An unreferenced cached page counts as free. It is evicted (LRU) once none is empty, or beyond `max_evictable`.
    """

    def __init__(self, count: int, max_evictable: int | None = None) -> None:
        self._max_evictable = count if max_evictable is None else max_evictable
        # A stack: recently freed pages are reused first, so memory that is never needed is never touched.
        self._empty = list(reversed(range(count)))
        self._evictable: OrderedDict[int, None] = OrderedDict()
        self._ref_counts: Counter[int] = Counter()
        self._page_of: dict[bytes, int] = {}
        self._key_of: dict[int, bytes] = {}

    @property
    def free(self) -> int:
        return len(self._empty) + len(self._evictable)

    def take(self, count: int) -> list[int]:
        """Allocates `count` writable pages. The caller must check `free` first."""
        pages = [self._empty.pop() if self._empty else self._evict() for _ in range(count)]
        self._ref_counts.update(pages)
        return pages

    def lookup(self, keys: Iterable[bytes]) -> list[int]:
        """Returns the cached pages for the longest prefix of `keys` that hits."""
        return [self._page_of[key] for key in takewhile(self._page_of.__contains__, keys)]

    def share(self, pages: list[int]) -> list[int]:
        """Adds a reference to pages returned by `lookup`. They are read-only."""
        for page in pages:
            self._evictable.pop(page, None)
        self._ref_counts.update(pages)
        return pages

    def publish(self, page: int, key: bytes) -> None:
        if key not in self._page_of:
            self._page_of[key], self._key_of[page] = page, key

    def release(self, pages: Sequence[int]) -> None:
        for page in reversed(pages):  # so that a prefix's last pages are evicted first
            self._ref_counts[page] -= 1
            if self._ref_counts[page] == 0:
                del self._ref_counts[page]
                if page in self._key_of:
                    self._evictable[page] = None
                else:
                    self._empty.append(page)
        while len(self._evictable) > self._max_evictable:
            self._empty.append(self._evict())

    def _evict(self) -> int:
        page, _ = self._evictable.popitem(last=False)
        del self._page_of[self._key_of.pop(page)]
        return page


def _digest(data: bytes) -> bytes:
    """A cryptographic hash, so that a client cannot craft a collision with another client's pages."""
    return hashlib.blake2b(data, digest_size=16).digest()
