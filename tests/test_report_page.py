"""The report's page, in Chromium."""

import html
import io
import itertools
import json
import os
import re

import pandas as pd
import pytest
from helpers import record, variant, write_run
from pypdf import PdfReader

import paradnn
from paradnn.comparison import verdict

pytestmark = pytest.mark.slow
MARKUP = '=<img src=x onerror="alert(1)"></script> $\\frac$ *x*'
CJK = "測試機"
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
RUNS = []


def fc(nodes, batch):
    return variant("fc", 4, nodes, 8, 8, batch)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """The first platform shares nothing. The second is 4 times as fast as the third."""
    folder = tmp_path_factory.mktemp("page")
    grid = [(nodes, batch) for nodes in (8, 16, 32, 64, 128, 256) for batch in (1, 10, 100)]
    RUNS[:] = [
        write_run(folder / "a", [record(fc(7, 7), 1.0)], CJK),
        write_run(folder / "b", [record(fc(n, b), n * b / 4e5) for n, b in grid], MARKUP),
        write_run(
            folder / "c",
            [
                record(fc(n, b), n * b / 1e5 if n < 256 else "oom", detail=n // 256 * "no room")
                for n, b in grid
            ],
            "slow",
        ),
    ]
    return paradnn.report(RUNS, out=folder / "report")


@pytest.fixture(scope="module")
def browser(chromium):
    from playwright.sync_api import sync_playwright

    flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags, env=dict(os.environ))


@pytest.fixture
def open_page(browser, report):
    """Any message, dialog or request for something outside the page fails the test."""
    events, pages = [], []

    def opened(fragment="", **options):
        pages.append(page := browser.new_page(**options))
        for kind in ("console", "pageerror", "dialog"):
            page.on(kind, lambda event: events.append(event))
        page.on(
            "request",
            lambda r: r.url.startswith((report.as_uri(), "data:", "blob:")) or events.append(r),
        )
        page.goto(report.as_uri() + fragment)
        if options.get("java_script_enabled", True):
            drawn(page)
        return page

    yield opened
    for page in pages:
        page.close()
    assert events == []


def drawn(page):
    page.wait_for_selector("#plot[aria-busy=false]", state="attached")


def headings(page):
    return [text.strip() for text in page.locator("#table thead th").all_inner_texts()]


def cards(page):
    """The details of the selected model: each platform's figures by their name."""
    return [
        dict(zip(*(card.locator(tag).all_inner_texts() for tag in ("dt", "dd")), strict=True))
        for card in page.locator("#detail .cards > div").all()
    ]


def centre(locator):
    locator.scroll_into_view_if_needed()
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


@pytest.mark.parametrize("options", [{"viewport": {"width": 1280, "height": 800}}, PHONE])
def test_the_first_screen_has_the_answer_and_keeps_names_as_text(open_page, options):
    page = open_page(**options)
    assert page.inner_text("h1").startswith(f"{MARKUP} is 4.00× as fast as slow.")
    rows = page.locator("#verdict .bars tbody tr")
    assert [row.locator("th").inner_text() for row in rows.all()] == [MARKUP, "slow", CJK]
    assert "no shared work" in rows.last.inner_text()
    fast, slow = (bar.bounding_box()["width"] for bar in page.locator("#verdict .bar i").all())
    assert fast / slow == pytest.approx(4, rel=0.02)
    assert rows.last.bounding_box()["y"] < 700
    assert page.locator("#verdict figure").count() == 1
    assert 1 <= page.locator("#verdict .findings li").count() <= 3
    assert page.locator(".fold[open]").count() == 0
    page.click("#verdict .mark >> text=short run")
    assert "too short to measure its noise" in page.inner_text(":popover-open")
    assert page.inner_text("#table tbody td >> nth=0") == MARKUP
    assert MARKUP in page.text_content("#plot .legend")


def test_hovering_names_a_point_and_the_first_click_after_a_price_shows_it(open_page):
    page = open_page("#explore?is.axis.nodes=64&is.axis.batch_size=10")
    page.locator("input[name='price.slow']").press_sequentially("3,60")
    drawn(page)
    place = centre(page.locator("#plot .point"))
    page.mouse.move(*place)
    assert "fc: nodes 64, batch_size 10" in page.text_content("#plot .hovertext")
    page.mouse.click(*place, delay=80)
    fast, slow, absent = cards(page)
    assert absent == {"outcome": "not run here"}
    assert (fast["step time"], slow["step time"]) == ("1.6\xa0ms", "6.4\xa0ms")
    assert (fast["speedup"], slow["speedup"]) == ("4×", "baseline")
    # 10 examples in 6.4 ms, at a tenth of a cent a second.
    assert slow["cost of a million examples"] == "$0.64"
    assert "memory part" in slow

    page.click("#detail > button")
    page.locator("input[name='price.slow']").press_sequentially("5")
    page.click("#table tbody button", delay=80)
    assert page.locator("#detail").is_visible()


def test_the_cost_view_says_which_platform_is_cheaper_for_the_same_model(open_page):
    page = open_page()
    page.click("[data-preset=cost]")
    page.fill("input[name='price.slow']", "1,200")
    assert "Write a number" in page.inner_text("#prices")
    page.fill("input[name='price.slow']", "$1")
    drawn(page)
    assert (
        page.inner_text("#plot-summary")
        == f"Type the price of {MARKUP} to see what these rows cost."
    )
    page.fill("#prices input >> nth=0", "6")
    drawn(page)
    # It is 4 times as fast, at 6 times the price.
    summary = page.inner_text("#plot-summary")
    assert f"slow is cheaper than {MARKUP} for 15 of 15 variants" in summary
    assert "costs 1.5× as much" in summary
    with page.expect_download() as download:
        page.click("#download")
    row = pd.read_csv(download.value.path()).dropna(subset="cost_ratio").iloc[0]
    about = ["cost_ratio", "baseline", "price_per_hour", "baseline_price_per_hour"]
    assert list(row[about]) == [pytest.approx(1.5), "slow", 6, 1]


def test_filters_apply_hide_constant_columns_download_and_live_in_the_address(open_page):
    page = open_page()
    assert page.inner_text("#count") == "37 of 37 rows"
    assert "nodes" in headings(page)
    assert "layers" not in headings(page)
    page.check("#filters input[value=slow]")
    page.select_option("#add-filter", "axis.nodes")
    page.click("#add >> text=Add")
    page.check("input[name='is.axis.nodes'][value='128']")
    assert page.inner_text("#count") == "3 of 37 rows"
    assert "nodes" not in headings(page)
    for direction in ("asc", "desc"):
        page.click("#table th >> text=step time")
        page.wait_for_url(re.compile(f"sort={direction}.step_seconds"))
    assert "128\xa0ms" in page.inner_text("#table tbody tr >> nth=0")
    with page.expect_download() as download:
        page.click("#download")
    assert pd.read_csv(download.value.path())["step_seconds"].tolist() == [0.128, 0.0128, 0.00128]

    page.reload()
    drawn(page)
    assert page.inner_text("#count") == "3 of 37 rows"
    assert "128\xa0ms" in page.inner_text("#table tbody tr >> nth=0")
    for _ in range(3):
        page.go_back()
    assert page.inner_text("#count") == "18 of 37 rows"

    # The arrow keys walk the list, and only Enter adds a filter.
    before = page.locator("#filters fieldset").count()
    page.select_option("#add-filter", "step_seconds")
    page.focus("#add-filter")
    while page.input_value("#add-filter") != "utilization":
        page.keyboard.press("ArrowDown")
    assert page.locator("#filters fieldset").count() == before
    page.keyboard.press("Enter")
    page.keyboard.type("30")
    assert "min.utilization=0.3" in page.url
    assert page.inner_text("#count").startswith("No row passes the filters on platform and share")


def test_sorting_by_model_goes_by_its_sizes(open_page):
    page = open_page("#explore?sort=asc.variant_id&is.axis.batch_size=10&is.series=slow")
    names = page.locator("#table tbody button").all_inner_texts()
    assert names == [f"fc: nodes {nodes}, batch_size 10" for nodes in (8, 16, 32, 64, 128, 256)]


def test_a_zoom_is_in_the_link_changes_no_mean_and_ends_with_the_filters(open_page):
    page = open_page("#explore?y=speedup&x=step_seconds")
    whole = page.inner_text("#plot-summary")
    ticks = page.locator("#plot .xtick text").all_text_contents()
    assert "1\xa0ms" in ticks
    assert all(tick.endswith("s") for tick in ticks)
    x, y = centre(page.locator("#plot .nsewdrag"))
    page.mouse.move(x - 150, y)
    page.mouse.down()
    page.mouse.move(x + 150, y, steps=4)
    page.mouse.up()
    page.wait_for_url(re.compile("zoom.x="))
    page.reload()
    drawn(page)
    assert 0 < page.locator("#plot .cartesianlayer .point").count() < 15
    assert page.inner_text("#plot-summary") == whole
    assert "outside the zoom" in page.inner_text("#plot-note")
    page.click("#clear")
    drawn(page)
    assert page.locator("#plot .cartesianlayer .point").count() == 15
    assert "zoom" not in page.url


def test_an_empty_plot_gives_the_true_reason_and_zeros_are_counted(open_page):
    page = open_page()
    reasons = {
        "is.series=slow": "all the baseline's own",
        "is.status=oom&y=step_seconds": "None of these variants finished",
        "is.axis.nodes=256": "The baseline, slow, finished none",
        "zoom.y=5~6": "No point lies within the zoom",
        "y=examples_per_dollar&is.series=slow": "Type the price of slow to",
    }
    for query, words in reasons.items():
        page.evaluate("(query) => { location.hash = `explore?${query}`; }", query)
        page.wait_for_selector(f"#plot-summary:has-text({json.dumps(words)})")
    page.evaluate("location.hash = 'explore?y=compute_seconds'")
    zeros = (paradnn.load(RUNS)["compute_seconds"] == 0).sum()
    page.wait_for_selector(f"#plot-note:has-text('{zeros} rows are not drawn')")


def test_the_reader_picks_the_baseline_and_a_download_runs_no_formula(open_page):
    page = open_page("#explore?x=nothing&sort=asc.nothing&model=nothing&min.nothing=x")
    page.select_option("select[data-view=baseline]", MARKUP)
    drawn(page)
    assert f"slow averages 4× slower than {MARKUP} on 15 variants" in page.inner_text(
        "#plot-summary"
    )
    with page.expect_download() as download:
        page.click("#download")
    assert pd.read_csv(download.value.path())["platform"][0] == f"'{MARKUP}"
    page.click("[data-preset=roofline]")
    drawn(page)
    assert page.locator("#plot .point").count() == 34


def test_a_section_link_takes_the_keyboard_along_and_keeps_the_view(open_page):
    page = open_page("#explore?is.series=slow")
    page.focus("nav a[href='#failures']")
    page.keyboard.press("Enter")
    assert page.evaluate("document.activeElement.closest('details[open]').id") == "failures"
    assert page.url.endswith("#failures?is.series=slow")
    page.click("#verdict >> text=Full size")
    assert page.locator("dialog img").is_visible()


def test_it_fits_a_phone_in_the_dark_with_its_first_columns_pinned(open_page):
    page = open_page(viewport={"width": 390, "height": 800}, color_scheme="dark")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert (
        max(
            map(
                int,
                re.findall(
                    r"\d+", page.evaluate("getComputedStyle(document.body).backgroundColor")
                ),
            )
        )
        < 50
    )
    model = page.locator("#table tbody td").nth(1)
    left = model.bounding_box()["x"]
    page.evaluate("document.querySelector('#table').parentElement.scrollLeft = 300")
    assert model.bounding_box()["x"] == left


def test_a_swipe_scrolls_and_a_tap_shows_details_that_fit(open_page):
    page = open_page("#explore?y=step_seconds", **PHONE)
    x, y = centre(page.locator("#plot .nsewdrag"))
    top, screen = page.evaluate("scrollY"), page.context.new_cdp_session(page)
    for kind, rise in [("touchStart", 0), *(("touchMove", 20 * n) for n in range(1, 8))]:
        finger = {"x": x + rise / 4, "y": y - rise}
        screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [finger]})
    page.wait_for_timeout(200)
    screen.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.wait_for_function(f"() => scrollY > {top + 60}")
    assert "zoom" not in page.url

    page.touchscreen.tap(*centre(page.locator("#plot .cartesianlayer .point").nth(8)))
    page.wait_for_selector("#detail dd")
    page.evaluate("Plotly.Fx.hover('plot', [{ curveNumber: 0, pointNumber: 8 }])")
    for part in (page.wait_for_selector("#plot .hovertext"), *page.locator("#detail dd").all()):
        box = part.bounding_box()
        assert 0 <= box["x"] <= box["x"] + box["width"] <= 390


def test_a_pdf_has_the_whole_plot_with_its_filters_and_prices_and_no_rows(open_page):
    page = open_page("#explore?y=speedup&is.axis.batch_size=10&price.slow=4.5", color_scheme="dark")
    last_tick = page.locator("#plot .xtick text").all_text_contents()[-1]
    sheets, places = PdfReader(io.BytesIO(page.pdf(format="A4"))).pages, {}

    def note_place(text, matrix, text_matrix, *_):
        places[" ".join(text.split())] = text_matrix[4] * matrix[0] + matrix[4]

    text = " ".join(" ".join(s.extract_text(visitor_text=note_place).split()) for s in sheets)
    assert len(sheets) <= 5
    for words in ("batch_size is 10", "slow $4.5", "The baseline is slow", "no room", "too short"):
        assert words in text
    assert "nodes 64, batch_size 10" not in text
    assert places[" ".join(last_tick.split())] < 0.93 * sheets[0].mediabox.width
    assert page.locator(".fold[open]").count() == 0


def test_it_reads_without_javascript(open_page):
    page = open_page(java_script_enabled=False)
    assert "4.00× slower" in page.inner_text("#verdict")
    assert page.locator("#variants tr:visible").count() == 1 + 34
    assert page.locator("select:visible").count() == 0


def test_it_works_inside_a_notebooks_frame(browser, report):
    assert html.escape("<h2>Explore</h2>") in report._repr_html_()
    assert report.parent._repr_html_() is None
    page = browser.new_page()
    page.set_content(report._repr_html_())
    frame = page.frames[1]
    drawn(frame)
    frame.check("#filters input[value=slow]")
    frame.click("nav a[href='#details']")
    assert frame.inner_text("#count") == "18 of 37 rows"
    page.close()


def test_every_figure_has_its_files_and_none_draws_a_box_for_a_name(report):
    stems = [
        {f.stem for f in report.parent.glob(f"figures/*.{end}")}
        for end in ("png", "svg", "pdf", "csv")
    ]
    assert stems[0] == stems[1] == stems[2] == stems[3]
    overlaid = (report.parent / "figures/roofline-overlaid.svg").read_text()
    # A missing glyph would have been a warning, which is an error here.
    assert CJK in overlaid or "CeShiJi" in overlaid
    assert "$\\frac$" in overlaid
    assert "<img" not in report.with_name("summary.md").read_text()


def test_the_script_and_python_agree_on_what_is_within_the_noise(open_page):
    cases = list(
        itertools.product((0.7, 0.88, 0.97, 1, 1.03, 1.14, 1.15, 2), (0.02, 0.1), (0.02, 0.1, 0.4))
    )
    script = """async (cases) => {
      const { isWithinNoise } = await import("derived");
      return cases.map(([ratio, a, b]) => isWithinNoise(ratio, { noise: a }, { noise: b }));
    }"""
    in_python = [verdict.direction(r, 0, verdict.noise_between(a, b)) == "tie" for r, a, b in cases]
    assert open_page().evaluate(script, [list(each) for each in cases]) == in_python
