"""A real server on loopback, in a thread of the test's process."""

import json
import socket
import threading
import time
from contextlib import closing, contextmanager

import httpx
from support.engines import engine_of
from support.models import answers, prefers, says

from maskwright.runtime import Runtime
from maskwright.server.admission import Admission
from maskwright.server.app import create_app
from maskwright.server.connection import http_server
from maskwright.server.middleware import AdmissionMiddleware
from maskwright.templates.fallbacks import CALL_SYNTAX

CHAT, TEXT = "/v1/chat/completions", "/v1/completions"
HI = [{"role": "user", "content": "Hi"}]


class Server:
    def __init__(self, model, runtime, client):
        self.model, self.runtime, self.client = model, runtime, client
        self.engine = engine_of(runtime)
        self.api_url = str(client.base_url.join("/v1"))

    def says(self, text, *, after=None, chatty=False):
        """`after` maps a cue in the prompt to what the model says instead.

        A `chatty` model would rather open with "Hello", so that only a constraint gets `text` out of it.
        """
        vocabulary = self.runtime.vocabulary
        scripts = {cue.encode(): says(vocabulary, reply) for cue, reply in {**(after or {}), "": text}.items()}

        def script(tokens):
            written = vocabulary.decode(tokens)
            logits = next(script for cue, script in scripts.items() if cue in written)(tokens)
            if chatty and written.endswith(b"assistant\n"):
                logits[vocabulary.tokens.index(b"Hello")] = 1000.0
            return logits

        self.model.script = script

    def writes(self, text):
        """Like `says`, but `text` is all that follows the prompt, and may hold special tokens."""
        tokenizer = self.runtime.inputs.tokenizer
        pieces = {token: tokenizer.decode([token]) for token in range(len(tokenizer))}

        def script(tokens):
            rest = text.removeprefix(tokenizer.decode(tokens).partition("<|im_start|>assistant")[2].removeprefix("\n"))
            return {token: 20.0 * (1 + len(piece)) for token, piece in pieces.items() if rest.startswith(piece)}

        self.model.script = script

    def answers(self, *texts, unsure=()):
        self.model.script = answers(self.runtime.vocabulary, *texts, unsure=unsure)

    def prefers(self, *favourites):
        self.model.script = prefers(self.runtime.vocabulary, *favourites)

    def post(self, **fields):
        """A greedy text completion if there is a prompt, else a greedy chat."""
        route, start = (TEXT, {}) if "prompt" in fields else (CHAT, {"messages": HI})
        return self.client.post(route, content=json.dumps({"temperature": 0, **start, **fields}))

    def reply(self, **fields):
        response = self.post(**fields)
        assert response.status_code == 200, response.text
        return response.json()

    def choice(self, **fields):
        [choice] = self.reply(**fields)["choices"]
        return choice

    def text(self, **fields):
        return text_of(self.choice(**fields))

    def events(self, **fields):
        response = self.post(stream=True, **fields)
        assert response.headers["content-type"].startswith("text/event-stream"), response.text
        *events, done, end = response.text.split("\n\n")
        assert (done, end) == ("data: [DONE]", "")
        return [json.loads(event.removeprefix("data: ")) for event in events]

    def error(self, status=400, **fields):
        return error_of(self.post(**fields), status)

    def prompt_for(self, **fields):
        """The tokens that the model is first shown."""
        seen = []
        self.model.script = lambda tokens: seen.append(tokens) or {self.runtime.vocabulary.stop_ids[0]: 50.0}
        self.reply(**{"max_tokens": 8, **fields})
        return seen[0]


def call(tool, /, **arguments):
    """A call as the model writes it, where its template knows no tools."""
    return CALL_SYNTAX.write([(tool, arguments)])


def text_of(choice):
    return choice["text"] if "text" in choice else (choice.get("message") or choice["delta"])["content"]


def codes_of(choice):
    return [warning["code"] for warning in choice["diagnostics"]["warnings"]]


def error_of(response, status):
    assert response.status_code == status, response.text
    error = response.json()["error"]
    assert error.keys() == {"message", "type", "param", "code"}
    return error


def wait_until(condition):
    """The limit only turns a hang into a failure."""
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


@contextmanager
def serving(
    model, tokenizer, defaults=None, admission=None, max_queued=None, can_diagnose=True, pooling=None, **settings
):
    with closing(Runtime.from_model(model, tokenizer, **settings)) as runtime:
        runtime.pooling = pooling
        with serving_runtime(runtime, defaults, admission, max_queued, can_diagnose) as client:
            yield Server(model, runtime, client)


@contextmanager
def serving_runtime(runtime, defaults=None, admission=None, max_queued=None, can_diagnose=True):
    listener = socket.socket(proto=socket.IPPROTO_TCP)
    listener.bind(("127.0.0.1", 0))
    listener.listen()
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    app = create_app(runtime, ["first", "org/second"], defaults, max_queued, can_diagnose)
    server = http_server(AdmissionMiddleware(app, admission or Admission()))
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
            yield client
    finally:
        server.should_exit = server.force_exit = True
        thread.join()
