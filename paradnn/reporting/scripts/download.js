// The filtered rows as a CSV file of plain numbers, in SI base units.

import { valueAt } from "data";
import { element } from "dom";

function cell(value) {
  if (typeof value !== "string") return value ?? "";
  // A spreadsheet would run text that starts like a formula.
  const text = /^\s*[=+\-@]|^[\t\r]/.test(value) ? `'${value}` : value;
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

export function download(data, rows) {
  const columns = data.columns.filter((column) => rows.some((row) => valueAt(column, row) !== null));
  const heading = (column) => (column.kind === "measure" ? column.key : column.title);
  const lines = [columns.map(heading), ...rows.map((row) => columns.map((column) => valueAt(column, row)))];
  const text = lines.map((line) => `${line.map(cell).join(",")}\n`).join("");
  const href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  element("a", { href, download: "variants.csv" }).click();
}
