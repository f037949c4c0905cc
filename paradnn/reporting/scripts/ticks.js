// An axis's ticks, written with their units as the table writes them.

import { escaped } from "dom";
import { formatNumber } from "format";

const MOST_LEVELS = 40;

function roundValues(low, high, most) {
  const decades = [];
  for (let power = Math.floor(Math.log10(low)); 10 ** power <= high; power++) decades.push(power);
  for (const steps of [[1, 1.5, 2, 3, 5, 7], [1, 2, 5], [1]]) {
    const values = decades.flatMap((power) => steps.map((step) => step * 10 ** power));
    const inside = values.filter((value) => low <= value && value <= high);
    if (inside.length < 2 && steps.length > 3) return [0.15, 0.5, 0.85].map((share) => low + share * (high - low));
    if (inside.length <= most) return inside;
  }
  const every = Math.ceil(decades.length / most);
  return decades.filter((power) => power % every === 0).map((power) => 10 ** power);
}

// `range` is in the axis's own coordinates, which are logarithms on a logarithmic one.
export function ticksOf({ column, type }, range, most) {
  if (column.levels?.length <= MOST_LEVELS) {
    const tickvals = column.levels.map((level, code) => (column.numeric ? level : code));
    return { tickvals, ticktext: column.levels.map(escaped) };
  }
  if (type !== "log") return {};
  const tickvals = roundValues(10 ** range[0], 10 ** range[1], most);
  return { tickvals, ticktext: tickvals.map((value) => formatNumber(value, column.unit ?? "")) };
}
