"""The page, in headless Chromium."""

import json
import re
import subprocess
import sys
import threading
from contextlib import closing

import pytest
from doctor.faults import diagnose
from doctor.mocks import AS_JSON, sane_model
from playwright.sync_api import expect, sync_playwright
from server.harness import serving_runtime, text_of
from support.programs import program
from support.vision import encoded, noise, save_vision_model

from maskwright.engine import EngineConfig
from maskwright.guided.backends import installed_backends
from maskwright.runtime import Runtime

MARIA = '{"name": "Maria", "age": 34, "city": "Lisbon", "country": "Portugal", "pet": "cat"}'
HTML = '<img src=x onerror="document.title=1"></pre><script>document.title=2</script><b>é&amp;'
PHONE = {"width": 390, "height": 664}

expect.set_options(timeout=30_000)  # the limit only turns a hang into a failure


@pytest.fixture(scope="module")
def browser():
    path = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page(permissions=["clipboard-read"])


@pytest.fixture
def page(tab, server):
    """The page, which may raise nothing, break no rule of its policy and ask no other host."""
    home, faults = str(server.client.base_url), []
    watchers = {
        "pageerror": lambda error: faults.append(error.message),
        "console": lambda message: "Content Security Policy" in message.text and faults.append(message.text),
        "request": lambda request: request.url.startswith((home, "data:")) or faults.append(request.url),
    }
    for event, watcher in watchers.items():
        tab.on(event, watcher)
    tab.goto(home)
    yield tab
    for event, watcher in watchers.items():
        tab.remove_listener(event, watcher)
    tab.unroute_all()
    tab.evaluate("sessionStorage.clear()")
    tab.set_viewport_size({"width": 1280, "height": 720})
    assert faults == []


def press(page, button, status="Done."):
    page.get_by_role("button", name=button).click()
    expect(page.get_by_role("status")).to_have_text(status)


def constrain(page, kind, text=None):
    page.get_by_text(kind, exact=True).click()
    if text is not None:
        page.locator("#constraint").fill(text)


def facts(page):
    return dict(zip(page.locator("dt").all_inner_texts(), page.locator("dd").all_inner_texts(), strict=True))


def copy(page, button):
    page.locator(button).click()
    return page.evaluate("navigator.clipboard.readText()")


def test_the_policy_admits_only_the_pages_own_code(server):
    policy = server.client.get("/").headers["content-security-policy"]
    assert policy.startswith("default-src 'none'") and "script-src 'sha256-" in policy and "unsafe" not in policy


def test_the_example_streams_with_its_forced_text_marked(page, server):
    server.says(MARIA)
    press(page, "Generate")
    expect(page.locator("#model")).to_have_text("first")
    assert page.locator("#reply").text_content() == MARIA
    forced = "".join(page.locator("#reply mark").all_text_contents())
    assert "country" in forced and "Lisbon" not in forced
    assert facts(page).items() >= {"Finish reason": "stop", "Backend": "native"}.items()
    assert copy(page, "#copy-reply") == MARIA
    expect(page.locator("#diagnosis")).to_be_hidden()
    expect(page.locator("#ending")).to_be_hidden()


@pytest.mark.parametrize("backend", installed_backends())
def test_every_backend_takes_the_example_and_the_legend_is_true_of_it(page, server, backend):
    server.says(MARIA)
    page.get_by_label("Backend").select_option(backend)
    press(page, "Generate")
    assert json.loads(page.locator("#reply").text_content()) == json.loads(MARIA)
    expect(page.locator("#legend")).to_contain_text("Marked" if page.locator("#reply mark").count() else "none is")


@pytest.mark.parametrize(("kind", "told"), [("None", "Cut off: It reached Max"), ("Regex", "Closed early: It reached")])
def test_a_cut_reply_says_so_and_offers_more_tokens(page, server, kind, told):
    server.says("a b c d e f g h.")
    constrain(page, kind, r"[a-z ]+\." if kind == "Regex" else None)
    page.get_by_label("Max tokens").fill("6")
    press(page, "Generate")
    expect(page.locator("#ending")).to_contain_text(told)
    page.get_by_role("button", name="Apply").click()
    expect(page.locator("#stale")).to_be_visible()
    press(page, "Generate")
    expect(page.locator("#reply")).to_have_text("a b c d e f g h.")
    expect(page.locator("#ending")).to_be_hidden()
    expect(page.locator("#stale")).to_be_hidden()


def test_values_come_with_their_probability_overruling_and_source(page, server):
    passages = ["Nothing here.", "😀 The <b>ferry</b> leaves at noon."]
    properties = {"n": {"type": "integer", "maximum": 100}, "a/b": {"type": "string", "x-quote-from": passages}}
    server.says('{"n": 250, "a/b": "leaves at"}', after={"25,": '{"n": 25, "a/b": "leaves at"}'})
    constrain(page, "JSON Schema", json.dumps({"type": "object", "properties": properties, "required": [*properties]}))
    press(page, "Generate")
    number, quote = page.locator("#values tbody tr").all()
    expect(number).to_contain_text(re.compile(r"/n25 overruled [01]\.\d\d"))
    expect(quote.locator(".source")).to_have_text(f"Passage 2, characters 19 to 28: {passages[1]}")
    expect(quote.locator("mark")).to_have_text("leaves at")


@pytest.mark.parametrize(("language", "shell"), [("curl", "sh"), ("Python", sys.executable)])
@pytest.mark.parametrize("is_raw", [False, True])
def test_the_request_as_code_gives_the_same_reply(page, server, language, shell, is_raw):
    page.get_by_label("Prompt").fill('It\'s "$HOME" `true` \\ null\nJSON\n😀')
    value = r"""{"it's": [true, null, "a\/b \ud83d\ude00", 12345678901234567891]}"""
    constrain(page, "JSON Schema", f'{{\n"enum": [{value}, [{value}]]}}')
    page.get_by_label("Raw").set_checked(is_raw)
    page.get_by_label("API key").fill("sesame")
    press(page, "Generate")
    page.get_by_text("The request as code").click()
    page.get_by_text(language, exact=True).click()
    code, seen = copy(page, "#copy-code"), []
    assert code == page.locator("#code").text_content() and "sesame" not in code
    speak = server.model.script
    server.model.script = lambda tokens: seen.append(server.runtime.vocabulary.decode(tokens)) or speak(tokens)
    printed = subprocess.check_output([shell, "-c", code], env={"API_KEY": "sesame"}, text=True)
    reply = page.locator("#reply").text_content()
    assert reply in (printed.strip(), language == "curl" and text_of(json.loads(printed)["choices"][0]))
    assert page.get_by_label("Prompt").input_value().encode() in seen[0]


def test_an_image_is_attached_and_lasts_through_a_reload(page, browser, tmp_path):
    expect(page.get_by_label("Attach an image")).to_be_disabled()
    save_vision_model(tmp_path, "llava")
    with closing(Runtime.load(EngineConfig(str(tmp_path)))) as runtime, serving_runtime(runtime) as client:
        page = browser.new_page()
        page.goto(str(client.base_url))
        constrain(page, "Choice", "cat\ndog")
        file = {"name": "<b>pet.png", "mimeType": "image/png", "buffer": encoded(noise(0))}
        page.get_by_label("Attach an image").set_input_files(file)
        expect(page.get_by_role("img", name="<b>pet.png")).to_be_visible()
        page.reload()
        with page.expect_request("**/chat/completions") as sent:
            press(page, "Generate")
        assert [part["type"] for part in sent.value.post_data_json["messages"][0]["content"]] == ["image_url", "text"]
        page.get_by_role("button", name="Remove").click()
        expect(page.get_by_role("img")).to_be_hidden()
        page.close()


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("Regex", "In 1969, on Apollo 11."),
        ("Choice", "Mars"),
        ("Grammar", "SELECT name FROM users WHERE age > 30;"),
        ("None", "Hello world"),
    ],
)
def test_each_kind_has_an_example_that_works(page, server, kind, text):
    server.says(text)
    constrain(page, kind)
    press(page, "Generate")
    assert (page.locator("#reply").text_content(), "Backend" in facts(page)) == (text, kind != "None")


def test_what_the_user_wrote_survives_a_change_of_kind_and_a_reload(page):
    page.get_by_label("Prompt").fill("Mine")
    page.get_by_label("Max tokens").fill("77")
    page.get_by_label("API key").fill("sesame")
    constrain(page, "Regex", "a+")
    constrain(page, "Choice", "b")
    page.reload()
    expect(page.locator("#constraint")).to_have_value("b")
    constrain(page, "Regex")
    expect(page.locator("#constraint")).to_have_value("a+")
    assert [page.get_by_label(name).input_value() for name in ("Prompt", "Max tokens", "API key")] == ["Mine", "77", ""]
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Back to the example").click()
    expect(page.get_by_label("Prompt")).to_have_value(re.compile("Moon"))


def test_an_installed_backend_can_be_picked_for_a_raw_prompt(page):
    assert page.locator("option").all_inner_texts() == installed_backends()
    constrain(page, "Choice", "Hello world\n\nGoodbye\n")
    page.get_by_label("Backend").select_option("guidance")
    page.get_by_label("Raw").check()
    with page.expect_request("**/v1/completions"):
        press(page, "Generate")
    assert (page.locator("#reply").text_content(), facts(page)["Backend"]) == ("Hello world", "guidance")


@pytest.mark.parametrize(("kind", "constraint"), [("None", None), ("Choice", HTML)])
def test_html_in_a_reply_stays_text(page, server, kind, constraint):
    server.says(HTML)
    constrain(page, kind, constraint)
    press(page, "Generate")
    assert page.locator("#reply").text_content() == HTML
    assert (page.locator("#reply :not(mark)").count(), page.title()) == (0, "Maskwright")


def test_a_refusal_is_shown_as_text_until_the_next_run(page):
    page.set_viewport_size(PHONE)
    constrain(page, "JSON Schema", json.dumps({"type": "<b>bold"}))
    press(page, "Generate", "Failed.")
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=0.99)
    expect(page.get_by_role("alert")).to_contain_text("<b>bold")
    constrain(page, "None")
    press(page, "Generate")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_fault_in_the_stream_and_a_warning_are_shown(page, server):
    page.get_by_label("Max tokens").fill("2")
    press(page, "Generate")
    expect(page.locator("#warnings")).to_contain_text("budget_too_small")
    assert facts(page)["Finish reason"] == "length"
    server.model.script = lambda tokens: {0: float("nan")}
    constrain(page, "None")
    press(page, "Generate", "Failed.")
    expect(page.get_by_role("alert")).to_contain_text("logits")


def test_the_keyboard_starts_a_reply_and_stops_it_halfway(page, server):
    speak, go_on = server.model.script, threading.Event()

    def stalls(tokens):
        if server.runtime.vocabulary.decode(tokens).endswith(b"Hello world"):
            go_on.wait(60)
        return speak(tokens)

    server.model.script = stalls
    page.get_by_role("radio", name="JSON Schema").press("ArrowLeft")
    page.get_by_role("button", name="Generate").press("Enter")
    expect(page.locator("#reply")).to_have_text("Hello world")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Generating…")
    page.keyboard.press("Escape")
    expect(page.get_by_role("status")).to_have_text("Stopped.")
    go_on.set()
    expect(page.get_by_role("button", name="Generate")).to_be_focused()
    expect(page.get_by_role("alert")).to_be_hidden()
    expect(page.locator("#ending")).to_contain_text("Incomplete")
    assert facts(page) == {}


def test_diagnose_shows_the_verdict_the_fix_and_the_evidence(page, server):
    server.model.script = sane_model(server.runtime.vocabulary, HTML).script
    constrain(page, "None")
    page.get_by_label("Max tokens").fill("30")
    press(page, "Diagnose")
    expect(page.locator("#verdict")).to_have_text("budget")
    expect(page.locator("#advice")).to_contain_text(re.compile("Fix: Set Max tokens.*<img src=x"))
    page.locator("#evidence summary").first.click()
    expect(page.locator("#evidence pre").first).to_be_visible()
    assert page.locator("#diagnosis img").count() == 0
    page.get_by_role("button", name="Apply").click()
    press(page, "Generate")
    expect(page.locator("#reply")).to_have_text(HTML)
    expect(page.locator("#diagnosis")).to_be_hidden()


def test_diagnose_shows_its_own_reply_and_repeats_a_refusal(page, server):
    constrain(page, "None")
    press(page, "Generate")
    server.model.script = sane_model(server.runtime.vocabulary, "Another").script
    press(page, "Diagnose")
    expect(page.locator("#reply")).to_have_text("Another")
    constrain(page, "JSON Schema", json.dumps({"properties": {"age": {"type": "int"}}}))
    press(page, "Diagnose")
    expect(page.locator("#verdict")).to_have_text("prompt")
    expect(page.locator("#summary")).to_contain_text(re.compile("int.*/properties/age/type"))
    expect(page.locator("#reply")).to_be_empty()


@pytest.mark.parametrize(
    ("fix", "words", "sent"),
    [
        (
            'Send {"guided_decoding_backend": "guidance"}.',
            "Backend to guidance",
            {"guided_decoding_backend": "guidance"},
        ),
        ('Send {"temperature": 0.0}. Set max_tokens to 9.', "Temperature to 0. Set Max tokens to 9", {"max_tokens": 9}),
        ("Send the prompt as a user message, through a template.", "Turn Raw off", {"prompt": None}),
        ("Leave the constraint out, or so.", "Choose None", {"guided_json": None}),
        ('End the last message with "Be brief."', "End the prompt with: Be brief.", {"prompt": "Hi\n\nBe brief."}),
        ("Bound the schema's arrays and strings: {}.", "Bound the schema", {"guided_json": "{}"}),
        ('Send {"guided_options": {"hint": true}}.', "guided_options", None),
    ],
    ids=range(7),
)
def test_a_fix_is_put_in_terms_of_the_controls(page, fix, words, sent):
    head = {"verdict": "guide", "summary": "", "fix": f"{fix} Tried, it gave 'max_tokens'", "backends": []}
    page.route("**/diagnose", lambda route: route.fulfill(json=head | {"evidence": [{"finding": "", "text": ""}]}))
    page.get_by_label("Prompt").fill("Hi")
    page.get_by_label("Raw").check()
    press(page, "Diagnose")
    expect(page.locator("#advice")).to_contain_text(re.compile(f"{words}.* Tried, it gave 'max_tokens'"))
    expect(page.get_by_role("button", name="Apply")).to_be_visible(visible=sent is not None)
    if sent is not None:
        page.get_by_role("button", name="Apply").click()
        with page.expect_request("**/completions") as request:
            page.keyboard.press("Enter")
        assert {name: request.value.post_data_json.get(name) for name in sent} == sent


def test_a_phone_shows_whole_labels_and_a_readable_report(page, server):
    page.set_viewport_size(PHONE)
    server.says(MARIA)
    press(page, "Generate")
    assert len({label.bounding_box()["height"] for label in page.locator(".settings label").all()}) == 1
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    server.model.script = sane_model(server.runtime.vocabulary).script
    report = page.context.browser.new_page(viewport=PHONE)
    report.set_content(diagnose(server.runtime, AS_JSON | {"guided_options": {"whitespace": "any"}}).to_html())
    boxes = [text.bounding_box() for text in report.locator("svg text").all()]
    report.close()
    assert boxes and all(box["height"] >= 11 and 0 <= box["x"] <= PHONE["width"] - box["width"] for box in boxes)


@pytest.mark.parametrize("path", ["/team/llm", "/team/llm/"])
def test_it_works_behind_a_proxy_with_a_prefix_and_a_key(page, server, path):
    def proxy(route):
        inner = route.request.url.partition("/team/llm")[2] or "/"
        if inner != "/" and route.request.headers.get("authorization") != "Bearer sesame":
            route.fulfill(status=401)
        else:
            route.fulfill(response=route.fetch(url=str(server.client.base_url.join(inner))))

    page.route("**/*", lambda route: route.abort())
    page.route(re.compile("/team/llm"), proxy)
    page.goto(str(server.client.base_url.join(path)))
    constrain(page, "None")
    press(page, "Generate", "Failed.")
    expect(page.get_by_role("alert")).to_contain_text("API key")
    page.get_by_label("API key").fill("sesame")
    press(page, "Generate")
    expect(page.locator("#model")).to_have_text("first")
    assert page.locator("#reply").text_content() == "Hello world"
