"""Runs commands and `mw.LLM` on a model that is in memory."""

from maskwright.runtime import Runtime


def load_instead(monkeypatch, model, tokenizer):
    """`model` is loaded whichever is named. Returns a list that gets the config and settings of each load."""
    loads = []

    def load(config, images=None, is_apart=False, **settings):
        loads.append((config, settings))
        return Runtime.from_model(model, tokenizer, config, **settings)

    monkeypatch.setattr(Runtime, "load", load)
    return loads
