// The choices of axes, colour, baseline and prices.

import { baselineOf } from "derived";
import { element, setOptions } from "dom";
import { change, presets } from "view";

const MOST_COLOURS = 40;

// The column that the view names, or another if a link names one that this report lacks.
export function chosenColumn(data, view, name) {
  const usable = usableColumns(data, name);
  return usable.find((column) => column.key === view.get(name)) ?? usable[0];
}

function usableColumns(data, name) {
  return data.columns.filter((column) => {
    if (column.kind === "measure") return !column.isEmpty;
    if (["series", "family"].includes(column.key)) return true;
    const count = column.levels.length;
    if (["variant_id", "detail", "status"].includes(column.key) || count < 2) return false;
    return count <= MOST_COLOURS || (column.numeric && name !== "colour");
  });
}

function priceInput(platform) {
  const name = `price.${platform.name}`;
  const input = element("input", { type: "number", min: 0, step: "any", name });
  input.addEventListener("change", () => {
    if (input.reportValidity()) change({ [name]: input.value });
  });
  document.getElementById("prices").append(element("label", {}, `${platform.name} `, input));
  return input;
}

export function startControls(data) {
  const selects = document.querySelectorAll("select[data-view]");
  for (const select of selects) {
    const name = select.dataset.view;
    const options =
      name === "baseline"
        ? data.platforms.filter((p) => !p.isVirtual).map((p) => [p.name, p.name])
        : usableColumns(data, name).map((column) => [column.key, column.title]);
    setOptions(select, options, "");
    select.addEventListener("change", () => change({ [name]: select.value }));
  }
  for (const button of document.querySelectorAll("[data-preset]")) {
    button.addEventListener("click", () => change(presets[button.dataset.preset]));
  }
  const prices = data.platforms.map(priceInput);

  return (view) => {
    const baseline = baselineOf(data, view);
    for (const select of selects) {
      const name = select.dataset.view;
      select.value = name === "baseline" ? baseline.name : chosenColumn(data, view, name).key;
    }
    for (const input of prices) input.value = view.get(input.name) ?? "";
    const place = String(data.platforms.indexOf(baseline));
    for (const cell of document.querySelectorAll("[data-column]")) {
      cell.classList.toggle("baseline", cell.dataset.column === place);
    }
  };
}
