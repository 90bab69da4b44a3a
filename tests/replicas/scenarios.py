"""The tests that start Ray. test_on_ray.py runs them in a network with only loopback; elsewhere they are skipped."""

import json
import os
import re
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import pytest
from replicas.network import calls_out, is_inside, others_inside, tracing
from support.encoders import save_embedder, save_reranker

if not is_inside():
    pytest.skip("Ray is started only in the network namespace that test_on_ray.py makes", allow_module_level=True)

MODEL = os.environ["MASKWRIGHT_TEST_MODEL"]
SERVE = [sys.executable, "-m", "maskwright", "serve", "--port", "0"]
PROBED = [sys.executable, "-c", "from replicas.probed import run; run()", "serve", "--port", "0"]
TEXT = "/v1/completions"
ENDLESS = {"max_tokens": 16000, "ignore_eos": True}


def wait_for(condition):
    """The limit only turns a hang into a failure."""
    deadline = time.monotonic() + 180
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


@contextmanager
def scratch(**variables):
    """A folder and an environment for Ray, whose sockets need short paths. No process outlives it."""
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        env = {name: value for name, value in os.environ.items() if not re.match("ray_|.*_proxy$", name.lower())}
        path = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), env.get("PYTHONPATH")]))
        env |= {"HOME": folder, "RAY_TMPDIR": folder, "OMP_NUM_THREADS": "1", "PYTHONPATH": path, **variables}
        try:
            yield Path(folder), env
        finally:
            for pid in others_inside():
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


class Server:
    def __init__(self, command, folder, env):
        self.folder, self.trace, self.log = folder, folder / "server.trace", folder / "server.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen([*tracing(self.trace), *command], env=env, stdout=log, stderr=log)
        self.client = httpx.Client(base_url=wait_for(self._url), timeout=120, trust_env=False)

    def _url(self):
        assert self.process.poll() is None, self.log.read_text()
        return (found := re.search(r"serving on (http://\S+)/v1", self.log.read_text())) and found[1]

    def post(self, **fields):
        return self.client.post(TEXT, json={"prompt": "Hi", "max_tokens": 2, **fields})

    def probe(self, prompt, path="/probe"):
        return self.client.post(path, json={"prompt": prompt}).json()

    def prompts(self):
        """For each replica that is up, by its process's id, a prompt that it is given."""
        return {self.probe(prompt).get("pid"): prompt for prompt in "abcdefgh"}

    def stream(self, path=TEXT, **fields):
        return self.client.stream("POST", path, json={"stream": True, **fields})


def events_of(lines):
    data = [line.removeprefix("data: ") for line in lines if line.startswith("data: ")]
    return [each if each == "[DONE]" else json.loads(each) for each in data]


def test_the_trace_sees_a_childs_call_to_another_address(tmp_path):
    with socket.create_server(("127.0.0.2", 0)) as other:
        call = f"import socket; socket.create_connection({other.getsockname()})"
        subprocess.run(
            [*tracing(tmp_path / "trace"), "sh", "-c", '"$0" -c "$1"; exit', sys.executable, call], check=True
        )
    wait_for(lambda: not others_inside())
    assert calls_out(tmp_path / "trace") == {"127.0.0.2"}


def test_replicas_embed_and_rerank(tmp_path):
    flags = ["--embedding-model", save_embedder(tmp_path / "e"), "--reranker-model", save_reranker(tmp_path / "r")]
    with scratch() as (folder, env):
        server = Server([*SERVE, MODEL, "--replicas", "2", *flags], folder, env)
        with server.client as client:
            assert len(client.post("/v1/embeddings", json={"input": ["a b"] * 500}).json()["data"]) == 500
            assert len(client.post("/v2/rerank", json={"query": "a", "documents": ["b", "c"]}).json()["results"]) == 2
            assert re.search(r'pooling_tokens_total{.*task="embed".*} 2000', client.get("/metrics").text)
        assert calls_out(server.trace) == set()


class TestALocalRay:
    """One server lives through these, in order."""

    @pytest.fixture(scope="class")
    @staticmethod
    def server():
        with scratch() as (folder, env):
            server = Server([*PROBED, MODEL, "--replicas", "2", "--served-model-name", "org/tiny"], folder, env)
            with server.client:
                yield server
            print(server.log.read_text())

    def test_the_api_is_the_same(self, server):
        client, schema = server.client, {"const": [True, "鱼"]}
        assert client.get("/health").status_code == 200
        assert client.get("/v1/models/org/tiny").json()["max_model_len"] == 16384
        assert client.get("/").headers["content-type"].startswith("text/html")
        assert (
            json.loads(server.post(guided_json=schema, max_tokens=50).json()["choices"][0]["text"]) == schema["const"]
        )
        with server.stream(prompt="SECRET", guided_json=schema, max_tokens=50) as stream:
            *chunks, done = events_of(stream.iter_lines())
        assert json.loads("".join(chunk["choices"][0]["text"] for chunk in chunks)) == schema["const"]
        assert done == "[DONE]"
        refusals = [client.post(TEXT, content=b"{"), client.get("/nowhere"), server.post(guided_regex="(")]
        assert [(each.status_code, each.json()["error"]["code"]) for each in refusals] == [
            (400, "invalid_json"),
            (404, "unknown_route"),
            (400, "invalid_constraint"),
        ]

    def test_replicas_have_the_users_home_and_so_the_users_models(self, server):
        assert server.probe("a")["home"] == str(server.folder)

    def test_a_schema_keeps_to_one_replica(self, server):
        homes = [
            {server.post(prompt=prompt, guided_json={"const": number}).headers["pid"] for prompt in "abc"}
            for number in range(6)
        ]
        assert all(len(home) == 1 for home in homes) and len(set.union(*homes)) == 2

    def test_many_streams_run_at_once_on_both_and_hanging_up_frees_them(self, server):
        prompts = server.prompts().values()
        with ExitStack() as streams:
            opened = [streams.enter_context(server.stream(prompt="a", **ENDLESS)) for _ in range(24)]
            readers = [stream.iter_lines() for stream in opened]
            assert all(next(lines).startswith("data: ") for lines in readers)
            pids = [stream.headers["pid"] for stream in opened]
            assert len(set(pids[:4])) == 1 and min(map(pids.count, pids)) >= 10
        wait_for(lambda: [server.probe(prompt)["sequences"] for prompt in prompts] == [0, 0])
        assert len(server.prompts()) == 2

    def test_hanging_up_frees_a_request_that_is_not_streamed(self, server):
        body = json.dumps({"prompt": "a", **ENDLESS})
        with socket.create_connection(("127.0.0.1", server.client.base_url.port)) as client:
            client.sendall(f"POST {TEXT} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
            wait_for(lambda: server.probe("a")["sequences"] == 1)
        wait_for(lambda: server.probe("a")["sequences"] == 0)

    def test_a_killed_replica_and_a_dead_engine_fail_only_their_requests_and_are_replaced(self, server):
        (victim, doomed), (survivor, safe) = server.prompts().items()
        with ThreadPoolExecutor(1) as pool, server.stream(prompt=safe, **ENDLESS) as bystander:
            with server.stream(prompt=doomed, **ENDLESS) as stream:
                whole = pool.submit(server.post, prompt=doomed, **ENDLESS)
                wait_for(lambda: server.probe(doomed)["sequences"] == 2)
                os.kill(victim, signal.SIGKILL)
                *_, error, done = events_of(stream.iter_lines())
            assert (error["error"]["code"], done) == ("engine_stopped", "[DONE]")
            assert (whole.result().status_code, whole.result().json()) == (503, error)

            wait_for(lambda: "is down" in server.log.read_text())
            assert server.client.get("/health").status_code == 200
            assert server.post(prompt=doomed).status_code == 200
            assert server.probe(safe)["sequences"] == 1

            server.probe(safe, "/stop-engine")
            *_, error, done = events_of(bystander.iter_lines())
            assert (error["error"]["code"], done) == ("engine_stopped", "[DONE]")

        wait_for(lambda: server.log.read_text().count("is back") == 2)
        replies = [server.post(prompt=prompt) for prompt in (doomed, safe)]
        assert [reply.status_code for reply in replies] == [200, 200]
        assert len({victim, survivor, *(int(reply.headers["pid"]) for reply in replies)}) == 4

    def test_extract_loses_no_row_to_a_killed_replica(self, server, tmp_path):
        (tmp_path / "in.csv").write_text("\n".join(["text", *map(str, range(64))]))
        (tmp_path / "schema.json").write_text('{"type": "string", "minLength": 200, "maxLength": 200}')
        arguments = (
            f"extract in.csv --column text --json-schema schema.json -o out.jsonl --url {server.client.base_url}"
        )
        prompts = server.prompts()
        with subprocess.Popen([sys.executable, "-m", "maskwright", *arguments.split()], cwd=tmp_path) as extract:
            busy = wait_for(lambda: [pid for pid, prompt in prompts.items() if server.probe(prompt)["sequences"]])
            os.kill(busy[0], signal.SIGKILL)
        rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_bytes().splitlines()]
        assert extract.returncode == 0
        assert [(row["text"], len(row["value"])) for row in rows] == [(str(number), 200) for number in range(64)]
        wait_for(lambda: server.log.read_text().count("is back") == 3)

    def test_it_drains_and_ends_leaving_no_process_and_never_called_out(self, server):
        with server.stream(prompt="a", max_tokens=30, ignore_eos=True) as stream:
            server.process.terminate()
            *_, last, done = events_of(stream.iter_lines())
        assert (last["choices"][0]["finish_reason"], done) == ("length", "[DONE]")
        server.process.wait(120)
        wait_for(lambda: not others_inside())
        assert calls_out(server.trace) == set()
        assert "SECRET" not in server.log.read_text()


class TestACluster:
    ADDRESS = "127.0.0.1:6379"

    @pytest.fixture(scope="class")
    @staticmethod
    def cluster():
        """Started as docs/production.md says, on loopback."""
        with (
            socket.socket() as deaf,
            scratch(
                RAY_worker_niceness="0",
                RAY_AUTH_MODE="token",
                RAY_AUTH_TOKEN=secrets.token_hex(32),
                RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
            ) as (folder, env),
        ):
            deaf.bind(("127.0.0.1", 0))
            report = {"RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{deaf.getsockname()[1]}"}
            (folder / "ray_bootstrap_config.yaml").write_text("{}")
            start = [sys.executable, "-m", "ray.scripts.scripts", "start", "--head", "--port=6379", "--num-cpus=2"]
            start += ["--disable-usage-stats", "--include-dashboard=false", "--object-store-memory=100000000"]
            subprocess.run([*tracing(folder / "cluster.trace"), *start], env=env | report, check=True, timeout=120)
            yield folder, env

    @pytest.fixture(scope="class")
    @classmethod
    def doomed(cls, cluster):
        """A server whose model is no model. It loads while the next test's does, on the same cluster."""
        folder, env = cluster
        (folder / "config.json").write_text("{}")
        command = [*SERVE, folder, "--replicas", "1", "--ray-address", cls.ADDRESS]
        process = subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True)
        wait_for(lambda: process.poll() is not None or any(folder.glob("ray/session_latest/logs/serve/controller*")))
        return process

    def test_it_serves_and_then_leaves_the_cluster_running_without_its_replica(self, cluster, doomed):
        folder, env = cluster
        server = Server([*PROBED, MODEL, "--replicas", "1", "--ray-address", self.ADDRESS], folder, env)
        with server.client:
            reply = server.post(guided_choice=["yes"], max_tokens=9)
        assert reply.status_code == 200, server.log.read_text() + reply.text
        assert reply.json()["choices"][0]["text"] == "yes"
        server.process.send_signal(signal.SIGINT)
        server.process.wait(120)
        wait_for(lambda: int(reply.headers["pid"]) not in others_inside())
        socket.create_connection(("127.0.0.1", 6379)).close()
        assert calls_out(server.trace) == calls_out(folder / "cluster.trace") == set()

    def test_a_model_that_does_not_load_is_told_once_and_in_one_line(self, cluster, doomed):
        errors = doomed.communicate(timeout=180)[1]
        assert doomed.returncode == 1 and "Traceback" not in errors
        assert errors.splitlines()[-1].startswith(f"error: cannot load the model {cluster[0]}: ")
