"""Tokenizers and models for tests. All are built on the spot, with no network."""
