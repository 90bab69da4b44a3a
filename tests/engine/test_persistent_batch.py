"""A batch that is sent only its changes, against each chunk read on its own."""

import pickle
import random

from maskwright.engine.models.persistent_batch import PersistentBatch
from maskwright.engine.scheduling.batch import CacheState, Chunk

PAGE = 4


def test_layouts_are_right_while_sequences_come_go_and_sit_out():
    rng, first, other_rank = random.Random(0), PersistentBatch(PAGE), PersistentBatch(PAGE)
    live = []
    for _ in range(300):
        live = [each for each in live if rng.random() > 0.1] + [([], CacheState()) for _ in range(rng.randrange(3))]
        chunks = []
        for tokens, state in rng.sample(live, rng.randint(0, len(live))):
            start = rng.randint(max(0, len(tokens) - 2), len(tokens))  # as after a rejected draft
            tokens[start:] = rng.choices(range(99), k=rng.choice([1, 1, 3, 20]))
            state.pages += rng.choices(range(999), k=max(0, -(-len(tokens) // PAGE) - len(state.pages)))
            logits = rng.randint(0, len(tokens) - start)
            unneeded = frozenset(at for at in range(len(tokens) - logits, len(tokens)) if rng.random() < 0.3)
            chunks.append(Chunk(tokens, start, len(tokens), logits, state, unneeded))
        update = first.update_for(chunks)
        fed = [(chunk, at) for chunk in chunks for at in range(chunk.start, chunk.end)]
        for layout in (first.apply(update), other_rank.apply(pickle.loads(pickle.dumps(update)))):
            assert layout.tokens.tolist() == [chunk.tokens[at] for chunk, at in fed]
            assert layout.slots.tolist() == [
                chunk.cache_state.pages[at // PAGE] * PAGE + at % PAGE for chunk, at in fed
            ]
            assert layout.rows.tolist() == [row for row, (chunk, at) in enumerate(fed) if at in chunk.positions]
            for chunk, row in zip(chunks, layout.block_table[layout.table_rows].tolist(), strict=True):
                assert row[: len(chunk.cache_state.pages)] == chunk.cache_state.pages


def test_a_decode_sends_as_little_for_a_long_sequence_as_for_a_short_one():
    def sent(length):
        batch, tokens, state = PersistentBatch(PAGE), [7] * length, CacheState(list(range(length // PAGE)))
        batch.update_for([Chunk(tokens, 0, length - 1, 1, state)])
        return len(pickle.dumps(batch.update_for([Chunk(tokens, length - 1, length, 1, state)])))

    assert sent(40_000) == sent(8)
