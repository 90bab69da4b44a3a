"""Per-sequence state: generated tokens, detokenization, reasoning, stop conditions and statistics."""
