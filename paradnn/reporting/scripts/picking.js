// Which point a click or a tap means. Plotly loses a click that comes soon after the pointer moved.

const NEAR_PIXELS = 20;
const STILL_PIXELS = 6;

// `drawn` gives the axes with their ranges, and the rows on them. `pick` gets the nearest row.
export function onPick(plot, drawn, pick) {
  let press = null;
  plot.addEventListener("pointerdown", (event) => {
    press = event.button === 0 && event.target.matches(".nsewdrag") ? { event, area: event.target.getBoundingClientRect() } : null;
  });
  addEventListener("pointerup", ({ clientX, clientY }) => {
    if (!press) return;
    const { event, area } = press;
    press = null;
    if (Math.hypot(clientX - event.clientX, clientY - event.clientY) > STILL_PIXELS) return;
    const { axes, ranges, rows } = drawn();
    const share = (name, row) => (axes[name].placeOf(row) - ranges[name][0]) / (ranges[name][1] - ranges[name][0]);
    const distances = rows.map((row) => {
      return Math.hypot(area.left + share("x", row) * area.width - clientX, area.bottom - share("y", row) * area.height - clientY);
    });
    const least = Math.min(...distances);
    if (least <= NEAR_PIXELS) pick(rows[distances.indexOf(least)]);
  });
}
