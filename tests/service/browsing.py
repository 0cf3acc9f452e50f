"""What the page's tests share."""

import json
import re
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import expect

expect.set_options(timeout=60_000)
GLASS, IMAGE = "Spin glass, 40 × 40", "Noisy image, 48 × 48"
SOME_NUMBER = re.compile(r"\d")


@contextmanager
def tab(browser, **options):
    """It fails its test on any script error or breach of the content security policy."""
    page, faults = browser.new_page(**{"viewport": {"width": 1280, "height": 800}} | options), []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on(
        "console", lambda line: re.search("Content.Security.Policy|TypeError", line.text) and faults.append(line.text)
    )
    yield page
    page.close()
    assert not faults


def opened(page, url):
    page.goto(url)
    expect(page.locator("#status")).to_contain_text("Exact")
    return page


def state(page, variable, name):
    group = page.get_by_role("group", name=variable, exact=True)
    return group.get_by_role("button").filter(has=page.get_by_text(name, exact=True))


def press(page, name):
    page.get_by_role("button", name=name, exact=True).last.click()


def upload(page, files):
    texts = {name: content if isinstance(content, str) else json.dumps(content) for name, content in files.items()}
    listed = [{"name": name, "mimeType": "text/plain", "buffer": text.encode()} for name, text in texts.items()]
    page.set_input_files("#file", listed)


def address(page):
    return {name: value for name, (value,) in parse_qs(urlsplit(page.evaluate("location.href")).fragment).items()}


def start_long_job(page):
    page.fill("#seconds", "600")
    page.select_option("#example", GLASS)
    expect(page.locator("#lower")).to_have_text(SOME_NUMBER)
    return address(page)["job"]


def downloaded(page, name):
    with page.expect_download() as download:
        press(page, name)
    return download.value.path().read_text()


def network(**nodes):
    """Each node is (states, parents, values)."""
    return {
        "kind": "bayesian_network",
        "variables": [{"name": name, "states": states} for name, (states, _, _) in nodes.items()],
        "factors": [{"scope": [*parents, name], "values": values} for name, (_, parents, values) in nodes.items()],
    }
