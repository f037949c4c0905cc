// Filters that cannot be mistyped: ticks for a column's values, and a range for a measure.

import { element, setOptions } from "dom";
import { counted, scaleOf } from "format";
import { change } from "view";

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
  const ends = namesOf(column).slice(1).map((name) => {
    const input = element("input", { type: "number", step: "any", name });
    input.addEventListener("change", () => {
      if (input.reportValidity()) change({ [name]: input.value ? tidy(input.value * factor) : null });
    });
    return input;
  });
  return {
    inputs: ends.map((input, n) => element("label", {}, n ? "to " : "from ", input, ` ${suffix}`)),
    show(view) {
      for (const input of ends) {
        const value = parseFloat(view.get(input.name));
        input.value = Number.isNaN(value) ? "" : tidy(value / factor);
      }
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
    shown.set(column, filter);
  }

  const canFilter = (column) => {
    if (column.values) return !column.isEmpty;
    return column.levels.length > 1 && (column.numeric || column.levels.length <= MOST_TICKS);
  };
  const offered = data.columns.filter((column) => column.key !== "variant_id" && canFilter(column));
  setOptions(adder, [["", "Choose a column"], ...offered.map((c) => [c.key, c.title])], "");
  adder.addEventListener("change", () => {
    open(data.byKey.get(adder.value));
    adder.value = "";
  });
  document.getElementById("clear").addEventListener("click", () => change(cleared(data.columns)));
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
