"""Embedding and reranker models, on sentence-transformers. Only `loader` imports it."""
