"""The OpenAI-compatible HTTP API. `app.create_app` makes it, and `gate.Gate` guards it."""
