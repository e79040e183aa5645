"""The page in a real browser. It needs Chromium or Chrome on the PATH."""

import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from pcmamba.api.review import Review

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not BROWSER, reason="no browser")
expect.set_options(timeout=60_000)
PAINTED = """() => {
  const canvas = document.querySelector("canvas"), gl = canvas.getContext("webgl2");
  const pixels = new Uint8Array(4 * canvas.width * canvas.height);
  gl.readPixels(0, 0, canvas.width, canvas.height, gl.RGBA, gl.UNSIGNED_BYTE, pixels);
  return pixels.filter((value, place) => place % 4 == 3 && value).length;
}"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=BROWSER, args=["--enable-unsafe-swiftshader"]
        )


@pytest.fixture
def visit(browser):
    """Opens a tab, which must raise no error and ask for nothing from elsewhere."""
    context, faults = browser.new_context(), []

    def tab(url, pieces=15):
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("request", lambda sent: sent.url.startswith(url) or faults.append(sent.url))
        page.goto(url)
        expect(page.locator("#progress")).to_have_text(re.compile(f"of {pieces} labelled$"))
        return page

    yield tab
    context.close()
    assert not faults


def go_to(page, name):
    page.fill("#search", name)
    page.press("#search", "Enter")
    expect(page.locator("#name")).to_contain_text(name)


def expect_labelled(page, count):
    expect(page.locator("#progress")).to_have_text(f"{count} of 15 labelled")


def test_label_undo_add_a_class_and_learn(visit, scans, run, saved):
    with Review(scans, run) as review:
        page = visit(review.url)
        expect(page.locator("#scale")).to_be_visible()
        assert page.evaluate(PAINTED) > 1000
        first = page.inner_text("#name")
        page.keyboard.press("2")
        expect_labelled(page, 1)
        assert saved() == {first: "rod"} and page.inner_text("#name") != first
        page.keyboard.press("u")
        expect_labelled(page, 0)
        assert saved() == {} and page.inner_text("#name") == first

        go_to(page, "box-0")
        page.keyboard.press("n")
        page.keyboard.type("red paint 1\n")
        expect(page.locator("#saved")).to_contain_text("note")
        page.keyboard.press("a")
        page.keyboard.type("<b>crate</b>\n")
        expect_labelled(page, 1)
        go_to(page, "box-1")
        expect(page.locator("#classes button").nth(3)).to_contain_text("<b>crate</b>")
        page.keyboard.press("4")
        expect_labelled(page, 2)

        go_to(page, "rod-0")
        for number in 1, 2:
            page.get_by_label(f"Tick rod-{number}.ply").check()
        page.click('#classes [data-label="rod"]')
        expect_labelled(page, 5)
        assert list(saved().values()) == ["<b>crate</b>"] * 2 + ["rod"] * 3
        assert saved("note")["box-0.ply"] == "red paint 1"

        page.click("#learn")
        expect(page.locator("#dialog")).to_contain_text("Learnt from 5 labels")
        expect(page.locator("#who")).to_have_text("Your model says")
        assert (scans / "labels-model.safetensors").is_file()


def test_two_tabs_see_each_other_and_neither_overwrites_unseen(visit, scans, run, saved):
    with Review(scans, run) as review:
        one, two = visit(review.url), visit(review.url)
        for page in one, two:
            go_to(page, "ball-0")
        held = []
        two.route("**/decide", lambda route: held.append(route))
        with two.expect_request("**/decide"):
            two.keyboard.press("3")
        one.keyboard.press("1")
        expect_labelled(one, 1)
        held[0].continue_()
        expect(two.locator("#trouble")).to_contain_text("changed to 'ball' meanwhile")
        two.unroute("**/decide")
        go_to(two, "rod-0")
        two.keyboard.press("2")
        expect_labelled(one, 2)
        assert saved() == {"ball-0.ply": "ball", "rod-0.ply": "rod"}


@contextmanager
def command(scans, run):
    """Yields the address of `pcm review`, and then kills it outright."""
    words = sys.executable, "-m", "pcmamba", "review", scans, "--model", run, "--no-browser"
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield next(line.split()[-1] for line in process.stderr if "http://" in line)
        finally:
            process.kill()


def test_nothing_shown_as_done_is_lost_in_a_kill(visit, scans, run, saved):
    with command(scans, run) as url:
        page = visit(url)
        for count in 1, 2, 3:
            page.keyboard.press("1")
            expect_labelled(page, count)
    page.keyboard.press("1")
    expect(page.locator("#trouble")).to_contain_text("has stopped")
    expect_labelled(page, 3)
    with command(scans, run) as url:
        page = visit(url)
        expect_labelled(page, 3)
        assert len(saved()) == 3 and page.inner_text("#name") not in saved()


def test_doubtful_pieces_come_first_even_if_read_late_and_clear_ones_are_spot_checked(
    visit, scans, run
):
    with Review(scans, run) as review:
        session = review.session
        session.finished.wait()
        shares = [0.99, *np.linspace(0.4, 0.9, 14)]
        rows = [
            replace(row, verdict="unsure", probabilities={"ball": share, "rod": 0, "slab": 0})
            for row, share in zip(session.results, shares)
        ]
        session.results[:] = rows[:1]
        page = visit(review.url, pieces=1)
        session.results += rows[1:]
        expect_labelled(page, 0)
        names, shown = [Path(row.file).name for row in rows], []
        for _ in range(4):
            page.keyboard.press("ArrowRight")
            shown.append(names.index(page.inner_text("#name")))
        # The fourth place is the spot check's. Piece 0 has it, and was seen at the start.
        assert shown == [1, 2, 3, 4]
        assert page.locator("#queue button").nth(3).get_attribute("data-id") == "0"
