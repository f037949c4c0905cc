"""How soon a report's page can be used in Chromium, and how soon it answers a filter."""

import argparse
import shutil
import statistics
from pathlib import Path

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
# All times are taken by the page's own clock, which starts when it is opened.
WATCH = """
const until = (selector) => new Promise((resolve) => {
  const look = () => document.querySelector(selector) ? resolve(performance.now()) : again();
  const again = () => setTimeout(look, 5);
  look();
});
const PLOT = "#plot[aria-busy=false]";
window.opened = Promise.all([until("#table tbody button"), until(PLOT)]);
window.filtered = async (box) => {
  const start = performance.now();
  box.click();
  const table = performance.now();
  return [table - start, (await until(PLOT)) - start];
};
"""


def page_times(page_file, visits=3):
    """Sentences with the medians. Each visit has a new browser, and ticks each box on and off."""
    # Imported late, since other benchmarks use this module without a browser.
    from playwright.sync_api import sync_playwright

    openings, filters = [], []
    with sync_playwright() as playwright:
        for _ in range(visits):
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=OFFLINE
            )
            page = browser.new_page()
            page.add_init_script(WATCH)
            page.goto(page_file.resolve().as_uri())
            openings.append(page.evaluate("opened"))
            for box in page.locator("#filters input[type=checkbox]").all():
                filters += [box.evaluate("(box) => filtered(box)") for _ in range(2)]
            browser.close()
    for event, times in (("opening", openings), ("a filter", filters)):
        table, plot = (
            f"{statistics.median(part):.0f} ms (at most {max(part):.0f})"
            for part in zip(*times, strict=True)
        )
        yield f"after {event}, the table is ready in {table} and the plot in {plot}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", type=Path, help="a report's index.html")
    print(*page_times(parser.parse_args().page), sep="\n")
