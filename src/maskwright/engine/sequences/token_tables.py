"""Lookup tables that are built once per vocabulary and shared by all sequences."""

from typing import Any

from maskwright.engine.sampling.jump_forward import Retokenizer
from maskwright.engine.sequences.detokenizer import Pieces
from maskwright.guided import Vocabulary
from maskwright.guided.masks import mask_of


class TokenTables:
    def __init__(self, vocabulary: Vocabulary, tokenizer: Any) -> None:
        self.vocabulary = vocabulary
        self.pieces = Pieces(vocabulary, tokenizer)
        self.retokenizer = Retokenizer(vocabulary)
        self.token_of = {piece: token for token, piece in enumerate(vocabulary.tokens) if piece}
        known = [token for token in range(vocabulary.size) if self.pieces.read(token)]
        self.free_mask = mask_of([*known, *vocabulary.stop_ids], vocabulary.size)
        """The mask for unguided text. It excludes only padding ids, which exist if the logits outnumber the tokens."""
