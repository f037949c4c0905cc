// What the plot says of itself: its result, what it was drawn under, and what it leaves out.

import { valueAt } from "data";
import { baselineOf, isWithinNoise, priceOf } from "derived";
import { describeFilters } from "filters";
import { counted, formatNumber } from "format";

const MOST_NAMED = 8;
const COSTS = ["cost_ratio", "dollars_per_million", "examples_per_dollar"];

// For each platform that has any, the values of a column among some rows.
function byPlatform(data, key, rows) {
  const groups = new Map(data.platforms.map((platform) => [platform, []]));
  const { values } = data.byKey.get(key);
  for (const row of rows) if (values[row] !== null) groups.get(data.platformOf(row)).push(values[row]);
  return [...groups].filter(([, own]) => own.length);
}

const geometricMean = (values) => Math.exp(values.reduce((sum, value) => sum + Math.log(value), 0) / values.length);
const atLeastOne = (ratio) => formatNumber(Math.max(ratio, 1 / ratio), "×");

function speedSentence(platform, speedups, baseline) {
  const mean = geometricMean(speedups);
  const noise = isWithinNoise(mean, platform, baseline) ? ", which is within the noise" : "";
  const lead = `${atLeastOne(mean)} ${mean >= 1 ? "faster" : "slower"} than ${baseline.name}`;
  return `${platform.name} averages ${lead} on ${counted(speedups.length, "variant")}${noise}.`;
}

function costSentence(platform, ratios, baseline) {
  const mean = geometricMean(ratios);
  const [cheaper, dearer] = mean <= 1 ? [platform, baseline] : [baseline, platform];
  const wins = ratios.filter((ratio) => (mean <= 1 ? ratio < 1 : ratio > 1)).length;
  const scope = `${cheaper.name} is cheaper than ${dearer.name} for ${wins} of ${counted(ratios.length, "variant")}.`;
  return `${scope} On average, the same model costs ${atLeastOne(mean)} as much on ${dearer.name}.`;
}

// It is of all the filtered rows, so no zoom can change it.
export function result(data, view, keys, rows) {
  const [key, sentence] = keys.includes("cost_ratio") ? ["cost_ratio", costSentence] : ["speedup", speedSentence];
  if (!keys.includes(key)) return "";
  const baseline = baselineOf(data, view);
  const sentences = byPlatform(data, key, rows).map(([platform, values]) => sentence(platform, values, baseline));
  const rest = sentences.length > MOST_NAMED ? ["Filter by platform to see the others."] : [];
  return [...sentences.slice(0, MOST_NAMED), ...rest].join(" ");
}

// The filters, the baseline and the prices, which a printed plot would otherwise lose.
export function conditions(data, view, keys) {
  const filters = describeFilters(data, view);
  const baseline = baselineOf(data, view);
  const prices = data.platforms.filter((each) => priceOf(each, view)).map((each) => `${each.name} $${priceOf(each, view)}`);
  return [
    filters && `The filters are: ${filters}.`,
    keys.some((key) => ["speedup", "cost_ratio"].includes(key)) && `The baseline is ${baseline.name}, in ${baseline.dtype}.`,
    prices.length && `The prices per hour are: ${prices.join("; ")}.`,
  ].filter(Boolean);
}

function whyNoValue(data, view, column, rows) {
  const baseline = baselineOf(data, view);
  const isRelative = ["speedup", "cost_ratio"].includes(column.key);
  const others = rows.filter((row) => !isRelative || data.platformOf(row) !== baseline);
  if (!others.length) return `These rows are all the baseline's own. Pick another baseline, or show other platforms.`;
  const finished = others.filter((row) => data.value("status", row) === "ok");
  if (!finished.length) return "None of these variants finished, so they have no timings. The table says why.";
  if (isRelative && finished.every((row) => data.platformOf(row).isVirtual)) return "Virtual devices get no speedup.";
  if (isRelative && finished.every((row) => data.value("speedup", row) === null)) {
    return `The baseline, ${baseline.name}, finished none of these variants. Pick another.`;
  }
  if (COSTS.includes(column.key)) {
    const priceable = finished.filter((row) => !isRelative || data.value("speedup", row) !== null);
    const needed = new Set([...(isRelative ? [baseline] : []), ...priceable.map((row) => data.platformOf(row))]);
    const names = [...needed].filter((platform) => !priceOf(platform, view)).map(({ name }) => name);
    return `Type the price of ${names.slice(0, MOST_NAMED).join(" and of ")} to see what these rows cost.`;
  }
  return `None of these rows has a value for “${column.title}”. Pick another axis.`;
}

export function whyEmpty(data, view, columns, rows, points) {
  if (!rows.length) return "No row passes the filters.";
  if (points.outside) return "No point lies within the zoom. Clear it to see them.";
  const lacking = columns.find((column) => rows.every((row) => valueAt(column, row) === null));
  if (lacking) return whyNoValue(data, view, lacking, rows);
  return points.zeros ? "" : "None of these rows has a value on both axes. Pick others.";
}

export function omissions(points, drawn) {
  const rows = (count) => `${counted(count, "row")} ${count === 1 ? "is" : "are"}`;
  return [
    points.zeros && `${rows(points.zeros)} not drawn, since a logarithmic axis has no place for 0.`,
    points.outside && drawn.length && `${rows(points.outside)} outside the zoom, but still in any mean above.`,
    drawn.length < points.rows.length &&
      `${drawn.length} of ${counted(points.rows.length, "point")} are drawn, since the rest lie beside them. Zoom or filter for all.`,
  ].filter(Boolean);
}
