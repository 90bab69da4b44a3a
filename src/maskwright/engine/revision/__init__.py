"""Revises a JSON reply while it is written: the engine rewinds a few tokens, and forces others in their place."""
