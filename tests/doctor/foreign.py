"""Another OpenAI-compatible server, with the gaps and faults of real ones: a front that rewrites what passes."""

import json
import threading
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from maskwright.doctor.examination import examine
from maskwright.doctor.remote import RemoteServer
from maskwright.runtime import GuidedOptions
from maskwright.server.diagnosing import read_case

OPENAI_FIELDS = {"model", "messages", "prompt", "max_tokens", "temperature", "stream", "response_format", "stop"}


class Answer(Exception):
    """Raised by a quirk to answer a request itself."""

    def __init__(self, status, body, content_type="application/json", **headers):
        self.status, self.headers = status, {"Content-Type": content_type, **headers}
        self.body = body if isinstance(body, str) else json.dumps(body)


def refusal(message, status=400):
    return Answer(status, {"object": "error", "message": message, "code": status})


def completion(text, finish_reason, **choice):
    return Answer(200, {"choices": [{"message": {"content": text}, "finish_reason": finish_reason, **choice}]})


# A quirk edits a body in place, or raises an Answer.


def no_logprobs(body):
    body.pop("logprobs", None), body.pop("top_logprobs", None)


def no_token_prompts(body):
    if isinstance(body.get("prompt"), list):
        raise refusal("prompt: input should be a valid string", 422)


def misreads_token_prompts(body):
    if isinstance(body.get("prompt"), list):
        body["prompt"] = str(body["prompt"])


def no_completions(body):
    if "prompt" in body:
        raise Answer(404, {"detail": "Not Found"})


def strict(body):
    if body.keys() - OPENAI_FIELDS:
        raise refusal("extra inputs are not permitted")


def never_stops(body):
    body["ignore_eos"] = True


def writes(text):
    def quirk(body):
        if "tools" in body:
            raise completion(text, "stop")

    return quirk


def empty_past_context(context):
    def quirk(body):
        if body.get("max_tokens", 0) >= context:
            raise completion("", "length")

    return quirk


def refuses_past_context(context):
    def quirk(body):
        if body.get("max_tokens", 0) >= context:
            raise refusal(f"this model's maximum context length is {context} tokens")

    return quirk


def guides(default="any", reads_pattern=False, **whitespace_by_backend):
    """Backends that differ in their whitespace. With none named, the backend field is ignored."""

    def quirk(body):
        name, pattern = body.pop("guided_decoding_backend", None), body.pop("guided_whitespace_pattern", None)
        whitespace = default
        if name and whitespace_by_backend:
            if name.replace("-", "_") not in whitespace_by_backend:
                raise refusal(f"unknown guided decoding backend {name!r}")
            whitespace = whitespace_by_backend[name.replace("-", "_")]
        whitespace = "spaced" if pattern and reads_pattern else whitespace
        body["guided_options"] = {"whitespace": whitespace, "force_tokens": False, "on_length": "truncate"}

    return quirk


@dataclass
class Foreign:
    url: str = ""
    quirks: tuple = ()
    api_key: str | None = None
    seen: list = field(default_factory=list)
    """The bodies as they came."""

    def diagnose(self, body, reference=None, **settings):
        case = read_case(json.dumps(body), GuidedOptions(), is_foreign=True)
        with closing(RemoteServer(self.url, case, **settings)) as server:
            server.spell = reference.prompt_text if reference else None
            return examine(case, server, reference)


@contextmanager
def foreign(upstream, *quirks, owner=None, routes=None):
    """Serves on loopback. `upstream` is the client of a Maskwright server, whose own marks are taken off.

    `routes` has a function from a body to a reply for each path beside OpenAI's.
    """
    routes = {"/v1/models": lambda _: {"data": [{"id": "first", "owned_by": owner}]}, **(routes or {})}
    front = Foreign(quirks=quirks)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send(self.other_route(None))

        def other_route(self, body):
            return Answer(200, routes[self.path](body)) if self.path in routes else Answer(404, {"detail": "Not Found"})

        def do_POST(self):
            raw = self.rfile.read(int(self.headers["Content-Length"]))
            front.seen.append(json.loads(raw))
            body = json.loads(raw)
            with suppress(ConnectionError, httpx.HTTPError):  # the doctor hangs up on a runaway
                try:
                    if front.api_key and self.headers["Authorization"] != f"Bearer {front.api_key}":
                        raise Answer(401, {"error": "Unauthorized"})
                    if not self.path.endswith("/completions"):
                        raise self.other_route(body)
                    for quirk in front.quirks:
                        quirk(body)
                    self.relay({name: value for name, value in body.items() if not name.startswith("guided_w")})
                except Answer as answer:
                    self.send(answer)

        def relay(self, body):
            body.pop("guided_decoding_backend", None)
            with upstream.stream("POST", self.path, json=body) as response:
                self.send(Answer(response.status_code, "", response.headers["content-type"]))
                for line in response.iter_lines():
                    self.wfile.write(line.replace('"diagnostics"', '"unused"').encode() + b"\n")

        def send(self, answer):
            self.send_response(answer.status)
            for header in answer.headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(answer.body.encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        front.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield front
        finally:
            server.shutdown()


def diagnose(front, body, reference=None):
    with front as server:
        return server.diagnose(body, reference)
