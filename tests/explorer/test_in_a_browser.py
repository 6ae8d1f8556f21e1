import os
import shutil
from contextlib import ExitStack
from functools import cache
from itertools import combinations
from pathlib import Path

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

GEYSER = pd.read_csv(Path(__file__).parents[2] / "examples" / "faithful.csv")
LARGE = pd.DataFrame({"seconds": 1.7e9 + GEYSER.eruptions, "a long name " * 9: -1_250_000 - 1000 * GEYSER.waiting})
SAMPLES = {
    "built in": Sample.built_in(),
    "waiting": Sample.of(as_table(GEYSER[["waiting"]]), "waiting"),
    "geyser": Sample.of(as_table(GEYSER), "geyser"),
    "large": Sample.of(as_table(LARGE), "large"),
    "odd names": Sample.of(as_table(GEYSER.set_axis(ODD_NAMES, axis=1)), ODD_NAMES[0]),
}
ROWS = SAMPLES["built in"].rows.values
FIRST = starts.first(Setting(SAMPLES["built in"], Rules()))
DESKTOP = {"width": 1280, "height": 720}
PHONE = {"width": 360, "height": 640}


@pytest.fixture(scope="module")
def tab():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("No chromium.")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])
        own, faults = browser.new_page(has_touch=True), []
        own.on("console", lambda message: message.type == "error" and faults.append(message.text))
        own.on("pageerror", faults.append)
        own.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        own.on("request", lambda r: r.url.startswith(("http://127.0.0.1:", "file:", "data:")) or faults.append(r.url))
        yield own, faults
        browser.close()


@pytest.fixture
def page(tab):
    """It fails on any error in the console, any dialogue, and any request for something from elsewhere."""
    own, faults = tab
    faults.clear()
    yield own
    own.unroute_all()
    assert faults == []


@pytest.fixture(scope="module")
def address_of():
    with ExitStack() as servers:
        yield cache(lambda name: servers.enter_context(serving(SAMPLES[name])))


@pytest.fixture
def visit(page, address_of):
    def opened(name="built in", size=DESKTOP):
        page.set_viewport_size(size)
        page.goto(address_of(name))
        settle(page)
        return page

    return opened


def settle(page):
    page.evaluate("""async () => {
        const isReady = () => document.querySelector("body:not([data-busy]) .handle");
        for (const end = Date.now() + 120_000; !isReady(); await new Promise((go) => setTimeout(go, 2))) {
            if (Date.now() > end) throw new Error("The page does not settle.");
        }
    }""")


def click(page, *selectors):
    """With no pointer, which would wait for frames to be painted. The phone's test taps each button."""
    for selector in selectors:
        page.dispatch_event(selector, "click")
        settle(page)


def choose_k(page, k):
    page.select_option("#k", str(k))
    settle(page)


def number(text):
    return float(text.replace("\N{MINUS SIGN}", "-").replace(",", ""))


def shown(page, name="objective"):
    return number(page.inner_text(f"#{name}"))


def each(page, selector, expression):
    return page.eval_on_selector_all(selector, f"all => all.map((it) => {expression})")


def means(page):
    return np.array(each(page, ".handle", "[it.ariaValueNow]"), float)


def centre(page, selector=".handle"):
    box = page.locator(selector).first.bounding_box()
    return np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2])


def drag(page, shift, grip=(0, 0)):
    page.mouse.move(*(start := centre(page) + grip))
    page.mouse.down()
    page.mouse.move(*(start + shift), steps=4)
    page.mouse.up()
    settle(page)


def read_off(page, chart, shape):
    """The heights of a line's points or of a circle, as a reader would get them from the chart's axis."""
    labels = each(page, f"{chart} text[text-anchor=end]", "[it.getAttribute('y') - 4, it.textContent]")
    axis = np.polyfit([y for y, _ in labels], [number(text) for _, text in labels], 1)
    (pixels,) = each(page, f"{chart} {shape}", "it.points ? [...it.points].map((p) => p.y) : [it.cy.baseVal.value]")
    return np.polyval(axis, pixels)


def library(start, n_steps, **settings):
    """The objective at the start and after each step."""
    model = em.GaussianMixture(2, start=start, accelerate=False, tol=0, max_iter=n_steps, **settings)
    return model.fit(ROWS).history_


def as_printed(value):
    return pytest.approx(value, abs=6e-4)


def test_a_dragged_mean_is_the_start_of_the_library_s_steps(visit):
    drag(page := visit(), (-100, 0))
    start = FIRST | {"means": means(page)}
    assert start["means"][0, 0] < FIRST["means"][0, 0] - 1
    history = library(start, 2)
    assert shown(page) == as_printed(history[0])
    click(page, "#e")
    assert (shown(page, "gap"), shown(page, "bound")) == (0, shown(page))
    click(page, "#m", "#e", "#m")
    assert shown(page) == as_printed(history[2])
    assert shown(page, "bound") + shown(page, "gap") == pytest.approx(shown(page), abs=2e-3)
    click(page, "#back", "#back")
    assert shown(page) == as_printed(history[1])
    click(page, "#reset")
    assert shown(page) == as_printed(history[0])


def test_a_mean_moves_by_key(visit):
    page = visit()
    for _ in range(3):
        page.locator(".handle").first.press("ArrowLeft")
    settle(page)
    assert means(page)[0, 0] == pytest.approx(FIRST["means"][0, 0] - np.ptp(SAMPLES["built in"].ranges) / 20)


def test_an_ending_is_compared_with_the_best_level_which_is_drawn(visit):
    best = em.GaussianMixture(2, random_state=0).fit(ROWS).log_likelihood_
    click(page := visit(), "#end")
    assert shown(page) == as_printed(best)
    assert page.inner_text("#comparison") == "It is at the best level known."
    colour_of_best = each(page, "#ending", "getComputedStyle(it).backgroundColor")
    click(page, "#bad", "#end")
    assert page.inner_text("#verdict") == "Verdict: maximum, but a lesser one."
    assert f"It is {best - shown(page):.1f} below the best" in page.inner_text("#comparison")
    assert each(page, "#ending", "getComputedStyle(it).backgroundColor") != colour_of_best
    assert read_off(page, "#trace", ".best") == pytest.approx(best, abs=0.05)


@pytest.mark.parametrize("name", ["built in", "waiting"])
def test_bad_ends_lower_than_first(visit, name):
    page = visit(name)
    for k, assignment in [(2, "kmeans"), (2, "hard"), (3, "soft"), (3, "kmeans")]:
        choose_k(page, k)
        click(page, f"[value={assignment}]", "#first", "#end")
        from_first = shown(page)
        click(page, "#bad")
        assert "ends lower than from First" in page.inner_text("#story")
        click(page, "#end")
        assert shown(page) < from_first - 0.5


def test_bad_promises_nothing_where_every_start_ends_alike(visit):
    click(page := visit("geyser"), "[value=kmeans]", "#bad")
    assert page.inner_text("#refusal").startswith("No start that was tried ends lower")
    assert "lower" not in page.inner_text("#story")


def test_a_mean_follows_a_finger_all_the_way(visit):
    page = visit("geyser", PHONE)
    start, screen = centre(page), page.context.new_cdp_session(page)
    for kind, share in [("touchStart", 0), *(("touchMove", i / 6) for i in range(1, 7)), ("touchEnd", None)]:
        points = [] if share is None else [{"x": start[0] + 90 * share, "y": start[1] - 90 * share}]
        screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    settle(page)
    assert centre(page) - start == pytest.approx([90, -90], abs=1)
    assert page.evaluate("scrollY") == 0


@pytest.mark.parametrize("size", [PHONE, {"width": 740, "height": 340}], ids=["upright", "on its side"])
def test_on_a_phone_the_plot_is_in_sight_of_every_button(visit, size):
    page = visit(size=size)
    for selector in ("#collapsing", "[value=hard]", "#guard", "#e", "#end", "#components"):
        page.tap(selector)
        settle(page)
        for top, bottom in each(
            page, "#mixture, #steps", "[it.getBoundingClientRect()].flatMap((b) => [b.top, b.bottom])"
        ):
            assert 0 <= top < bottom <= size["height"]
    assert page.evaluate("scrollY") > 0
    assert page.is_visible("#ending")
    assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]


def test_hard_assignment_gives_whole_points_and_closes_the_gap(visit):
    click(page := visit(), "[value=hard]", "#e")
    assert len(set(each(page, ".point", "it.getAttribute('fill')"))) == 2
    assert shown(page, "gap") == 0
    assert "most probable component" in page.inner_text("#story")


def test_k_means_has_words_of_its_own_and_the_library_s_centres(visit):
    click(page := visit(), "[value=kmeans]", "#e")
    assert "nearest mean" in page.inner_text("#story")
    click(page, "#m")
    assert "average of its points" in page.inner_text("#story")
    assert "sum of squared distances" in page.inner_text("#notes")
    click(page, "#end")
    assert means(page) == pytest.approx(em.KMeans(2, random_state=0).fit(ROWS).cluster_centers_, abs=0.1)


@pytest.mark.parametrize("name", ["built in", "waiting", "geyser"])
def test_collapsing_collapses_and_the_guard_stops_it_and_both_are_explained(visit, name):
    click(page := visit(name), "#collapsing", "#end")
    assert page.inner_text("#verdict") == "Verdict: degenerate."
    assert "without limit" in page.inner_text("#lesson")
    click(page, "#guard", "#end")
    assert page.inner_text("#verdict").startswith("Verdict: maximum")
    assert "The guard is a weak prior" in page.inner_text("#notes")


@pytest.mark.parametrize(
    ("controls", "settings", "name"),
    [
        (["#guard"], {"prior": True}, "penalised log-likelihood"),
        (["[value=hard]"], {"assignment": "hard"}, "classification log-likelihood"),
        (["[value=hard]", "#guard"], {"assignment": "hard", "prior": True}, "penalised classification log-likelihood"),
    ],
)
def test_the_chart_has_what_is_climbed(visit, controls, settings, name):
    click(page := visit(), "#end", *controls, "#e", "#m", "#end")
    drawn = read_off(page, "#trace", ".line.objective")
    assert drawn[1:] == pytest.approx(library(FIRST, len(drawn) - 1, **settings)[1:], abs=0.02)
    assert (np.diff(drawn) >= 0).all()
    assert page.inner_text("h2") == f"The {name} so far"
    assert page.is_hidden("#ghost-key")  # The run before climbed something else.


def test_the_chart_of_k_means_never_falls(visit):
    choose_k(page := visit("waiting"), 4)
    click(page, "[value=kmeans]", "#end")
    assert (np.diff(read_off(page, "#trace", ".line.objective")) >= 0).all()
    assert shown(page, "iteration") > 2


def test_a_jump_is_drawn_with_the_gap_of_the_readout(visit):
    click(page := visit("waiting"), "#accelerate")
    n_jumps = 0
    for _ in range(6):
        click(page, "#e", "#m")
        (top,), (bottom,) = (read_off(page, "#slice", f"circle.{name}") for name in ("objective", "bound"))
        assert top - bottom == pytest.approx(shown(page, "gap"), abs=1e-3)
        if "A jump goes on" in page.inner_text("#story"):
            n_jumps += 1
            assert (page.locator("#slice .jump").count(), page.locator("#mixture circle.jump").count()) == (1, 2)
            assert read_off(page, "#slice", ".line.bound")[-1] == pytest.approx(bottom, abs=0.1)
    assert n_jumps > 1


@pytest.mark.parametrize("controls", [[], ["#accelerate"]])
def test_the_two_rates_agree_with_that_of_the_library_s_plain_steps(visit, controls):
    click(page := visit(), *controls, "#end")
    *_, gain, next_gain = np.diff(library(FIRST, 20))
    assert shown(page, "rate") == shown(page, "missing") == pytest.approx(np.sqrt(next_gain / gain), abs=2e-3)


def test_a_slip_on_a_mean_keeps_the_run_and_a_drag_can_be_undone(visit):
    click(page := visit(), "#end")
    ended, place = page.inner_text("#numbers"), centre(page)
    drag(page, (2, 1))
    assert page.inner_text("#numbers") == ended
    drag(page, (60, 0), grip=(10, 0))
    assert shown(page, "iteration") == 0
    assert centre(page) - place == pytest.approx([60, 0], abs=1)
    click(page, "#back")
    assert page.inner_text("#numbers") == ended


def test_back_undoes_a_change_of_settings(visit):
    click(page := visit(), "#end")
    ended = page.inner_text("#numbers")
    choose_k(page, 3)
    click(page, "#guard", "#back", "#back")
    assert (page.inner_text("#numbers"), page.input_value("#k"), page.is_checked("#guard")) == (ended, "2", False)


def test_the_start_outlasts_a_visit_to_k_means(visit):
    click(page := visit("geyser"), "#collapsing")
    start = page.inner_text("#components")
    click(page, "[value=kmeans]", "#end", "#reset")
    assert page.inner_text("#components") != start
    click(page, "[value=soft]")
    assert page.inner_text("#components") == start


def test_play_s_button_says_whether_it_is_playing(visit):
    page = visit()
    for interruption in ("#play", "#m", "#e", "#back", "[value=kmeans]", "#collapsing"):
        click(page, "#play")
        assert page.inner_text("#play") == "Pause"
        click(page, interruption)
        assert page.inner_text("#play") == "Play"
    click(page, "#play")
    expect(page.locator("#ending")).to_be_visible(timeout=60_000)
    assert page.inner_text("#play") == "Play"


def test_nothing_changes_while_the_server_is_away(visit, tab):
    page = visit()
    page.route("**/act", lambda route: route.abort("connectionrefused"))
    choose_k(page, 3)
    assert page.inner_text("#refusal").startswith("The server does not answer")
    click(page, "#play", "[value=hard]", "#play")
    assert (page.input_value("#k"), page.is_checked("[value=soft]"), page.inner_text("#play")) == ("2", True, "Play")
    page.unroute("**/act")
    click(page, "#e", "#m")
    assert page.is_hidden("#refusal")
    assert shown(page) == as_printed(library(FIRST, 1)[1])
    _, faults = tab
    faults[:] = [fault for fault in faults if "ERR_CONNECTION_REFUSED" not in str(fault)]


@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_no_label_of_an_axis_overprints_another_or_leaves_the_page(visit, size):
    click(page := visit("large", size), "#e", "#m")
    for chart in ("#mixture", "#trace", "#slice"):
        boxes = each(page, f"{chart} text", "it.getBoundingClientRect().toJSON()")
        assert len(boxes) >= 5
        assert all(0 <= box["left"] < box["right"] <= size["width"] for box in boxes)
        for a, b in combinations(boxes, 2):
            assert (
                a["right"] <= b["left"] or b["right"] <= a["left"] or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]
            )
    assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]


def test_names_are_text_in_the_explorer(visit):
    click(page := visit("odd names"), "#e", "#m")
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
