// The choices of axes, colour, baseline and prices.

import { baselineOf } from "derived";
import { setOptions } from "dom";
import { numberField } from "numbers";
import { change, presets, type } from "view";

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

function priceField(platform) {
  const name = `price.${platform.name}`;
  // An empty text, unlike null, also sets aside a price that came with the report.
  const field = numberField(name, `${platform.name} `, "", (price) => type(name, price ?? ""));
  document.getElementById("prices").append(field.label);
  return (view) => field.show(view.get(name) ? Number(view.get(name)) : null);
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
  const buttons = document.querySelectorAll("[data-preset]");
  for (const button of buttons) {
    button.addEventListener("click", () => change(presets[button.dataset.preset]));
  }
  const prices = data.platforms.map(priceField);

  return (view) => {
    const baseline = baselineOf(data, view);
    for (const select of selects) {
      const name = select.dataset.view;
      select.value = name === "baseline" ? baseline.name : chosenColumn(data, view, name).key;
    }
    for (const show of prices) show(view);
    for (const button of buttons) {
      button.ariaPressed = Object.entries(presets[button.dataset.preset]).every(([name, key]) => view.get(name) === key);
    }
  };
}
