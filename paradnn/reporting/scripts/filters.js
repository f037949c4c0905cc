// Filters that cannot be mistyped: ticks for a column's values, and a range for a measure.

import { element, setOptions } from "dom";
import { counted, formatNumber, scaleOf } from "format";
import { numberField } from "numbers";
import { NO_ZOOM, change, type } from "view";

const MOST_TICKS = 60;
const OPEN_AT_FIRST = ["series", "family"];

const isRange = (column) => !column.levels || (column.numeric && column.levels.length > MOST_TICKS);
const namesOf = (column) => ["is", "min", "max"].map((kind) => `${kind}.${column.key}`);
const isActive = (column, view) => namesOf(column).some((name) => view.get(name) !== null);

function testOf(column, view) {
  const [, least, most] = namesOf(column).map((name) => parseFloat(view.get(name)));
  const inRange = (value) => value !== null && !(value < least) && !(value > most);
  if (column.values) return (row) => inRange(column.values[row]);
  const wanted = view.getAll(`is.${column.key}`);
  const allowed = column.levels.map((level) => {
    return isRange(column) ? inRange(level) : wanted.includes(String(level));
  });
  return (row) => allowed[column.codes[row]];
}

export function matchingRows(data, view) {
  const active = data.columns.filter((column) => isActive(column, view));
  return active.reduce((rows, column) => rows.filter(testOf(column, view)), data.everyRow);
}

// Such as "batch_size is 64 or 128; step time is at most 20 ms".
export function describeFilters(data, view) {
  const described = data.columns.filter((column) => isActive(column, view)).map((column) => {
    const [wanted, ...ends] = namesOf(column);
    if (!isRange(column)) return `${column.title} is ${view.getAll(wanted).join(" or ")}`;
    const limits = ends.map((name, n) => view.get(name) && `at ${n ? "most" : "least"} ${formatNumber(Number(view.get(name)), column.unit ?? "")}`);
    return `${column.title} is ${limits.filter(Boolean).join(" and ")}`;
  });
  return described.join("; ");
}

// Each of these two makes a filter's inputs, and a function that sets them from the view.
function ticks(column) {
  const name = `is.${column.key}`;
  const boxes = column.levels.map((level) => element("input", { type: "checkbox", value: level, name }));
  const apply = () => change({ [name]: boxes.filter((box) => box.checked).map((box) => box.value) });
  for (const box of boxes) box.addEventListener("change", apply);
  return {
    inputs: boxes.map((box) => element("label", {}, box, ` ${box.value}`)),
    show(view) {
      for (const box of boxes) box.checked = view.getAll(name).includes(box.value);
    },
  };
}

function range(column) {
  const known = (column.values ?? []).filter((value) => value > 0);
  const typical = Math.exp(known.reduce((sum, value) => sum + Math.log(value), 0) / known.length);
  const { factor, suffix } = scaleOf(typical || 1, column.unit ?? "");
  const tidy = (number) => Number(number.toPrecision(12));
  const names = namesOf(column).slice(1);
  const fields = names.map((name, n) => {
    const apply = (number) => type(name, number === null ? null : tidy(number * factor));
    return numberField(name, n ? "to " : "from ", ` ${suffix}`, apply);
  });
  return {
    inputs: fields.map((field) => field.label),
    show(view) {
      const values = names.map((name) => parseFloat(view.get(name)));
      values.forEach((value, n) => fields[n].show(Number.isNaN(value) ? null : tidy(value / factor)));
    },
  };
}

function cleared(columns) {
  return Object.fromEntries(columns.flatMap(namesOf).map((name) => [name, null]));
}

export function startFilters(data) {
  const [list, adder, status] = ["filters", "add-filter", "count"].map((id) => document.getElementById(id));
  const shown = new Map();

  function open(column) {
    if (shown.has(column)) return;
    const filter = isRange(column) ? range(column) : ticks(column);
    const remove = element("button", { type: "button", ariaLabel: `Remove the ${column.title} filter` }, "×");
    const legend = element("legend", {}, `${column.title} `, remove);
    const box = element("fieldset", {}, legend, element("div", {}, ...filter.inputs));
    remove.addEventListener("click", () => {
      box.remove();
      shown.delete(column);
      adder.focus();
      change(cleared([column]));
    });
    list.append(box);
    shown.set(column, { ...filter, box });
  }

  const canFilter = (column) => {
    if (column.values) return !column.isEmpty;
    return column.levels.length > 1 && (column.numeric || column.levels.length <= MOST_TICKS);
  };
  const offered = data.columns.filter((column) => column.key !== "variant_id" && canFilter(column));
  setOptions(adder, offered.map((column) => [column.key, column.title]), offered[0]?.key);
  // Choosing adds nothing by itself, since the arrow keys choose each column that they pass.
  const add = () => {
    const column = data.byKey.get(adder.value);
    open(column);
    shown.get(column).box.querySelector("input").focus();
  };
  document.querySelector("#add button").addEventListener("click", add);
  adder.addEventListener("keydown", (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    add();
  });
  document.getElementById("clear").addEventListener("click", () => change({ ...cleared(data.columns), ...NO_ZOOM }));
  offered.filter((column) => OPEN_AT_FIRST.includes(column.key)).forEach(open);

  return (view, rows) => {
    const active = data.columns.filter((column) => isActive(column, view));
    active.forEach(open);
    for (const filter of shown.values()) filter.show(view);
    status.textContent = rows.length
      ? `${rows.length.toLocaleString("en")} of ${counted(data.rows, "row")}`
      : `No row passes the filters on ${active.map((c) => c.title).join(" and ")}. Loosen or clear them.`;
  };
}
