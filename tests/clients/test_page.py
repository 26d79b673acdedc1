"""The page at GET /, in headless Chromium. With SCREENSHOTS=FOLDER it leaves pictures there."""

import json
import os
import re
import shutil
import subprocess

import pytest
from live import OVERLONG_STATE, serving
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=30_000)

MARKUP = "<img src=x onerror=document.title=1></textarea><b>&amp;"
SHELL = "it's \"$HOME\" `echo a` $(echo b) !! \\n \\' %s @a; # 門🚪"


@pytest.fixture(scope="module")
def browser():
    path = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert path, "set CHROMIUM to a Chromium, or run `tests/run.sh clients`"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def visit(browser):
    """Opens a server's page. No script may fail, and nothing may be asked of another address."""
    faults = []

    def open_page(server, **options):
        page = browser.new_page(permissions=["clipboard-read", "clipboard-write"], **options)
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(f"{server.url}/") or faults.append(request.url))
        page.goto(server.url)
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert faults == []


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def question(page, index):
    return page.get_by_role("group", name="Question").nth(index)


def field(within, name):
    return within.get_by_role("textbox", name=name, exact=True)


def ask(page, act=None):
    """The body that the page sent, and the answers that it got."""
    with page.expect_response("**/v1/systemone") as caught:
        (act or button(page, "Ask").click)()
    expect(page.locator("#status")).to_have_text(re.compile(r"^\d+ ms .* [1-9]\d* tokens$"))
    return caught.value.request.post_data, caught.value.json()["answers"]


def refusal(page):
    button(page, "Ask").click()
    expect(page.get_by_role("alert")).to_be_visible()
    assert page.locator("article").count() == 0
    return page.get_by_role("alert").text_content()


def bars(page):
    """For each answer: each bar's name, printed share and drawn share."""
    read = """cards => cards.map(card => [...card.querySelectorAll(".bar")].map(bar => {
        const text = part => bar.querySelector(part).textContent;
        const width = part => bar.querySelector(part).getBoundingClientRect().width;
        return [text(".name"), parseFloat(text(".share")) / 100, width(".fill") / width(".track")];
    }))"""
    return page.locator("article").evaluate_all(read)


def drawn(shares):
    """Within the rounding to a tenth of a percent."""
    return [[name, pytest.approx(share, abs=6e-4), pytest.approx(share, abs=6e-4)] for name, share in shares]


def run_copied_line(page, shell="sh", **env):
    button(page, "Copy as curl").click()
    expect(page.locator("#copied")).to_have_text("Copied.")
    line = page.evaluate("navigator.clipboard.readText()")
    assert "\n" not in line
    return json.loads(subprocess.check_output([shell], input=line.encode(), env={**os.environ, **env}, timeout=60))


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 1280), ("light", 320)])
def test_the_example_is_answered_with_bars_that_fit_the_screen(visit, server, scheme, width):
    page = visit(server, color_scheme=scheme, viewport={"width": width, "height": 800})
    _, answers = ask(page)
    assert bars(page) == [
        drawn([("yes", answers["unsafe"]["noul"]), ("no", 1 - answers["unsafe"]["noul"])]),
        drawn(answers["trade"]["probabilities"].items()),
        drawn(zip(answers["hurry"]["legend"].values(), answers["hurry"]["probabilities"].values(), strict=True)),
    ]
    expect(page.locator("article").first).to_be_in_viewport(ratio=1)
    expect(page.locator("#caveat")).to_contain_text("random weights")
    assert page.evaluate("document.documentElement.scrollWidth") == width
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (int(re.search(r"\d+", background)[0]) < 128) == (scheme == "dark")
    if folder := os.environ.get("SCREENSHOTS"):
        page.evaluate("scrollTo(0, 0)")
        page.screenshot(path=f"{folder}/{scheme}-{width}.png", full_page=True)


@pytest.mark.parametrize(("demo", "caveat"), [(True, "a demo of the plumbing"), (False, None)])
def test_only_a_trained_decision_model_has_no_caveat(visit, server, demo, caveat):
    page = visit(server)
    info = {**server.send("GET", "/v1/info").json, "model": MARKUP, "synthetic": False, "demo": demo}
    page.route("**/v1/info", lambda route: route.fulfill(json=info))
    page.reload()
    expect(page.locator("#model")).to_contain_text(MARKUP)
    assert caveat in page.inner_text("#caveat") if caveat else page.is_hidden("#caveat")


def test_text_stays_text_in_the_request_the_answers_and_the_curl_line(visit, server):
    page = visit(server)
    state, names, keys = f"{SHELL}\n\t{MARKUP}\n", ["10", "__proto__", "2"], ["__proto__", "9", "1", MARKUP]
    field(page, "State").fill(state)
    for index, name in enumerate(names):
        field(question(page, index), "Name").fill(name)
    field(question(page, 0), "Instructions").fill(MARKUP)
    button(page, "Add option").click()
    for index, key in enumerate(keys):
        field(page, "Option").nth(index).fill(key)
    field(page, "Level").first.fill(SHELL)
    sent, answers = ask(page)

    request = json.loads(sent)
    assert (request["state"], list(request["questions"])) == (state, names)
    assert list(request["questions"]["__proto__"]["criteria"]) == keys
    assert page.locator("h3").all_text_contents() == [f"10: {MARKUP}", "__proto__: Who should attend?", "2: How soon?"]
    assert bars(page)[1] == drawn(answers["__proto__"]["probabilities"].items())
    assert bars(page)[2][0][0] == SHELL
    assert (page.locator("img, b").count(), page.title()) == (0, "hunch")
    for shell in ["sh", "bash"]:
        assert run_copied_line(page, shell)["answers"] == answers


def test_a_json_state_keeps_its_order_and_its_digits(visit, server):
    page = visit(server)
    page.get_by_label("Send the state as JSON").check()
    field(page, "State").fill('{"b": 1')
    assert "The state is not JSON" in refusal(page)
    assert button(page, "Copy as curl").is_disabled()
    field(page, "State").fill('{\n  "b": "two  spaces\\n",\n\t"1": 12345678901234567890\n}')
    sent, answers = ask(page)
    assert list(json.loads(sent)["state"].items()) == [("b", "two  spaces\n"), ("1", 12345678901234567890)]
    assert page.is_hidden("#error") and run_copied_line(page)["answers"] == answers


def test_the_curl_line_carries_more_than_one_argument_holds(visit, server):
    page = visit(server)
    field(page, "State").fill("It's 100% shut. " * 9000)
    assert run_copied_line(page)["detail"]["message"] in refusal(page)


def test_questions_are_built_and_asked_by_keyboard_alone(visit, server):
    page = visit(server)

    def tab_to(target, key="Tab"):
        for _ in range(40):
            if target.evaluate("element => element === document.activeElement"):
                return
            page.keyboard.press(key)
        pytest.fail(f"{key} never reaches {target}")

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    tab_to(field(page, "Yes means (optional)"))
    page.keyboard.type("Hurt")
    tab_to(button(question(page, 1), "Remove question"))
    press("Enter")
    expect(button(page, "Add question")).to_be_focused()
    tab_to(button(page, "Remove level").last, "Shift+Tab")
    press("Space", "Enter", "x")
    tab_to(button(page, "Add question"))
    press("Enter", "Tab", "ArrowDown", "Tab", "Tab", "Tab", "a", "Tab", "d", "Tab", "Tab", "b")
    sent, answers = ask(page, lambda: press("Control+Enter"))
    assert json.loads(sent)["questions"] == {
        "unsafe": {"type": "noul", "instructions": "Could someone be hurt?", "criteria": {"true": "Hurt"}},
        "hurry": {"type": "score", "instructions": "How soon?", "criteria": ["Next week", "Tomorrow", "x"]},
        "q3": {"type": "choice", "criteria": {"a": "d", "b": None}},
    }
    assert [len(each) for each in bars(page)] == [2, 3, 2]


def test_errors_are_readable(visit, hunch, tiny):
    with serving([hunch, "serve", "--model", tiny("d3-lite")]) as server:
        page = visit(server)
        field(question(page, 1), "Name").fill("hurry")
        assert 'Two questions are named "hurry"' in refusal(page)
        field(question(page, 1), "Name").fill(MARKUP)
        field(page, "Option").last.fill("mechanic")
        assert f'Two options of "{MARKUP}" are named "mechanic"' in refusal(page)
        field(page, "Option").last.fill("")
        field(page, "Level").last.fill("Tomorrow")
        status, option, level = refusal(page).split("\n")
        assert status == "Error 422" and MARKUP in option and level.startswith("questions › hurry › criteria › 2: ")
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=f"{folder}/error.png")
        page.reload()
        field(page, "State").fill(OVERLONG_STATE)
        assert re.match("Error 400\n.*32768", refusal(page))
    assert "did not answer" in refusal(page)


def test_a_key_is_sent_and_stays_out_of_the_curl_line(visit, guarded):
    page = visit(guarded)
    expect(page.locator("#model")).to_have_text("needs an API key")
    assert refusal(page).startswith("Error 401\n")
    page.get_by_label("API key").fill("ключ")
    assert "ASCII" in refusal(page)
    page.get_by_label("API key").fill(" first-key ")
    _, answers = ask(page)
    expect(page.locator("#caveat")).to_contain_text("random weights")
    assert "first-key" not in page.input_value("#curl")
    assert run_copied_line(page, HUNCH_API_KEY="first-key")["answers"] == answers


def test_knowledge_is_named(visit, server, handbook):
    page = visit(server)
    page.get_by_label("Knowledge name").fill("absent")
    assert "\nknowledge_name: " in refusal(page)
    page.get_by_label("Knowledge name").fill("handbook")
    sent, answers = ask(page)
    assert answers == server.answer({**json.loads(sent), "knowledge_name": None, "knowledge": handbook})["answers"]
