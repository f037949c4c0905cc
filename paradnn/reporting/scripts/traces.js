// Rows as Plotly's traces.

import { valueAt } from "data";
import { escaped } from "dom";
import { format } from "format";

const SYMBOLS = ["circle", "square", "triangle-up", "diamond", "triangle-down", "cross", "x"];
const PIXELS_PER_CHARACTER = 7;

const coordinate = (column, row) => (column.numeric ? valueAt(column, row) : column.codes[row]);

// Plotly never breaks a tooltip's lines, and one that is over half as wide as the plot is cut off.
function wrapped(line, plotWidth) {
  const characters = Math.max(Math.floor(plotWidth / PIXELS_PER_CHARACTER / 2) - 4, 16);
  return line.match(new RegExp(`\\S.{0,${characters - 1}}(?= |$)|\\S{1,${characters}}`, "gu")) ?? [];
}

function trace(data, rows, { x, y, colour }, plotWidth, marker) {
  const described = [...new Set([y, x, colour, data.byKey.get("step_seconds")])].filter((c) => c.key !== "series");
  const hoverText = (row) => {
    const platform = data.platformOf(row);
    const figures = described.map((column) => `${column.title}: ${format(column, valueAt(column, row))}`);
    const lines = [`${platform.name} (${platform.dtype})`, data.modelName(row), ...figures];
    return lines.flatMap((line) => wrapped(line, plotWidth)).map(escaped).join("<br>");
  };
  return {
    mode: "markers",
    x: rows.map((row) => coordinate(x, row)),
    y: rows.map((row) => coordinate(y, row)),
    hovertext: rows.map(hoverText),
    hoverinfo: "text",
    marker: { size: 7, opacity: 0.8, ...marker },
  };
}

// A measure gets a colour scale, and any other column a trace for each of its values.
export function pointTraces(data, rows, columns, plotWidth) {
  const { colour } = columns;
  if (colour.values) {
    const logs = rows.map((row) => (colour.values[row] > 0 ? Math.log10(colour.values[row]) : null));
    const known = logs.filter((log) => log !== null);
    const [low, high] = [Math.min(...known), Math.max(...known)];
    const tickvals = known.length ? [0, 0.25, 0.5, 0.75, 1].map((share) => low + share * (high - low)) : [];
    const ticktext = tickvals.map((log) => format(colour, 10 ** log));
    const colorbar = { title: { text: escaped(colour.title) }, tickvals, ticktext, thickness: 12 };
    return [{ ...trace(data, rows, columns, plotWidth, { color: logs, colorscale: "Viridis", colorbar }), showlegend: false }];
  }
  const codes = [...new Set(rows.map((row) => colour.codes[row]))].sort((a, b) => a - b);
  return codes.map((code) => {
    const color = colour.key === "series" ? data.platforms[code].colour : (data.palette[code] ?? "grey");
    const own = rows.filter((row) => colour.codes[row] === code);
    const marker = { color, symbol: SYMBOLS.at(code % SYMBOLS.length) };
    return { ...trace(data, own, columns, plotWidth, marker), name: escaped(colour.levels[code] ?? "none") };
  });
}

// Each platform's roof over an intensity from `low` to `high`. A measured ceiling is dashed.
export function roofTraces(platforms, [low, high]) {
  return platforms
    .filter(({ peak, bandwidth }) => peak && bandwidth)
    .map(({ name, colour, peak, bandwidth, hasMeasuredPeak }) => {
      const ridge = peak / bandwidth;
      const x = [Math.min(low, ridge / 2), ridge, Math.max(high, ridge * 2)];
      return {
        mode: "lines",
        x,
        y: x.map((intensity) => Math.min(peak, intensity * bandwidth)),
        line: { color: colour, width: 1.5, dash: hasMeasuredPeak ? "dash" : "solid" },
        hovertext: escaped(`${hasMeasuredPeak ? "Measured ceiling" : "Peak"} of ${name}`),
        hoverinfo: "text",
        showlegend: false,
      };
    });
}
