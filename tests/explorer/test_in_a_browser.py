import os
import shutil

import numpy as np
import pandas as pd
import pytest
from explorers import ODD_NAMES, serving
from playwright.sync_api import expect, sync_playwright

import emkit as em
from emkit.data.containers import as_table
from emkit.explorer import starts
from emkit.explorer.run import Rules, Setting
from emkit.explorer.sample import Sample

SAMPLE = Sample.built_in()
FIRST = starts.first(Setting(SAMPLE, Rules()))


@pytest.fixture
def page():
    """It fails on any error in the console, any dialogue, and any request for something from elsewhere."""
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("No chromium.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])
        own, faults = browser.new_page(has_touch=True), []
        own.on("console", lambda message: message.type == "error" and faults.append(message.text))
        own.on("pageerror", faults.append)
        own.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        own.on("request", lambda r: r.url.startswith(("http://127.0.0.1:", "file:", "data:")) or faults.append(r.url))
        yield own
        browser.close()
    assert faults == []


@pytest.fixture
def explorer(page):
    with serving(SAMPLE) as address:
        page.goto(address)
        page.wait_for_selector(".handle")
        yield page


def settle(page):
    page.wait_for_selector("body:not([data-busy])")


def click(page, *selectors):
    for selector in selectors:
        page.click(selector)
        settle(page)


def shown(page, name="log-likelihood"):
    return float(page.inner_text(f"#{name}").replace("\N{MINUS SIGN}", "-"))


def means(page):
    return np.array([[float(handle.get_attribute("aria-valuenow"))] for handle in page.locator(".handle").all()])


def library(start, n_steps, **settings):
    model = em.GaussianMixture(2, start=start, accelerate=False, tol=0, max_iter=n_steps, **settings)
    return pytest.approx(model.fit(SAMPLE.rows.values).log_likelihood_, abs=6e-4)


def test_a_dragged_mean_is_the_start_of_the_library_s_steps(explorer):
    box = explorer.locator(".handle").first.bounding_box()
    explorer.mouse.move(x := box["x"] + box["width"] / 2, y := box["y"] + box["height"] / 2)
    explorer.mouse.down()
    explorer.mouse.move(x - 150, y, steps=5)
    explorer.mouse.up()
    settle(explorer)
    start = FIRST | {"means": means(explorer)}
    assert start["means"][0, 0] < FIRST["means"][0, 0] - 1
    assert shown(explorer) == library(start, 0)
    click(explorer, "#e")
    assert (shown(explorer, "gap"), shown(explorer, "bound")) == (0, shown(explorer))
    click(explorer, "#m", "#e", "#m")
    assert shown(explorer) == library(start, 2)
    assert shown(explorer, "bound") + shown(explorer, "gap") == pytest.approx(shown(explorer), abs=2e-3)
    click(explorer, "#back", "#back")
    assert shown(explorer) == library(start, 1)
    click(explorer, "#reset")
    assert shown(explorer) == library(start, 0)


def test_a_mean_moves_by_key_and_by_touch(explorer):
    explorer.locator(".handle").first.press("ArrowLeft")
    settle(explorer)
    assert (by_key := means(explorer)[0, 0]) < FIRST["means"][0, 0]
    box, screen = explorer.locator(".handle").first.bounding_box(), explorer.context.new_cdp_session(explorer)
    for kind, shift in (("touchStart", 24), ("touchMove", -40), ("touchMove", -80), ("touchEnd", None)):
        points = [] if shift is None else [{"x": box["x"] + shift, "y": box["y"] + 24}]
        screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    settle(explorer)
    assert means(explorer)[0, 0] < by_key - 0.5


def test_hard_assignment_gives_whole_points_and_the_library_s_figures(explorer):
    click(explorer, "[value=hard]", "#e", "#m")
    assert shown(explorer) == library(FIRST, 1, assignment="hard")
    assert len(set(explorer.locator(".point").evaluate_all("all => all.map(p => p.getAttribute('fill'))"))) == 2
    click(explorer, "[value=kmeans]", "#end")
    assert means(explorer) == pytest.approx(
        em.KMeans(2, random_state=0).fit(SAMPLE.rows.values).cluster_centers_, abs=0.1
    )


def test_the_bad_start_ends_lower_at_a_maximum(explorer):
    best = em.GaussianMixture(2, random_state=0).fit(SAMPLE.rows.values)
    click(explorer, "#end")
    assert shown(explorer) == pytest.approx(best.log_likelihood_, abs=6e-4)
    assert shown(explorer, "missing") == pytest.approx(best.information().rate, abs=1e-3)
    click(explorer, "#bad", "#end")
    assert shown(explorer) < best.log_likelihood_ - 10
    expect(explorer.locator("#verdict")).to_have_text("Verdict: maximum.")


def test_play_steps_until_it_is_paused_and_fits_a_phone(explorer):
    explorer.set_viewport_size({"width": 360, "height": 700})
    explorer.select_option("#k", "3")
    expect(explorer.locator(".handle")).to_have_count(3)
    click(explorer, "#play")
    expect(explorer.locator("#iteration")).not_to_have_text("0")
    click(explorer, "#play")
    expect(explorer.locator("#play")).to_have_text("Play")
    assert explorer.evaluate("document.documentElement.scrollWidth") <= 360


def test_names_are_text_in_the_explorer(page, faithful):
    with serving(Sample.of(as_table(faithful.set_axis(ODD_NAMES, axis=1)), ODD_NAMES[0])) as address:
        page.goto(address)
        page.wait_for_selector(".handle")
        click(page, "#e", "#m")
        assert set(ODD_NAMES) <= set(page.locator("#mixture text").all_text_contents())
        assert page.inner_text("#title").startswith(ODD_NAMES[0])
        assert page.locator("img").count() == 0


def test_names_are_text_in_the_report(page, faithful, tmp_path):
    frame = pd.DataFrame(
        {ODD_NAMES[0]: np.where(faithful.eruptions > 3, "<b>", "대기"), ODD_NAMES[1]: faithful.waiting}
    )
    em.Mixture(2, "auto", random_state=0).fit(frame).report(path := tmp_path / "report.html")
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(path.as_uri())
    assert {*ODD_NAMES, "<b>", "대기"} <= set(page.locator("svg text").all_text_contents())
    assert set(ODD_NAMES) <= set(page.locator("th").all_text_contents())
    assert page.locator("img, b, script").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
