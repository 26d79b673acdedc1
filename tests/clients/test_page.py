"""The page at GET /, in headless Chromium. With SCREENSHOTS=FOLDER it leaves pictures there."""

import json
import os
import re
import shutil
import subprocess
import time

import pytest
from live import OVERLONG_STATE, SLOW_STATE, serving
from playwright.sync_api import expect, sync_playwright
from test_images import FILE, url

expect.set_options(timeout=30_000)

MARKUP = "<img src=x onerror=document.title=1></textarea><b>&amp;"
PHONE = {"width": 360, "height": 640}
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
        page = browser.new_context(permissions=["clipboard-read", "clipboard-write"], **options).new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on(
            "request", lambda request: request.url.startswith((f"{server.url}/", "data:")) or faults.append(request.url)
        )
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
    # Until the request has ended, the status may be that of an earlier one.
    expect(page.locator("#cancel")).to_be_hidden()
    expect(page.locator("#status")).to_have_text(re.compile(r"^\d+ ms .* [1-9]\d* tokens$"))
    return caught.value.request.post_data, caught.value.json()["answers"]


def refusal(page):
    button(page, "Ask").click()
    expect(page.get_by_role("alert")).to_be_visible()
    assert page.locator("article").count() == 0
    return page.get_by_role("alert").text_content()


def mistakes(page):
    """Asks, and gives what is then written under each field that is marked, from the top down."""
    button(page, "Ask").click()
    expect(page.locator("[aria-invalid]").first).to_be_focused()
    expect(page.locator("[aria-invalid]").first).to_be_in_viewport()
    read = (
        """fields => fields.map(field => document.getElementById(field.getAttribute("aria-describedby")).textContent)"""
    )
    return page.locator("[aria-invalid]").evaluate_all(read)


def form_values(page):
    read = "fields => fields.map(field => field.type === 'checkbox' ? field.checked : field.value)"
    return page.locator("#form :is(input, textarea, select)").evaluate_all(read)


def photograph(page, name, **options):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/{name}.png", **options)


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
    page.evaluate("scrollTo(0, 0)")
    photograph(page, f"{scheme}-{width}", full_page=True)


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
        field(page, f"Option {index + 1}").fill(key)
    field(page, "Level 1").fill(SHELL)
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
    assert mistakes(page)[0].startswith("The state is not JSON")
    field(page, "State").fill("7")
    assert mistakes(page) == ["A JSON state is an object, an array or a string."]
    assert button(page, "Copy as curl").is_disabled()
    field(page, "State").fill('{\n  "b": "two  spaces\\n",\n\t"1": 12345678901234567890\n}')
    sent, answers = ask(page)
    assert list(json.loads(sent)["state"].items()) == [("b", "two  spaces\n"), ("1", 12345678901234567890)]
    assert page.is_hidden("#error") and run_copied_line(page)["answers"] == answers


def test_the_curl_line_carries_more_than_one_argument_holds(visit, server):
    page = visit(server)
    field(page, "State").fill("It's 100% shut. " * 9000)
    assert mistakes(page) == [run_copied_line(page)["detail"]["message"]]


def test_questions_are_built_and_asked_by_keyboard_alone(visit, server):
    page = visit(server)

    def tab_to(target):
        for _ in range(40):
            if target.evaluate("element => element === document.activeElement"):
                return
            page.keyboard.press("Tab")
        pytest.fail(f"Tab never reaches {target}")

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    tab_to(field(page, "Yes means (optional)"))
    page.keyboard.type("Hurt")
    tab_to(button(question(page, 1), "Remove question"))
    press("Enter")
    expect(button(page, "Undo")).to_be_focused()
    tab_to(button(page, "Remove level").last)
    press("Space", "Enter", "x")
    tab_to(button(page, "Add question"))
    press("Enter", "Tab", "ArrowDown", "Tab", "Tab", "?", "Tab", "a", "Tab", "d", "Tab", "Tab", "b")
    sent, answers = ask(page, lambda: press("Control+Enter"))
    assert json.loads(sent)["questions"] == {
        "unsafe": {"type": "noul", "instructions": "Could someone be hurt?", "criteria": {"true": "Hurt"}},
        "hurry": {"type": "score", "instructions": "How soon?", "criteria": ["Next week", "Tomorrow", "x"]},
        "q3": {"type": "choice", "instructions": "?", "criteria": {"a": "d", "b": None}},
    }
    assert [len(each) for each in bars(page)] == [2, 3, 2]


def test_mistakes_are_shown_at_their_fields_before_sending_and_go_as_they_are_mended(visit, server):
    page = visit(server, viewport=PHONE)
    sent = []
    page.on("request", lambda request: request.method == "POST" and sent.append(request))
    wrong = [
        (field(page, "State"), " \n", "The state is empty. Write what the questions are about."),
        (field(question(page, 0), "Name"), "", "Question 1 needs a name."),
        (field(question(page, 1), "Instructions"), " ", "Question 2 asks nothing. Write its instructions."),
        (field(page, "Option 2"), "", "Option 2 is empty. Fill it in, or remove it."),
        (field(page, "Option 3"), "mechanic ", "Option 3 is the same as option 1."),
        (field(question(page, 2), "Name"), "trade", "Question 3 has the same name as question 2."),
        (field(page, "Level 3"), "Tomorrow", "Level 3 is the same as level 2."),
    ]
    for target, text, _ in wrong:
        target.fill(text)
    assert page.locator(".mistake").count() == 0
    assert mistakes(page) == [message for _, _, message in wrong]
    photograph(page, "mistakes", full_page=True)
    assert button(page, "Copy as curl").is_disabled()
    for index, (target, _, message) in enumerate(wrong):
        expect(target).to_have_accessible_description(message)
        target.fill(f"Mended {index}")
        assert page.locator(".mistake").count() == len(wrong) - index - 1

    for level in range(4, 12):
        button(page, "Add level").click()
        page.keyboard.type(str(level))
    for _ in range(2):
        button(page, "Remove option").first.click()
    assert mistakes(page) == ["Question 2 needs at least two options.", "Question 3 has 11 levels; the most is 10."]
    for _ in range(3):
        button(page, "Remove question").first.click()
    assert (mistakes(page), sent) == (["Add at least one question."], [])


def test_what_only_the_server_can_find_is_shown_at_its_field_too(visit, server):
    page = visit(server)
    description = field(page, "Description").nth(1)
    description.fill("data:application/pdf;base64," + "JVBERi0x" * 20)
    [message] = mistakes(page)
    expect(description).to_have_accessible_description(message)
    description.fill("")
    field(page, "State").fill(OVERLONG_STATE)
    mistakes(page)
    expect(field(page, "State")).to_have_accessible_description(re.compile("32768"))


def test_the_page_follows_a_server_that_loads_and_stops(visit, hunch, tiny):
    with serving([hunch, "serve", "--model", tiny("micro")]) as server:
        page = visit(server)
        page.clock.install()
        loading = {"detail": {"error_type": "loading", "message": "Wait until /health answers 200."}}
        page.route(re.compile("/(health|v1/)"), lambda route: route.fulfill(status=503, json=loading))
        page.reload()
        expect(page.locator("#model")).to_have_text("The model is still loading.")
        assert refusal(page) == "The model is still loading."
        page.unroute_all()
        expect(page.locator("#model")).to_contain_text("tiny-micro on ")
        expect(page.locator("#caveat")).to_contain_text("random weights")
    page.clock.fast_forward(30_000)
    expect(page.locator("#model")).to_contain_text("did not answer")
    assert "did not answer" in refusal(page)


def test_the_form_but_not_the_key_outlives_a_reload_and_a_visit_elsewhere(visit, server):
    page = visit(server)
    button(question(page, 0), "Remove question").click()
    button(page, "Add question").click()
    field(question(page, 2), "Instructions").fill(MARKUP)
    field(page, "No means (optional)").fill(SHELL)
    field(page, "State").fill('{"floor":\n2}')
    page.get_by_label("Send the state as JSON").check()
    page.get_by_label("Knowledge name").fill("handbook")
    values, line = form_values(page), page.input_value("#curl")
    page.get_by_label("API key").fill("first-key")
    assert "first-key" not in page.evaluate("JSON.stringify([{...localStorage}, {...sessionStorage}])")

    page.reload()
    assert (form_values(page), page.input_value("#curl")) == (values, line)
    page.goto(f"{server.url}/health")
    page.go_back()
    assert (form_values(page), page.input_value("#curl")) == (values, line)

    other_tab = page.context.new_page()
    other_tab.goto(server.url)
    assert form_values(other_tab) == values
    field(other_tab, "State").fill("Another matter.")
    page.reload()
    assert form_values(page) == values


def test_a_form_that_cannot_be_kept_says_so_and_a_damaged_one_gives_way_to_the_example(visit, server):
    page = visit(server)
    example = form_values(page)
    field(page, "State").fill("Kept.")
    page.evaluate("Storage.prototype.setItem = () => { throw new DOMException('', 'QuotaExceededError'); }; 0")
    field(page, "State").fill("Not kept.")
    expect(page.locator("#kept")).to_contain_text("cannot keep")
    page.reload()
    assert form_values(page) == example
    page.evaluate("""sessionStorage.setItem("hunch-draft", '{"state": "Half", "questions": 3}')""")
    page.reload()
    assert form_values(page) == example


def test_removing_and_clearing_can_be_undone(visit, server):
    page = visit(server)
    field(page, "State").fill("Private.")
    values = form_values(page)
    for _ in range(2):
        button(question(page, 0), "Remove question").click()
    assert page.locator("legend").all_text_contents() == ["Question 1"]
    photograph(page, "removed")
    for _ in range(2):
        button(page, "Undo").first.click()
    assert form_values(page) == values

    button(page, "Clear form").click()
    button(page, "Undo clear").click()
    assert form_values(page) == values
    ask(page)
    button(page, "Clear form").click()
    assert "Private" not in page.evaluate("JSON.stringify([{...localStorage}, {...sessionStorage}])")
    page.reload()
    assert [value for value in form_values(page) if value] == ["q1", "noul"]


def test_answers_are_marked_while_the_form_differs_from_what_was_asked(visit, server):
    page = visit(server)
    ask(page)
    assert page.is_hidden("#outdated")
    field(page, "Level 1").fill("Never")
    assert page.is_visible("#outdated") and bars(page)[2][0][0] == "Next week"
    photograph(page, "outdated")
    field(page, "Level 1").fill("Next week")
    assert page.is_hidden("#outdated")
    button(question(page, 0), "Remove question").click()
    assert page.is_visible("#outdated")
    ask(page)
    assert page.is_hidden("#outdated")


def test_a_running_request_shows_its_time_and_can_be_cancelled_on_a_phone(visit, narrow):
    page = visit(narrow, viewport=PHONE)
    field(page, "State").fill(SLOW_STATE)
    button(page, "Ask").click()
    expect(page.get_by_role("timer")).to_have_text(re.compile(r"^(0\.[3-9]|[1-9]\d*\.\d) s$"))
    for top in [0, 100_000]:
        page.evaluate(f"scrollTo(0, {top})")
        expect(page.get_by_role("timer")).to_be_in_viewport(ratio=1)
        expect(button(page, "Cancel")).to_be_in_viewport(ratio=1)
    photograph(page, "running")
    with page.expect_event("requestfailed"):
        button(page, "Cancel").click()
    expect(page.locator("#hint")).to_have_text("Cancelled.")
    assert page.is_hidden("#elapsed") and page.is_hidden("#error")
    deadline = time.monotonic() + 30
    while b"\nhunch_queue_requests 0\n" not in narrow.send("GET", "/metrics").body:
        assert time.monotonic() < deadline, "the server still works on the request"
        time.sleep(0.05)


@pytest.mark.parametrize(
    ("shares", "kind", "words", "meaning"),
    [
        ([0.1, 0.1, 0.8], "rescaled", "“At once”, leaning to “Tomorrow” · score 1.70", "even spread"),
        ([0.01, 0.98, 0.01], "top", "“Tomorrow” · score 1.00", "probability of the likeliest"),
    ],
)
def test_a_score_is_told_on_its_own_levels_and_confidence_is_explained(visit, server, shares, kind, words, meaning):
    page = visit(server)
    score = shares[1] + 2 * shares[2]

    def rewrite(route):
        body = route.fetch().json()
        body["answers"]["hurry"] |= {"score": score, "probabilities": dict(enumerate(shares))}
        route.fulfill(json=body)

    info = {**server.send("GET", "/v1/info").json, "confidence": kind}
    page.route("**/v1/info", lambda route: route.fulfill(json=info))
    page.route("**/v1/systemone", rewrite)
    ask(page)
    expect(page.locator(".verdict").last).to_contain_text(words)
    expect(page.locator("#confidence")).to_contain_text(meaning)
    marker, ticks = page.locator(".marker").bounding_box(), page.locator(".ticks").bounding_box()
    assert marker["x"] + marker["width"] / 2 == pytest.approx(ticks["x"] + ticks["width"] * score / 2, abs=1)


def test_text_fields_grow_to_show_their_text(visit, server):
    page = visit(server, viewport={"width": 360, "height": 900})
    for name in ["State", "Instructions", "Yes means (optional)", "Description", "Level 1"]:
        target = field(page, name).first
        height = target.bounding_box()["height"]
        target.fill("The doors open a hand's breadth and shut again.\n" * 4)
        assert target.bounding_box()["height"] > 1.5 * height
        assert target.evaluate("field => field.scrollHeight <= field.clientHeight"), name
        target.fill("")
        assert target.bounding_box()["height"] == height


def test_a_key_is_sent_and_stays_out_of_the_curl_line(visit, guarded):
    page = visit(guarded, viewport=PHONE)
    expect(page.locator("#model")).to_have_text("needs an API key")
    assert mistakes(page) == ["This server needs an API key."]
    expect(page.get_by_label("API key")).to_be_focused()
    photograph(page, "key")
    page.keyboard.type("wrong")
    assert mistakes(page) == ["The server does not accept this API key."]
    page.get_by_label("API key").fill("ключ")
    assert "ASCII" in mistakes(page)[0]
    page.get_by_label("API key").fill(" first-key ")
    _, answers = ask(page)
    expect(page.locator("#caveat")).to_contain_text("random weights")
    assert "first-key" not in page.input_value("#curl")
    assert run_copied_line(page, HUNCH_API_KEY="first-key")["answers"] == answers


def test_knowledge_is_named(visit, server, handbook):
    page = visit(server)
    page.get_by_label("Knowledge name").fill("absent")
    assert mistakes(page) == ["The server has no knowledge of this name."]
    page.get_by_label("Knowledge name").fill("handbook")
    sent, answers = ask(page)
    assert answers == server.answer({**json.loads(sent), "knowledge_name": None, "knowledge": handbook})["answers"]


@pytest.mark.parametrize("how", ["drop", "paste"])
def test_a_picture_is_sent_and_its_box_is_drawn(visit, server, how):
    page = visit(server)
    expect(button(page, "Add picture")).to_be_visible()
    give = """([how, bytes]) => {
        const data = new DataTransfer();
        data.items.add(new File([new Uint8Array(bytes)], "gate.png", { type: "image/png" }));
        const options = { dataTransfer: data, clipboardData: data, bubbles: true };
        document.body.dispatchEvent(how === "drop" ? new DragEvent(how, options) : new ClipboardEvent(how, options));
    }"""
    page.evaluate(give, [how, list(FILE)])
    expect(page.get_by_alt_text("gate.png")).to_be_visible()
    question(page, 0).get_by_role("combobox").select_option("box")
    body, answers = ask(page)
    assert json.loads(body)["images"] == [url(FILE)]

    frame, found = (page.locator(part).bounding_box() for part in (".frame img", ".found"))
    drawn = [(found["y"] - frame["y"]) / frame["height"], (found["x"] + found["width"] - frame["x"]) / frame["width"]]
    assert drawn == pytest.approx([answers["unsafe"]["box"][edge] for edge in ("top", "right")], abs=0.01)
    button(page, "Remove picture").click()
    assert "needs one image" in mistakes(page)[0]
