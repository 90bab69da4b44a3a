"""Learns how a model writes a turn, by rendering sample conversations that differ in one thing and comparing them."""
