"""The page, in headless Chromium."""

import json
import re
import threading

import pytest
from doctor.mocks import sane_model
from playwright.sync_api import expect, sync_playwright
from support.programs import program

from maskwright.guided.backends import installed_backends

MARIA = '{"name": "Maria", "age": 34, "city": "Lisbon", "country": "Portugal", "pet": "cat"}'
HTML = '<img src=x onerror="document.title=1"></pre><script>document.title=2</script><b>é&amp;'

expect.set_options(timeout=30_000)  # the limit only turns a hang into a failure


@pytest.fixture(scope="module")
def browser():
    path = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page()


@pytest.fixture
def page(tab, server):
    """The page, which may raise nothing, break no rule of its policy and ask no other host."""
    home, faults = str(server.client.base_url), []
    watchers = {
        "pageerror": lambda error: faults.append(error.message),
        "console": lambda message: "Content Security Policy" in message.text and faults.append(message.text),
        "request": lambda request: request.url.startswith(home) or faults.append(request.url),
    }
    for event, watcher in watchers.items():
        tab.on(event, watcher)
    tab.goto(home)
    yield tab
    for event, watcher in watchers.items():
        tab.remove_listener(event, watcher)
    tab.unroute_all()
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


def test_what_the_user_wrote_survives_a_change_of_kind(page):
    page.get_by_label("Prompt").fill("Mine")
    constrain(page, "Regex", "a+")
    constrain(page, "Choice")
    constrain(page, "Regex")
    assert (page.get_by_label("Prompt").input_value(), page.locator("#constraint").input_value()) == ("Mine", "a+")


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
    constrain(page, "JSON Schema", json.dumps({"type": "<b>bold"}))
    press(page, "Generate", "Failed.")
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
    expect(page.get_by_role("button", name="Stop")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Stopped.")
    go_on.set()
    expect(page.get_by_role("button", name="Generate")).to_be_focused()
    expect(page.get_by_role("alert")).to_be_hidden()
    assert facts(page) == {}


def test_diagnose_shows_the_verdict_the_fix_and_the_evidence(page, server):
    server.model.script = sane_model(server.runtime.vocabulary, HTML).script
    constrain(page, "None")
    page.get_by_label("Max tokens").fill("30")
    press(page, "Diagnose")
    expect(page.locator("#verdict")).to_have_text("budget")
    expect(page.locator("#advice")).to_contain_text(re.compile("Fix: Set max_tokens.*<img src=x"))
    page.locator("summary").first.click()
    expect(page.locator("#evidence pre").first).to_be_visible()
    assert page.locator("#diagnosis img").count() == 0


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
