// Numbers as people read them.

const PREFIXES = ["n", "µ", "m", "", "k", "M", "G", "T", "P", "E"];

const threeDigits = (number) => String(Number(number.toPrecision(3)));

// The power of a thousand that suits a number, with its prefix. Only a unit gets one below 1.
export function scaleOf(number, unit) {
  if (unit === "%") return { factor: 0.01, suffix: "%" };
  if (unit === "×" || unit === "$") return { factor: 1, suffix: unit };
  const natural = number > 0 ? Math.floor(Math.log10(Number(number.toPrecision(3))) / 3) : 0;
  const power = Math.min(Math.max(natural, unit ? -3 : 0), unit === "s" ? 0 : 6);
  return { factor: 1000 ** power, suffix: PREFIXES[power + 3] + unit };
}

export function formatNumber(number, unit) {
  const { factor, suffix } = scaleOf(number, unit);
  if (unit === "$") return `$${number.toLocaleString("en", { maximumSignificantDigits: 3 })}`;
  const gap = ["%", "×", ""].includes(suffix) ? "" : "\u00a0";
  return threeDigits(number / factor) + gap + suffix;
}

export function format(column, value) {
  if (value === null) return "";
  return column.kind === "measure" ? formatNumber(value, column.unit) : String(value);
}

export function counted(number, noun) {
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
}
