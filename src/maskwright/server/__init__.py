"""The OpenAI-compatible HTTP API. `app.create_app` makes it, and `middleware.AdmissionMiddleware` guards it."""
