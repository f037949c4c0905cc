// The filtered rows in DataTables. It asks for one page at a time, so any number stays quick.

import { jQuery } from "datatables";
import { valueAt, varies } from "data";
import { escaped } from "dom";
import { download } from "download";
import { format } from "format";
import { change } from "view";

const PAGE_ROWS = 10;
// The model's name stands for these, and its details have the parts of its step.
const LEFT_OUT = /^(series|variant_id|family|open_model|(compute|memory|overhead)_seconds)$/;
const GROUPS = [(c) => c.key === "status", (c) => c.kind === "measure", (c) => c.kind === "axis", () => true];

// A key to sort rows by. Text is sorted as it reads, so that "nodes 64" comes before "nodes 128".
function sortKey(data, column) {
  if (column.values) return (row) => column.values[row];
  if (!column.places) {
    const texts = [...column.levels];
    if (column.key === "variant_id") for (const row of data.everyRow) texts[column.codes[row]] = data.modelName(row);
    const compare = column.numeric ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
    column.places = [];
    [...texts.keys()].sort((a, b) => compare(texts[a], texts[b])).forEach((code, place) => (column.places[code] = place));
  }
  return (row) => column.places[column.codes[row]] ?? null;
}

// Rows without a value come last, in either direction.
function sorted(rows, keyOf, sign) {
  const known = rows.filter((row) => keyOf(row) !== null);
  known.sort((a, b) => sign * (keyOf(a) - keyOf(b)));
  return known.concat(rows.filter((row) => keyOf(row) === null));
}

export function startTable(data) {
  const group = (column) => GROUPS.findIndex((belongs) => belongs(column));
  const rest = data.columns.filter((column) => !column.isEmpty && !LEFT_OUT.test(column.key));
  rest.sort((a, b) => group(a) - group(b));
  const columns = [data.byKey.get("series"), data.byKey.get("variant_id"), ...rest];
  const cell = (column, row) => {
    const text = escaped(format(column, valueAt(column, row)));
    if (column.key === "series") {
      const swatch = `<i class="swatch" style="background: ${data.platformOf(row).colour}"></i>`;
      return `<span class="clamped" title="${text.replaceAll('"', "&quot;")}">${swatch}${text}</span>`;
    }
    if (column.key !== "variant_id") return text;
    return `<button type="button" class="link" data-row="${row}">${escaped(data.modelName(row))}</button>`;
  };
  let rows = [];
  let sort = null;
  let latestView;

  const table = jQuery("#table").DataTable({
    serverSide: true,
    searching: false,
    autoWidth: false,
    orderMulti: false,
    order: [],
    pageLength: PAGE_ROWS,
    layout: { topStart: null, topEnd: null, bottomStart: "info", bottomEnd: "paging" },
    language: { emptyTable: "No row passes the filters." },
    columns: columns.map((column) => ({
      title: escaped(column.key === "variant_id" ? "model" : column.title),
      className: `${column.kind}${column.numeric ? " number" : ""}`,
      type: "string",
    })),
    ajax({ draw, start, length, order: [asked] }, answer) {
      const wanted = asked?.dir ? `${asked.dir}.${columns[asked.column].key}` : null;
      if (wanted !== sort) return change({ sort: wanted });
      const page = rows.slice(start, start + length).map((row) => columns.map((column) => cell(column, row)));
      answer({ draw, data: page, recordsTotal: rows.length, recordsFiltered: rows.length });
    },
  });
  jQuery("#table").wrap('<div class="wide" tabindex="0" role="region" aria-label="Variants"></div>');
  jQuery("#table").on("click", "button[data-row]", ({ currentTarget }) => {
    change({ model: data.value("variant_id", Number(currentTarget.dataset.row)) });
    document.getElementById("detail").focus();
  });
  document.getElementById("download").addEventListener("click", () => download(data, latestView, rows));

  return (view, matching) => {
    const [, direction, key] = view.get("sort")?.match(/^(asc|desc)\.(.*)$/) ?? [];
    const place = columns.findIndex((column) => column.key === key);
    const before = rows;
    latestView = view;
    sort = place < 0 ? null : view.get("sort");
    rows = sort ? sorted(matching, sortKey(data, columns[place]), direction === "asc" ? 1 : -1) : matching;

    const constants = [];
    columns.forEach((column, n) => {
      const value = rows.length ? valueAt(column, rows[0]) : null;
      const isFigure = rows.length === 1 && column.kind === "measure" && value !== null;
      const isShown = n < 2 || isFigure || varies(column, rows);
      if (table.column(n).visible() !== isShown) table.column(n).visible(isShown, false);
      if (!isShown && value !== null) constants.push(`${column.title} ${format(column, value)}`);
    });
    document.getElementById("constants").textContent = constants.length
      ? `The same in every row: ${constants.join(", ")}.`
      : "";
    const hasOtherRows = rows.length !== before.length || rows.some((row, n) => row !== before[n]);
    table.order(sort ? [[place, direction]] : []).draw(hasOtherRows);
  };
}
