"""Real Chromium, for tests of pages."""

import shutil
from contextlib import contextmanager

import pytest

api = pytest.importorskip("playwright.sync_api", reason="the browser tests need Playwright")
expect = api.expect


@contextmanager
def chromium():
    """Skips the test, with the reason, where Chromium is missing."""
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.skip("the browser tests need `chromium` on PATH")
    expect.set_options(timeout=60_000)
    with api.sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as browser:
        yield browser


@contextmanager
def tab(browser, link, **options):
    """A page that must raise no error, break no security policy and ask no other server for anything."""
    origin, problems = link.partition("#")[0], []
    with browser.new_context(**options) as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda note: "Content Security" in note.text and problems.append(note.text))
        page.on("request", lambda sent: sent.url.startswith(origin) or problems.append(sent.url))
        page.goto(link)
        yield page
    assert not problems


def fits(page):
    """Whether nothing sticks out to the side."""
    return page.evaluate("() => document.documentElement.scrollWidth <= innerWidth")


def unnamed(page):
    """The controls in view to which the browser gives no name for a screen reader."""
    nodes = page.context.new_cdp_session(page).send("Accessibility.getFullAXTree")["nodes"]
    controls = {
        "button",
        "checkbox",
        "combobox",
        "dialog",
        "link",
        "listbox",
        "searchbox",
        "spinbutton",
        "textbox",
    }
    shown = [node for node in nodes if not node["ignored"] and node["role"]["value"] in controls]
    assert shown
    return [node["role"]["value"] for node in shown if not node["name"]["value"]]
