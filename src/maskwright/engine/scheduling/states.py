"""Allocates the state slots of a recurrent model, and keeps some states in the prefix cache.

A state cannot be cut back like a KV cache. A sequence that drops tokens (a rejected draft, a rewind) returns to its
last saved state instead, and the next pass replays the tokens after it.
"""

from maskwright.engine.scheduling.batch import Chunk
from maskwright.engine.scheduling.pages import PageAllocator
from maskwright.engine.sequences.sequence import Sequence


class StateSlots:
    """A running sequence holds its newest state, and an anchor: the newest that no rewind can invalidate.

    A pass takes a third slot for the chunk's end, and `Limits.max_sequences` leaves that many for each. Further states
    are saved only if a slot is free. Slots are written once, so a cached one can be shared without a copy.
    """

    def __init__(self, slots: int, page_size: int) -> None:
        self._slots = PageAllocator(slots)
        self._page_size = page_size

    @property
    def free(self) -> int:
        return self._slots.free

    def usable_pages(self, keys: list[bytes]) -> int:
        """Cuts a prefix cache hit back to the last page that has a state at its end."""
        return next((pages for pages in range(len(keys), 0, -1) if self._slots.lookup([keys[pages - 1]])), 0)

    def resume(self, sequence: Sequence, keys: list[bytes]) -> None:
        """Gives `sequence` the cached state at the end of the pages with these keys."""
        for slot in self._slots.share(self._slots.lookup(keys[-1:])):
            sequence.cache_state.states[len(keys) * self._page_size] = slot

    def save_at(self, sequence: Sequence, position: int) -> None:
        """Has the next pass save the state after `position` tokens, if a slot is free."""
        if self.free and position not in sequence.cache_state.states:
            [sequence.cache_state.states[position]] = self._slots.take(1)

    def assign(self, batch: list[tuple[Sequence, Chunk]]) -> None:
        for sequence, chunk in batch:
            self.save_at(sequence, chunk.end)
        for sequence, chunk in batch:
            for position in sequence.cache_state.checkpoints:
                if chunk.start < position < chunk.end:
                    self.save_at(sequence, position)

    def settle(self, sequence: Sequence) -> None:
        """After a pass: returns to the last valid state, publishes checkpoints and frees the states in between."""
        cache_state = sequence.cache_state
        valid = [position for position in cache_state.states if position <= sequence.num_computed_tokens]
        sequence.num_computed_tokens = max(valid, default=0)
        for position in cache_state.checkpoints.intersection(valid):
            key = sequence.prefix_hashes.up_to(position // self._page_size, self._page_size)[-1]
            self._slots.publish(cache_state.states[position], key)
        cache_state.checkpoints = cache_state.checkpoints.difference(valid)
        dropped = cache_state.states.keys() - {sequence.num_computed_tokens, self.anchor(sequence)}
        self._slots.release([cache_state.states.pop(position) for position in dropped])

    @staticmethod
    def anchor(sequence: Sequence) -> int:
        """No replay starts before this position, so the pages up to it are final."""
        limit = min(sequence.num_computed_tokens, sequence.shareable)
        return max((position for position in sequence.cache_state.states if position <= limit), default=0)

    def release(self, sequence: Sequence) -> None:
        self._slots.release(list(sequence.cache_state.states.values()))
