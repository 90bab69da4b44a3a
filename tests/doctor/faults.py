"""Faults to put into a server from outside its code."""

import json
from dataclasses import dataclass

import numpy as np
import torch
from support.engines import engine_of

from maskwright.doctor.examination import examine
from maskwright.doctor.local import LocalServer
from maskwright.guided import load_backend
from maskwright.runtime import GuidedOptions
from maskwright.server.diagnosing import read_case

VICUNA = (
    "A chat between a curious user and an artificial intelligence assistant. "
    "{% for m in messages %}{{ m.role | upper }}: {{ m.content }} {% endfor %}ASSISTANT:"
)


def diagnose(runtime, body, reference=None):
    return examine(read_case(json.dumps(body), GuidedOptions()), LocalServer(runtime), reference)


def without_generation_prompt(tokenizer):
    return "{% set add_generation_prompt = false %}" + tokenizer.chat_template


# Engines


def wrap_forward(monkeypatch, runtime, wrapper):
    runner = engine_of(runtime)._core.runner
    forward = runner.forward
    monkeypatch.setattr(runner, "forward", lambda chunks: wrapper(forward, chunks))


def decoding_at(position):
    """Each decoded token is fed at `position(its own)`."""

    def moved(chunk):
        if chunk.end - chunk.start > 1:
            return chunk
        start = position(chunk.start)
        return chunk._replace(tokens=[0] * start + [chunk.tokens[chunk.start]], start=start, end=start + 1)

    return lambda forward, chunks: forward([moved(chunk) for chunk in chunks])


def favouring(token):
    def wrapper(forward, chunks):
        logits = forward(chunks).clone()
        logits[:, token] += 100
        return logits

    return wrapper


def shifted_vocabulary(forward, chunks):
    return forward(chunks).roll(1000, dims=-1)


@torch.no_grad()
def rotate_kv_heads(model, layers):
    for layer in model.model.layers[layers]:
        for projection in (layer.self_attn.k_proj, layer.self_attn.v_proj):
            projection.weight.copy_(projection.weight.roll(model.config.head_dim, dims=0))


@torch.no_grad()
def poison(model):
    model.model.layers[3].mlp.down_proj.weight[0, 0] = torch.nan


# Guides. Each class is what an entry point of `maskwright.backends` names.


def install_backend(monkeypatch, folder, name, target):
    """Does what installing a third party's package would."""
    info = folder / f"{name.replace('-', '_')}-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(f"[maskwright.backends]\n{name} = doctor.faults:{target.__name__}\n")
    monkeypatch.syspath_prepend(folder)


class _Spoiled:
    def __init__(self, vocabulary):
        self.vocabulary, self.native = vocabulary, load_backend("native", vocabulary)

    def compile(self, constraint):
        return _Guide(self, self.native.compile(constraint))

    def mask_of(self, is_in):
        bits = np.zeros(-(-self.vocabulary.size // 32) * 32, np.uint8)
        bits[[token for token, piece in enumerate(self.vocabulary.tokens) if piece and is_in(piece)]] = 1
        return np.packbits(bits, bitorder="little").view(np.int32)


@dataclass
class _Guide:
    backend: _Spoiled
    guide: object

    def matcher(self):
        return self.backend.Matcher(self.backend, self.guide.matcher())


@dataclass
class _Matcher:
    backend: _Spoiled
    inner: object

    def mask(self):
        return self.inner.mask()

    def advance(self, token):
        return self.inner.advance(token)

    @property
    def is_complete(self):
        return self.inner.is_complete


class BansBrace(_Spoiled):
    def __init__(self, vocabulary):
        super().__init__(vocabulary)
        self.braces = self.mask_of(lambda piece: b"{" in piece)

    class Matcher(_Matcher):
        def mask(self):
            return self.inner.mask() & ~self.backend.braces


class NeverEnds(_Spoiled):
    """Where the text is complete it allows only whitespace."""

    def __init__(self, vocabulary):
        super().__init__(vocabulary)
        self.blanks = self.mask_of(bytes.isspace)

    class Matcher(_Matcher):
        is_complete = False

        def mask(self):
            return self.backend.blanks if self.inner.is_complete else self.inner.mask()

        def advance(self, token):
            return self.inner.is_complete or self.inner.advance(token)


class AllowsAnything(_Spoiled):
    def __init__(self, vocabulary):
        super().__init__(vocabulary)
        self.everything = self.mask_of(bool)

    class Matcher(_Matcher):
        is_complete = True

        def mask(self):
            return self.backend.everything

        def advance(self, token):
            return True
