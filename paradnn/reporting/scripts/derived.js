// The columns that depend on the view: the speedup over its baseline, and the costs.

const SECONDS_PER_HOUR = 3600;

export function priceOf(platform, view) {
  const price = Number(view.get(`price.${platform.name}`));
  return price > 0 && price < Infinity ? price : null;
}

export function baselineOf(data, view) {
  const named = (name) => data.platforms.find((platform) => platform.name === name);
  return named(view.get("baseline")) ?? named(data.baseline);
}

// The rule of `noise_between` in comparison/verdict.py. A test holds the two equal.
export function isWithinNoise(speedup, platform, baseline) {
  const floors = [platform, baseline].map(({ noise }) => Math.log1p(noise));
  return Math.abs(Math.log(speedup)) <= Math.hypot(...floors);
}

export function deriveColumns(data, view) {
  const [series, variants] = ["series", "variant_id"].map((key) => data.byKey.get(key).codes);
  const [seconds, examples, speedups, costRatios, perMillion, perDollar] = [
    ...["step_seconds", "examples_per_second", "speedup"],
    ...["cost_ratio", "dollars_per_million", "examples_per_dollar"],
  ].map((key) => data.byKey.get(key).values);
  const baseline = data.platforms.indexOf(baselineOf(data, view));
  const prices = data.platforms.map((platform) => priceOf(platform, view));

  const baselineSeconds = new Float64Array(data.byKey.get("variant_id").levels.length);
  for (let row = 0; row < data.rows; row++) {
    if (series[row] === baseline) baselineSeconds[variants[row]] = seconds[row];
  }
  for (let row = 0; row < data.rows; row++) {
    const isRival = series[row] !== baseline && !data.platforms[series[row]].isVirtual;
    const base = isRival && seconds[row] && baselineSeconds[variants[row]];
    speedups[row] = base ? base / seconds[row] : null;
    const price = examples[row] && prices[series[row]];
    perDollar[row] = price ? (examples[row] * SECONDS_PER_HOUR) / price : null;
    perMillion[row] = price ? 1e6 / perDollar[row] : null;
    costRatios[row] = base && price && prices[baseline] ? price / prices[baseline] / speedups[row] : null;
  }
}
