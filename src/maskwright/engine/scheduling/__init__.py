"""Continuous batching: which tokens go into each forward pass, and which KV cache pages they use."""
