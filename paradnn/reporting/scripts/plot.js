// The plot of the filtered rows, in Plotly.

import { chosenColumn } from "controls";
import { element, escaped } from "dom";
import { onPick } from "picking";
import { axisOf, extent, placed, thinned } from "points";
import { ticksOf } from "ticks";
import { pointTraces, roofTraces } from "traces";
import { change, zoomOf } from "view";
import { conditions, omissions, result, whyEmpty } from "wording";

const IS_TOUCH = matchMedia("(pointer: coarse)").matches;
const CONFIG = {
  responsive: true,
  typesetMath: false,
  displaylogo: false,
  doubleClick: "autosize",
  displayModeBar: true,
  modeBarButtons: [[...(IS_TOUCH ? ["zoomIn2d", "zoomOut2d"] : ["zoom2d", "pan2d"]), "autoScale2d"]],
};
const PAINT_MILLISECONDS = 20;
const PIXELS_PER_TICK = 110;
const RELATIVE = ["speedup", "cost_ratio"];

function padded(places) {
  if (!places.length) return [0, 1];
  const [low, high] = extent(places);
  const room = Math.max(0.06 * (high - low), 0.12);
  return [low - room, high + room];
}

function axisLayout(axis, range, most) {
  const layout = { type: axis.type, title: { text: escaped(axis.column.title) }, automargin: true, zeroline: false };
  return { ...layout, range, autorange: false, ...ticksOf(axis, range, most) };
}

// A browser compiles a script that has an address in the background, and an inline one at once.
function run(code) {
  const src = URL.createObjectURL(new Blob([code], { type: "text/javascript;charset=utf-8" }));
  return new Promise((onload, onerror) => document.head.append(element("script", { src, onload, onerror })));
}

// With this, the page can shrink the drawing to fit paper.
function makeScalable(plot) {
  for (const svg of plot.querySelectorAll(".main-svg")) {
    const size = ["width", "height"].map((name) => svg.getAttribute(name));
    svg.setAttribute("viewBox", `0 0 ${size.join(" ")}`);
    plot.style.setProperty("--shape", size.join(" / "));
  }
}

export async function startPlot(data, library) {
  await run(library);
  const [plot, summary, note] = ["plot", "plot-summary", "plot-note"].map((id) => document.getElementById(id));

  let latest = { rows: [] };

  function draw(view, rows) {
    const [x, y, colour] = ["x", "y", "colour"].map((name) => chosenColumn(data, view, name));
    const [axes, zoom] = [{ x: axisOf(x), y: axisOf(y) }, zoomOf(view)];
    const points = placed(rows, axes, zoom);
    const drawn = thinned(points, colour.codes);
    const traces = pointTraces(data, drawn, { x, y, colour }, plot.clientWidth);
    const shown = { x: points.x, y: RELATIVE.includes(y.key) ? [...points.y, 0] : points.y };
    if (x.key === "intensity" && y.key === "flops_per_second" && drawn.length) {
      const platforms = new Set(drawn.map((row) => data.platformOf(row)));
      const roofs = roofTraces([...platforms], extent(points.x).map((log) => 10 ** log));
      traces.push(...roofs);
      for (const name of ["x", "y"]) shown[name] = [...shown[name], ...roofs.flatMap((roof) => roof[name].map(Math.log10))];
    }
    const ranges = { x: zoom.x ?? padded(shown.x), y: zoom.y ?? padded(shown.y) };
    latest = { axes, ranges, rows: drawn };
    const parity = { type: "line", xref: "paper", x0: 0, x1: 1, y0: 1, y1: 1, line: { width: 1 } };
    const layout = {
      xaxis: { ...axisLayout(axes.x, ranges.x, plot.clientWidth / PIXELS_PER_TICK), visible: drawn.length > 0 },
      yaxis: { ...axisLayout(axes.y, ranges.y, 9), visible: drawn.length > 0 },
      shapes: RELATIVE.includes(y.key) && drawn.length ? [parity] : [],
      font: { family: getComputedStyle(plot).fontFamily },
      // Hiding a trace from the legend would be a filter that neither the link nor the summary has.
      legend: { itemclick: false, itemdoubleclick: false, orientation: "h", y: 1, yanchor: "bottom", title: { text: escaped(colour.title) } },
      modebar: { bgcolor: "rgba(0,0,0,0)", color: "grey", activecolor: "grey", orientation: "v" },
      showlegend: true,
      hovermode: "closest",
      // A swipe must scroll the page.
      dragmode: IS_TOUCH ? false : (plot.layout.dragmode ?? "zoom"),
      margin: { t: 40, r: 30, b: 45, l: 55 },
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
    };
    Plotly.react(plot, traces, layout, CONFIG);

    const keys = [x.key, y.key];
    const reason = drawn.length ? "" : whyEmpty(data, view, [y, x], rows, points);
    summary.textContent = [result(data, view, keys, rows), reason].filter(Boolean).join(" ");
    const notes = [...conditions(data, view, [...keys, colour.key]), ...omissions(points, drawn)];
    const hint = drawn.length ? ` ${IS_TOUCH ? "Tap" : "Click"} a point to see that model on every platform.` : "";
    note.replaceChildren(notes.join(" "), element("span", { className: "links hint" }, hint));
  }

  await Plotly.newPlot(plot, [], {}, CONFIG);
  plot.on("plotly_afterplot", () => makeScalable(plot));
  onPick(plot, () => latest, (row) => {
    change({ model: data.value("variant_id", row) });
    document.getElementById("detail").scrollIntoView({ block: "nearest" });
  });
  plot.on("plotly_relayout", (changed) => {
    const zoom = {};
    for (const name of ["x", "y"]) {
      if (!Object.keys(changed).some((key) => key.startsWith(`${name}axis`) && key.includes("range"))) continue;
      const { autorange, range } = plot.layout[`${name}axis`];
      zoom[`zoom.${name}`] = autorange ? null : range.map((end) => Number(end.toPrecision(6))).join("~");
    }
    if (Object.keys(zoom).length) change(zoom);
  });
  // The filters and the table are painted first, and quick changes in a row are drawn once.
  let timer;
  return (view, rows) => {
    plot.ariaBusy = "true";
    clearTimeout(timer);
    timer = setTimeout(() => {
      draw(view, rows);
      plot.ariaBusy = "false";
    }, PAINT_MILLISECONDS);
  };
}
