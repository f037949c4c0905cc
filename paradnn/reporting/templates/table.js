"use strict";
// The table of variants. Only one page of rows is in the document, and all of it is set as text.
(() => {
  const PAGE = 25;
  const element = (id) => document.getElementById(id);
  const columns = JSON.parse(element("columns").textContent);
  const total = columns.length ? (columns[0].values ?? columns[0].codes).length : 0;
  const valueAt = (column, row) => (column.values ? column.values[row] : column.levels[column.codes[row]]) ?? null;
  const isNumeric = (column) => Boolean(column.values) || column.levels.every((v) => typeof v === "number");

  const digits = (value) => String(Number(value.toPrecision(3)));
  const scaled = (value, units) => {
    const [size, unit] = units.find(([least]) => value >= least) ?? units.at(-1);
    return `${digits(value / size)} ${unit}`.trim();
  };
  const styles = {
    si: (v) => scaled(v, [[1e15, "P"], [1e12, "T"], [1e9, "G"], [1e6, "M"], [1e3, "k"], [1, ""], [1e-3, "m"], [1e-6, "µ"]]),
    seconds: (v) => scaled(v, [[1, "s"], [1e-3, "ms"], [1e-6, "µs"]]),
    percent: (v) => `${digits(100 * v)}%`,
    times: (v) => `${digits(v)}×`,
  };
  const comparisons = {
    "=": (a, b) => a === b, "<": (a, b) => a < b, ">": (a, b) => a > b,
    "<=": (a, b) => a <= b, ">=": (a, b) => a >= b,
  };

  function testFor(term) {
    const [, name, operator, wanted] = term.match(/^(.+?)(<=|>=|=|<|>)(.+)$/) ?? [];
    const named = columns.find((column) => column.title.toLowerCase().replaceAll(" ", "_") === name);
    if (named) {
      const read = isNumeric(named) ? Number : (value) => String(value).toLowerCase();
      return (row) => valueAt(named, row) !== null && comparisons[operator](read(valueAt(named, row)), read(wanted));
    }
    const hits = columns.filter((column) => column.levels).map((column) => {
      const matches = (level) => (typeof level === "string" ? level.toLowerCase().includes(term) : String(level) === term);
      return [column.codes, column.levels.map(matches)];
    });
    return (row) => hits.some(([codes, found]) => found[codes[row]]);
  }

  let rows = [], start = 0, sorted = null, direction = 1;

  function select() {
    const tests = element("filter").value.toLowerCase().split(/\s+/).filter(Boolean).map(testFor);
    rows = Array.from({ length: total }, (_, row) => row).filter((row) => tests.every((test) => test(row)));
    if (sorted) {
      rows.sort((first, second) => {
        const a = valueAt(sorted, first), b = valueAt(sorted, second);
        if (a === null || b === null) return (a === null) - (b === null);
        return direction * ((a > b) - (a < b));
      });
    }
    show(0);
  }

  function show(first) {
    start = first;
    const body = element("table").tBodies[0];
    body.replaceChildren();
    for (const row of rows.slice(start, start + PAGE)) {
      const line = body.insertRow();
      for (const column of columns) {
        const cell = line.insertCell(), value = valueAt(column, row);
        cell.textContent = value === null ? "" : (styles[column.style] ?? String)(value);
        cell.classList.toggle("number", typeof value === "number");
      }
    }
    const end = Math.min(start + PAGE, rows.length);
    element("count").textContent = `${Math.min(start + 1, end)}–${end} of ${rows.length.toLocaleString("en")}`;
    element("previous").disabled = start === 0;
    element("next").disabled = end === rows.length;
  }

  const headings = element("table").tHead.rows[0];
  for (const column of columns) {
    const heading = headings.appendChild(document.createElement("th"));
    const button = heading.appendChild(document.createElement("button"));
    heading.classList.toggle("number", isNumeric(column));
    button.textContent = column.title;
    heading.addEventListener("click", () => {
      direction = sorted === column ? -direction : 1;
      sorted = column;
      for (const other of headings.cells) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
      select();
    });
  }
  element("filter").addEventListener("input", select);
  element("previous").addEventListener("click", () => show(start - PAGE));
  element("next").addEventListener("click", () => show(start + PAGE));
  select();
})();

// In a notebook's frame a plain link to a section would load the notebook's own address.
for (const link of document.querySelectorAll("nav a")) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    document.getElementById(link.getAttribute("href").slice(1)).scrollIntoView();
  });
}
