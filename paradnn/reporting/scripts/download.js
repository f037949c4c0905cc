// The filtered rows as a CSV file of plain numbers, in SI base units.

import { valueAt } from "data";
import { baselineOf, priceOf } from "derived";
import { element } from "dom";

function cell(value) {
  if (typeof value !== "string") return value ?? "";
  // A spreadsheet would run text that starts like a formula.
  const text = /^\s*[=+\-@]|^[\t\r]/.test(value) ? `'${value}` : value;
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

export function download(data, view, rows) {
  const baseline = baselineOf(data, view);
  const every = [
    ...data.columns.map((column) => [
      column.kind === "measure" ? column.key : column.title,
      (row) => (column.key === "series" ? data.platformOf(row).fullName : valueAt(column, row)),
    ]),
    // What its speedups and costs rest on.
    ["baseline", () => baseline?.fullName ?? null],
    ["price_per_hour", (row) => priceOf(data.platformOf(row), view)],
    ["baseline_price_per_hour", () => (baseline ? priceOf(baseline, view) : null)],
  ];
  const columns = every.filter(([, valueOf]) => rows.some((row) => valueOf(row) !== null));
  const lines = [columns.map(([heading]) => heading), ...rows.map((row) => columns.map(([, valueOf]) => valueOf(row)))];
  const text = lines.map((line) => `${line.map(cell).join(",")}\n`).join("");
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  element("a", { href, download: "variants.csv" }).click();
}
