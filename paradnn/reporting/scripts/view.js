// The view: what is plotted, filtered, priced and selected. It lives in the address, after the
// section, as in "#explore?y=speedup&is.axis.layers=8". So Back, reloading and links all work.

let section = "";
let chosen = new URLSearchParams();
let defaults = new URLSearchParams();
let listener = () => {};

const view = {
  get: (name) => chosen.get(name) ?? defaults.get(name),
  getAll: (name) => chosen.getAll(name),
  names: () => [...new Set(chosen.keys())],
};

function readAddress() {
  const [, place, query] = location.hash.match(/^#?([^?]*)\??(.*)$/);
  section = place;
  chosen = new URLSearchParams(query);
}

function writeAddress() {
  const address = new URL(location.href);
  address.hash = `${section}${String(chosen) && "?"}${chosen}`;
  try {
    if (address.href !== location.href) history.pushState(null, "", address);
  } catch {
    // A notebook's frame has no address of its own. The view then lasts as long as the page.
  }
}

export function startView(data) {
  defaults = new URLSearchParams({ colour: data.platforms.length > 1 ? "series" : "family" });
  const plotted = data.baseline ? presets.speedups : presets.roofline;
  for (const [name, value] of Object.entries(plotted)) defaults.set(name, value);
  if (data.baseline) defaults.set("baseline", data.baseline);
  for (const { name, price } of data.platforms) if (price) defaults.set(`price.${name}`, price);
}

export const presets = {
  roofline: { x: "intensity", y: "flops_per_second" },
  speedups: { x: "flops", y: "speedup" },
  cost: { x: "examples_per_second", y: "examples_per_dollar" },
};

// Calls `redraw` now and after every change.
export function onChange(redraw) {
  listener = () => redraw(view);
  listener();
}

// A value is one text, a list of them, or null for the default.
export function change(values) {
  for (const [name, value] of Object.entries(values)) {
    chosen.delete(name);
    for (const each of [value ?? []].flat()) chosen.append(name, each);
  }
  section = "explore";
  writeAddress();
  listener();
}

export function setSection(name) {
  section = name;
  writeAddress();
}

export const currentSection = () => section;

readAddress();
addEventListener("popstate", () => {
  readAddress();
  listener();
});
