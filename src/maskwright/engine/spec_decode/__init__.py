"""Speculative decoding by prompt lookup, with no draft model."""
