"""Images through the server's routes, a batch file and the library."""

import json
import threading
from contextlib import closing

import pytest
from fastapi.testclient import TestClient
from PIL import Image, ImageDraw, ImageFont
from pydantic import BaseModel
from server.harness import CHAT, error_of
from support.vision import REAL_VISION_MODEL, data_url, encoded, noise, save_vision_model, user

import maskwright as mw
from maskwright.cli import main
from maskwright.engine import EngineConfig, InvalidParameter
from maskwright.images import processor
from maskwright.images.settings import ImageSettings
from maskwright.runtime import Runtime
from maskwright.server.app import create_app

GREEDY = {"temperature": 0, "max_tokens": 8}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    save_vision_model(folder := tmp_path_factory.mktemp("llava"), "llava")
    return str(folder)


@pytest.fixture(scope="module")
def client(folder):
    runtime = Runtime.load(EngineConfig(folder), ImageSettings({"image": 2}, max_image_pixels=10_000))
    with closing(runtime), TestClient(create_app(runtime, ["tiny"])) as client:
        yield client


def chat(client, *parts):
    return client.post(CHAT, json={"messages": [user(*parts)], **GREEDY})


def respond(client, url):
    content = [{"type": "input_image", "image_url": url, "detail": "auto"}, {"type": "input_text", "text": "name"}]
    body = {"instructions": "", "input": [{"role": "user", "content": content}], "temperature": 0}
    return client.post("/v1/responses", json={**body, "max_output_tokens": 8})


def test_every_way_in_gives_the_same_reply(client, folder, tmp_path):
    message = user(noise(0), "name")
    reply, other = (chat(client, noise(seed), "name").json() for seed in (0, 1))
    text = reply["choices"][0]["message"]["content"]
    assert text != other["choices"][0]["message"]["content"]
    assert respond(client, data_url(noise(0))).json()["output"][0]["content"][0]["text"] == text
    source = {"type": "base64", "media_type": "image/png", "data": data_url(noise(0)).partition(",")[2]}
    blocks = [{"type": "image", "source": source}, {"type": "text", "text": "name"}]
    body = {"messages": [{"role": "user", "content": blocks}], **GREEDY}
    assert client.post("/v1/messages", json=body).json()["content"][0]["text"] == text
    assert client.post("/tokenize", json={"messages": [message]}).json()["count"] == reply["usage"]["prompt_tokens"]
    with mw.LLM(folder) as llm:
        content = [{"type": "image", "image": noise(0)}, "name"]
        assert llm.chat([{"role": "user", "content": content}], **GREEDY).text == text

    (tmp_path / "in").write_text(json.dumps({"custom_id": "a", "url": CHAT, "body": {"messages": [message], **GREEDY}}))
    with pytest.raises(SystemExit, match="0"):
        main(["run-batch", "--model", folder, "-i", str(tmp_path / "in"), "-o", str(tmp_path / "out")])
    assert json.loads((tmp_path / "out").read_text())["response"]["body"]["choices"][0]["message"]["content"] == text


@pytest.mark.parametrize(
    ("parts", "param", "problem"),
    [
        ([b"broken"] * 3, "messages", "3 images, and the limit is 2 (--limit-mm-per-prompt)"),
        ([encoded(noise(0))[:999], noise(0, 101, 100)], "messages[0].content[1]", "101 x 100 pixels"),
        (["text", b"broken"], "messages[0].content[1]", "damaged"),
    ],
)
def test_a_bad_image_is_a_400(client, parts, param, problem):
    error = error_of(chat(client, *parts), 400)
    assert error["param"] == param and problem in error["message"]


@pytest.mark.parametrize("route", [CHAT, "/tokenize", "/v1/diagnose"])
def test_images_are_read_on_threads_that_text_does_not_need(client, route, monkeypatch):
    def refuse(*_):
        raise ValueError(threading.current_thread().name)

    monkeypatch.setattr(processor, "open_image", refuse)
    assert "maskwright-images" in error_of(client.post(route, json={"messages": [user(noise(0))]}), 400)["message"]


def test_responses_name_their_own_place(client):
    assert error_of(respond(client, "data:,"), 400)["param"] == "input[0].content[0]"


def test_the_doctor_says_that_its_reference_takes_no_images(client):
    diagnosis = client.post("/v1/diagnose", json={"messages": [user(noise(0), "name")], **GREEDY})
    assert diagnosis.status_code == 200 and "the reference takes no images" in diagnosis.text


def test_an_unknown_processor_option_fails_the_start(folder):
    with pytest.raises(InvalidParameter, match="no option max_pixel,"):
        mw.LLM(folder, mm_processor_kwargs={"max_pixel": 1})


class Invoice(BaseModel):
    number: int
    total: int


@pytest.mark.model
def test_a_real_model_reads_two_invoices_of_one_size():
    def asking(invoice):
        page = Image.new("RGB", (512, 384), "white")
        text = f"INVOICE\nNumber: {invoice.number}\nTotal: {invoice.total} EUR"
        ImageDraw.Draw(page).text((30, 40), text, "black", ImageFont.load_default(44), spacing=30)
        return [user(page, "Extract the invoice's number and total.")]

    invoices = [Invoice(number=4471, total=318), Invoice(number=9052, total=76)]
    with mw.LLM(REAL_VISION_MODEL, dtype="float32", mm_processor_kwargs={"do_image_splitting": False}) as llm:
        replies = llm.chat(list(map(asking, invoices)), mw.JsonSchema(Invoice), temperature=0, max_tokens=40)
    assert [reply.parsed for reply in replies] == invoices
