"""The wire protocols. Each translates a body to `Task`s, and `Delta`s to JSON."""
