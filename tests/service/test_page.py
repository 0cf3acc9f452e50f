import csv
import json
import os
import re
import shutil
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.serving import serving
from tests.service.browsing import (
    GLASS,
    IMAGE,
    SOME_NUMBER,
    address,
    downloaded,
    network,
    opened,
    press,
    start_long_job,
    state,
    tab,
    upload,
)  # fmt: skip
from tests.service.helpers import ising

NO_YES = ["no", "yes"]
EITHER = network(
    lung=(NO_YES, [], [0.9996, 0.0004]),
    smoke=(NO_YES, [], [0.5, 0.5]),
    either=(NO_YES, ["lung"], [0.9, 0.1, 0, 1]),
)
PHONE = {"viewport": {"width": 390, "height": 740}, "has_touch": True}


@pytest.fixture(scope="module")
def browser():
    """Chromium, or with BROWSER=firefox the Firefox on the path."""
    is_firefox = os.environ.get("BROWSER") == "firefox"
    if (program := shutil.which("firefox" if is_firefox else "chromium")) is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("The browser is not installed.")
    with sync_playwright() as playwright:
        if is_firefox:
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=program)
        else:
            yield playwright.chromium.launch(executable_path=program, args=["--disable-quic"])


@pytest.fixture
def page(browser, server, client):
    with tab(browser) as blank:
        yield opened(blank, server.url)
    for job in client.get("/v1/jobs").json()["items"]:
        if job["finished_at"] is None:
            client.post(f"/v1/jobs/{job['id']}/cancel")


def status(client, job):
    return client.get(f"/v1/jobs/{job}").json()["status"]


def test_a_network_is_drawn_and_shows_what_evidence_did(page):
    expect(page.locator("#network polyline")).to_have_count(9)
    expect(page.locator("#exact")).to_have_text("0.000000")
    state(page, "bug", "yes").click()
    expect(state(page, "release", "today")).to_contain_text("78.9%")  # 0.2 * 0.15 / (0.2 * 0.15 + 0.8 * 0.01)
    expect(page.locator("#moves li").filter(has_text="release")).to_contain_text("20.0% → 78.9%")
    expect(page.locator("#moves li").first).to_contain_text("errors = many")
    expect(page.locator("#informative li").first).to_contain_text("cache")
    press(page, "Clear all")
    expect(state(page, "release", "today")).to_contain_text("20.0%")


def test_a_reload_back_and_a_shared_link_restore_the_question(page, browser):
    page.fill("#memory", "512")
    state(page, "bug", "yes").click()
    state(page, "traffic", "surge").click()
    expect(page.locator("#evidence button")).to_have_count(2)
    page.reload()
    expect(page.locator("#evidence button")).to_have_text(["traffic = surge ✕", "bug = yes ✕"])
    page.go_back()
    expect(state(page, "traffic", "surge")).to_contain_text("10.0%")
    with tab(browser) as other:
        opened(other, page.evaluate("location.href"))
        expect(state(other, "release", "today")).to_contain_text("78.9%")
        expect(other.locator("#memory")).to_have_value("512")


def test_a_run_outlives_a_reload_a_bad_file_a_lost_connection_and_leaving(page, client, server):
    job = start_long_job(page)
    page.reload()
    expect(page.locator("#lower")).to_have_text(SOME_NUMBER)
    upload(page, {"broken.uai": "MARKOV\n1\n2\n1\n1 0\n2\n0.5 oops\n"})
    expect(page.get_by_role("alert")).to_contain_text("line 7")
    event = {"seconds": 1, "log_z": {"lower": 1, "upper": 9000, "estimate": None}, "status": "running"}
    page.route("**/events", lambda route: route.fulfill(body=f"event: progress\ndata: {json.dumps(event)}\n\n"))
    page.reload()
    expect(page.locator("#status")).to_have_text("Reconnecting…")
    expect(page.locator("#upper")).to_have_text("9000.000")
    page.unroute("**/events")
    expect(page.locator("#upper")).not_to_have_text("9000.000")

    page.goto("about:blank")
    opened(page, server.url)
    assert status(client, job) == "running"
    page.get_by_text("Jobs", exact=True).click()
    page.locator("#jobs li").filter(has_text="running").get_by_role("button", name=GLASS).click()
    expect(page.locator("#seconds")).to_have_value("600")
    expect(page.locator("#example")).to_have_value(GLASS)
    expect(page.locator("#trace path")).to_have_count(2)
    press(page, "Cancel")
    expect(page.locator("#status")).to_contain_text("Cancelled")
    assert address(page)["job"] == job
    assert float(page.inner_text("#lower")) < float(page.inner_text("#upper"))
    page.get_by_text("Stored models").click()
    page.locator("#models").get_by_role("button", name="web shop").click()
    expect(state(page, "release", "today")).to_contain_text("20.0%")


def test_back_asks_again_what_a_later_click_cut_short_and_undo_follows_it(page):
    page.fill("#seconds", "600")  # so that each question is a job
    page.route("**/events", lambda route: None)
    state(page, "bug", "yes").click()
    page.wait_for_url(re.compile("evidence=.*job="))
    first = address(page)["job"]
    state(page, "traffic", "surge").click()
    page.unroute_all(behavior="ignoreErrors")
    page.go_back()
    expect(state(page, "release", "today")).to_contain_text("78.9%")
    assert address(page)["job"] != first
    press(page, "Undo")
    expect(page.locator("#evidence button")).to_have_count(0)


def test_a_damaged_link_or_going_back_leaves_nothing_of_what_was_in_hand(page):
    state(page, "bug", "yes").click()
    page.route("**/evidence", lambda route: None)
    upload(page, {"late.evid": "1 0 1"})
    expect(page.locator("#status")).to_have_text("Reading late.evid…")
    page.go_back()
    expect(page.locator("#status")).to_contain_text("Exact")
    page.evaluate("location.hash = 'evidence=[['")
    expect(page.get_by_role("alert")).to_contain_text("damaged")
    expect(page.locator(".state")).to_have_count(0)


def test_a_failed_side_question_can_be_tried_again_and_many_keep_the_drawing(page):
    page.route("**/v1/map", lambda route: route.abort(), times=1)
    press(page, "Most probable state")
    press(page, "Try again")
    expect(page.locator("#best")).to_contain_text("proved best")
    page.route("**/v1/map", lambda route: route.abort())
    page.route("**/layout*", lambda route: route.abort())
    page.evaluate("""async () => {
        const { bestState } = await import("./page/side_questions.js");
        const { setPlace } = await import("./page/state.js");
        for (let memory = 100; memory < 130; memory++) (setPlace({ memory }), bestState(true));
    }""")
    expect(page.locator("#network polyline")).to_have_count(9)


def test_a_comparison_that_is_replaced_stops_its_job(page, client):
    start_long_job(page)
    with page.expect_response("**/v1/infer") as started:
        press(page, "Compare methods")
    press(page, "Compare methods")
    assert client.get(f"/v1/jobs/{started.value.json()['id']}?wait=30").json()["status"] == "cancelled"
    press(page, "Close")


def test_old_beliefs_never_show_under_new_evidence(page):
    held = []
    page.route("**/v1/infer", lambda route: held.append(route) if not held else route.continue_())
    state(page, "bug", "yes").click()
    page.fill("#seconds", "0.3")
    press(page, "Compare methods")
    expect(page.locator("#methods tr").first).to_contain_text("Exact")
    expect(state(page, "bug", "yes")).to_contain_text("100%")
    expect(state(page, "release", "today")).to_contain_text("–")
    expect(page.locator("#quality")).to_have_text("")
    held[0].continue_()
    expect(state(page, "release", "today")).to_contain_text("78.9%")


def test_a_comparison_explains_its_gaps_and_flags_an_estimate_outside_the_bracket(page):
    edges = [[one, other] for one in range(5) for other in range(one)]
    upload(page, {"frustrated.json": ising(5, edges, [-0.3] * 10)})
    expect(page.locator("#summary")).to_contain_text("5 variables")
    page.fill("#seconds", "1")
    press(page, "Compare methods")
    row = page.locator("#methods tr").filter
    expect(row(has_text="bethe")).to_contain_text("Above the proved bracket")
    expect(row(has_text="mean_field")).to_contain_text("Gives a lower bound")
    expect(row(has_text="trw")).to_contain_text("Gives an upper bound")


def test_the_page_waits_while_a_file_is_read_and_cancel_stops_the_reading(page):
    held = []
    page.route("**/v1/models?*", lambda route: held.append(route))
    upload(page, {"first.json": EITHER})
    expect(page.locator("#status")).to_have_text("Reading first.json…")
    press(page, "Cancel")
    expect(page.locator("#status")).to_contain_text("Exact")
    upload(page, {"second.json": EITHER})
    expect(page.get_by_role("button", name="Run", exact=True)).to_be_disabled()
    page.locator(".state").first.dispatch_event("click")
    expect(page.locator("#status")).to_have_text("Reading second.json…")
    page.unroute_all(behavior="ignoreErrors")
    expect(page.locator("#summary")).to_contain_text("3 variables")
    expect(page.locator("#evidence button")).to_have_count(0)


def test_a_format_can_be_given_and_an_evidence_file_comes_with_its_model(page):
    upload(page, {"model.txt": json.dumps(EITHER), "model.evid": "1 2 1"})
    page.get_by_role("alert").get_by_label("File format").select_option("json")
    expect(page.locator("#evidence button")).to_have_text(["either = yes ✕"])
    upload(page, {"other.evid": "1 7 0"})
    expect(page.get_by_role("alert")).to_contain_text("no state 0 of a variable 7")


def test_a_rare_state_is_not_an_impossible_one_and_a_conflict_is_named(page):
    upload(page, {"either.json": EITHER})
    expect(state(page, "lung", "yes")).to_contain_text("0.04%")
    state(page, "smoke", "yes").click()
    state(page, "either", "no").click()
    expect(state(page, "lung", "yes").locator(".value")).to_have_text("0")
    state(page, "lung", "yes").click()
    expect(page.get_by_role("alert")).to_contain_text("cannot all hold: lung = yes, either = no.")
    expect(page.get_by_role("alert")).to_be_in_viewport()
    press(page, "Undo")
    expect(page.locator("#evidence button")).to_have_text(["either = no ✕", "smoke = yes ✕"])


@pytest.mark.parametrize("view", ["Graph", "List"])
def test_a_second_click_without_moving_meets_the_same_state(page, view):
    press(page, view)
    state(page, "release", "today").scroll_into_view_if_needed()
    box = state(page, "release", "today").bounding_box()
    page.mouse.click(box["x"] + 20, box["y"] + 5)
    expect(page.locator("#moves")).to_be_visible()
    assert state(page, "release", "today").bounding_box() == box
    page.mouse.click(box["x"] + 20, box["y"] + 5)
    expect(page.locator("#evidence button")).to_have_count(0)


def test_on_a_phone_a_tap_is_one_observation_and_the_result_stays_in_view(browser, server):
    with tab(browser, **PHONE) as page:
        opened(page, server.url)
        assert page.locator("html").evaluate("root => root.scrollWidth <= root.clientWidth")
        page.fill("#seconds", "0.3")
        page.select_option("#example", IMAGE)
        canvas = page.locator("canvas")
        canvas.scroll_into_view_if_needed()
        box = canvas.bounding_box()
        for observed in ("-1", "1"):
            page.touchscreen.tap(box["x"] + box["width"] * 10.5 / 48, box["y"] + box["height"] * 20.5 / 48)
            expect(page.locator("#evidence button")).to_have_text([f"970 = {observed} ✕"])
            expect(page.locator("#quality")).to_contain_text("Estimates")
        expect(page.locator(".cell.observed")).to_have_count(1)
        press(page, "Zoom in")
        assert canvas.bounding_box()["width"] > 1.5 * box["width"]
        page.get_by_text("Stored models").scroll_into_view_if_needed()
        for part in ("#headline", "#evidence"):
            expect(page.locator(part)).to_be_in_viewport()


def test_the_keyboard_reaches_everything_in_a_few_steps(page):
    for _ in range(14):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.id") == "network":
            break
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(state(page, "cache", "cold")).to_contain_text("45.0%")
    expect(state(page, "release", "today")).to_be_focused()
    for _ in range(4):
        page.keyboard.press("Tab")
    expect(page.locator("#method")).to_be_focused()


def test_many_states_long_names_and_late_variables_can_be_found(page):
    long = "a state with a name that is far longer than its bar is wide"
    upload(page, {"many.json": network(dm=([long, *map(str, range(99))], [], [0.01] * 100))})
    expect(page.get_by_role("group", name="dm", exact=True).get_by_role("button")).to_have_count(100)
    press(page, "List")
    assert state(page, "dm", long).locator(".name").evaluate("name => name.scrollWidth <= name.clientWidth")
    page.fill("#seconds", "20")
    upload(page, {"large.json": ising(110_000, [], [])})
    expect(page.locator("#summary")).to_contain_text("110,000")
    for name in ("5000", "109999"):
        page.fill("#filter", f"{name} ")
        expect(state(page, name, "-1")).to_contain_text("50.0%")


def test_a_huge_model_is_asked_only_for_what_the_page_lists(page):
    page.fill("#seconds", "20")
    upload(page, {"huge.json": ising(260_000, [], [])})
    expect(state(page, "7", "-1")).to_contain_text("50.0%")
    page.fill("#filter", "259999")
    press(page, "Ask for 259999")
    expect(state(page, "259999", "1")).to_contain_text("50.0%")


def test_a_network_of_a_thousand_variables_opens_around_one(page):
    nodes = {f"n{k}": (NO_YES, [f"n{(k - 1) // 2}"], [0.9, 0.1, 0.1, 0.9]) for k in range(1, 1000)}
    upload(page, {"tree.json": network(n0=(NO_YES, [], [0.5, 0.5]), **nodes)})
    expect(page.locator("#summary")).to_contain_text("1,000 variables")
    page.fill("#filter", "n999")
    page.keyboard.press("Enter")
    state(page, "n999", "yes").click()
    expect(state(page, "n499", "yes")).to_contain_text("90.0%")
    assert page.locator("#network .variable").count() < 30
    press(page, "Graph")
    expect(page.locator("#network .variable")).to_have_count(1000)
    expect(page.locator(".variable.focus")).to_be_in_viewport()


def test_the_answer_can_be_taken_away_and_names_stay_text(page):
    name, label = "<img src=x onerror=alert(1)>", "=it's $(echo run)"
    upload(
        page,
        {
            "m.json": network(
                **{name: ([label, "<b>no</b>"], [], [1 / 3, 2 / 3]), "__proto__": (NO_YES, [], [0.25, 0.75])}
            )
        },
    )
    state(page, "__proto__", "no").click()
    page.get_by_label("Proved bounds").check()
    expect(state(page, name, label).locator(".whisker")).to_be_visible()
    assert page.locator("#page img[src=x], main b").count() == 0
    first, _, third, _ = csv.DictReader(downloaded(page, "Beliefs as CSV").splitlines())
    assert (first["variable"], first["state"], first["error"], third["evidence"]) == (name, f"'{label}", "0", "no")
    assert float(first["proved_lower"]) <= float(first["belief"]) == pytest.approx(1 / 3, abs=1e-15)
    assert json.loads(downloaded(page, "Answer as JSON"))["request"]["evidence"] == {"__proto__": "no"}
    _, *rows = csv.reader(downloaded(page, "Samples as CSV").splitlines())
    assert (len(rows), {tuple(row) for row in rows}) == (1000, {(f"'{label}", "no"), ("<b>no</b>", "no")})
    press(page, "Most probable state")
    expect(state(page, name, "<b>no</b>")).to_contain_text("★")


def run_curl(page, **environment):
    command = ["sh", "-c", page.locator("#curl").text_content()]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment, check=False)


def test_the_curl_command_follows_the_settings_and_waits_for_a_job(page):
    upload(page, {"m.json": network(x=(["it's $(echo run)", "no"], [], [0.25, 0.75]))})
    state(page, "x", "it's $(echo run)").click()
    page.select_option("#method", "bethe")
    assert json.loads(run_curl(page).stdout)["diagnostics"]["runs"][0]["method"] == "bethe"
    page.fill("#seconds", "60")
    assert json.loads(run_curl(page).stdout)["result"]["beliefs"] == {"x": {"it's $(echo run)": 1, "no": 0}}


def test_a_key_is_asked_for_until_it_is_right_under_a_root_path(browser):
    key = "a-long-enough-test-key"
    with serving(api_keys=f"ann:{key}", root_path="/tools/cumulant", workers=1, precompile=False) as server:
        for pasted in (f"ann:{key}", f" Bearer {key} "):
            with tab(browser) as page:
                page.goto(f"{server.url}/tools/cumulant/")
                page.fill("#key", "wrong")
                page.keyboard.press("Enter")
                expect(page.locator("#refusal")).to_contain_text("does not know that key")
                page.keyboard.press("Escape")
                press(page, "Enter a key")
                page.fill("#key", pasted)
                page.keyboard.press("Enter")
                expect(state(page, "release", "today")).to_contain_text("20.0%")
                assert key not in page.locator("#curl").text_content()
                assert re.search("CUMULANT_API_KEY: set it", run_curl(page, CUMULANT_API_KEY="").stderr)
                assert json.loads(run_curl(page, CUMULANT_API_KEY=key).stdout)["log_z"]["exact"]
