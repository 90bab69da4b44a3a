"""An OpenAI-compatible server with nothing but a model list and chat completions."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def completion(content, finish_reason="stop", **choice):
    content = content if isinstance(content, str) else json.dumps(content)
    return 200, {"choices": [{"message": {"content": content}, "finish_reason": finish_reason, **choice}]}


def perfect_reader(text):
    """Finds `Name: Ada`, `Age: 36` and each `#tag`."""
    name, age = re.search(r"Name:\s+(\S+)", text), re.search(r"Age:\s+(\d+)", text)
    return completion(
        {"name": name and name[1], "age": age and int(age[1]), "tags": re.findall(r"#(\w+)\b(?!$)", text + " ")}
    )


class Stub(ThreadingHTTPServer):
    """`reply` takes a prompt's text, and gives a status, a body and maybe headers; or None, to drop the connection."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.card = {"id": "stub", "max_model_len": 8192}
        self.reply = perfect_reader
        self.bodies, self.keys = [], set()

    @property
    def prompts(self):
        return list(map(_prompt, self.bodies))

    def handle_error(self, *_):
        pass  # a client that was killed, or gave up


def _prompt(body):
    """The messages' texts, or the parts of the one that has an image."""
    contents = [message["content"] for message in body["messages"]]
    return contents[0] if isinstance(contents[0], list) else "\n\n".join(contents)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(200, {"data": [self.server.card]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/v1/chat/completions":
            return self._send(404, "Not Found")
        self.server.bodies.append(body)
        self.server.keys.add(self.headers["Authorization"])
        answer = self.server.reply(_prompt(body))
        return answer and self._send(*answer)

    def _send(self, status, body, headers=()):
        payload = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for header in (("Content-Length", str(len(payload))), *headers):
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(payload)

    def log_message(self, *_):
        pass


@contextmanager
def running_stub():
    with Stub() as stub:
        threading.Thread(target=stub.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield stub
        finally:
            stub.shutdown()
