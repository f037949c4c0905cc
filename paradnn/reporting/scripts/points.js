// Which rows the plot draws, and where.

import { valueAt } from "data";

// More than this many would make a filter feel slow, and they would only cover each other.
const MOST_POINTS = 700;
const GRID = 128;

// A row's place on an axis, in Plotly's own coordinates: a logarithm, or the number of a category.
export function axisOf(column) {
  const isLog = column.numeric && (column.levels ?? []).every((level) => level > 0);
  const placeOf = (row) => {
    const value = valueAt(column, row);
    if (value === null) return NaN;
    if (!column.numeric) return column.codes[row];
    return isLog ? Math.log10(value) : value;
  };
  return { column, placeOf, type: isLog ? "log" : "linear" };
}

// The rows that have both coordinates and lie within `zoom`, with those coordinates. The
// others are counted if they are `outside` it, or are `zeros` on a logarithmic axis.
export function placed(rows, axes, zoom) {
  const found = { rows: [], x: [], y: [], outside: 0, zeros: 0 };
  const inside = (place, range) => !range || (range[0] <= place && place <= range[1]);
  for (const row of rows) {
    const x = axes.x.placeOf(row);
    const y = axes.y.placeOf(row);
    if (Number.isNaN(x) || Number.isNaN(y)) continue;
    if (!Number.isFinite(x + y)) found.zeros += 1;
    else if (!inside(x, zoom.x) || !inside(y, zoom.y)) found.outside += 1;
    else {
      found.rows.push(row);
      found.x.push(x);
      found.y.push(y);
    }
  }
  return found;
}

export function extent(places) {
  return [places.reduce((a, b) => Math.min(a, b), Infinity), places.reduce((a, b) => Math.max(a, b), -Infinity)];
}

// Of the points of one colour in a square of a grid, one is kept. So no outlier is ever lost.
export function thinned(points, colourCodes) {
  if (points.rows.length <= MOST_POINTS) return points.rows;
  const [xs, ys] = [points.x, points.y].map((places) => {
    const [low, high] = extent(places);
    return places.map((place) => (place - low) / (high - low || 1));
  });
  let kept = points.rows.map((_, n) => n);
  for (let size = GRID; kept.length > MOST_POINTS && size > 2; size = Math.floor(size * 0.8)) {
    const squares = new Map();
    for (const n of kept) {
      const colour = (colourCodes?.[points.rows[n]] ?? 0) + 1;
      squares.set((colour * (size + 1) + Math.round(xs[n] * size)) * (size + 1) + Math.round(ys[n] * size), n);
    }
    kept = [...squares.values()];
  }
  return kept.map((n) => points.rows[n]);
}
